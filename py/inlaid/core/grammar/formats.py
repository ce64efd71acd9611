"""Patterns for JSON Schema's string formats. Each matches only valid values, though not every one of them."""

_YEAR = r"[1-9]\d{3}"
_LEAP_YEAR = r"([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)"
_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = f"({_YEAR}-{_DAY}|{_LEAP_YEAR}-02-29)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(\.\d{{1,6}})?(Z|[+-]{_CLOCK})"
_AMOUNT = r"\d{1,4}"
_HOURS = f"T({_AMOUNT}H({_AMOUNT}M({_AMOUNT}S)?)?|{_AMOUNT}M({_AMOUNT}S)?|{_AMOUNT}S)"
_DAYS = f"({_AMOUNT}Y({_AMOUNT}M({_AMOUNT}D)?)?|{_AMOUNT}M({_AMOUNT}D)?|{_AMOUNT}D)"
_HEX = "[0-9a-fA-F]"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_HOST = r"([a-zA-Z0-9](-?[a-zA-Z0-9]){0,30}\.){1,3}[a-zA-Z]{2,24}"
_URL_TEXT = rf"([\w.~!$&'()*+,;=:@/?-]|%{_HEX}{{2}}){{0,500}}"

FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": f"P({_DAYS}({_HOURS})?|{_HOURS}|{_AMOUNT}W)",
    "email": rf"\w([.+-]?\w){{0,30}}@{_HOST}",
    "hostname": _HOST,
    "ipv4": rf"({_OCTET}\.){{3}}{_OCTET}",
    "ipv6": f"({_HEX}{{1,4}}:){{7}}{_HEX}{{1,4}}|({_HEX}{{1,4}}:){{1,4}}(:{_HEX}{{1,4}}){{1,3}}|::{_HEX}{{1,4}}",
    "uri": rf"https?://{_HOST}(:[1-9]\d{{0,3}})?(/{_URL_TEXT})?(#{_URL_TEXT})?",
    "uuid": f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
}
