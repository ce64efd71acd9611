"""Who may call the server, and whose cached work a request may see."""

import hmac
import ipaddress
from hashlib import sha256

from starlette.datastructures import Headers

from inlaid.server.errors import Refusal, dump
from inlaid.server.settings import Settings


def check_host(headers: Headers, settings: Settings) -> None:
    """Stop DNS rebinding, in which a page reaches this server under the page's own name. An address is not a name."""
    host = headers.get("host", "").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if name == "localhost" or name in settings.host_names or "*" in settings.host_names:
        return
    try:
        ipaddress.ip_address(name)
    except ValueError:
        raise Refusal(403, "host_refused", "the server does not answer to this name; --allow-host adds one") from None


def check_origin(headers: Headers, settings: Settings) -> None:
    """CORS only hides an answer from a page. This also keeps the page from having the work done."""
    origin = headers.get("origin")
    if origin is None or origin in settings.allowed_origins or origin.partition("://")[2] == headers.get("host"):
        return
    raise Refusal(403, "origin_refused", "pages of this origin may not call the server; --allow-origin adds one")


def check_key(headers: Headers, settings: Settings) -> str | None:
    """The caller's API key. A server without keys gives None: OpenAI's clients always send one, often "EMPTY"."""
    if not settings.api_keys:
        return None
    scheme, _, given = headers.get("authorization", "").partition(" ")
    matches = [key for key in settings.api_keys if hmac.compare_digest(_digest(key), _digest(given.strip()))]
    if scheme.lower() != "bearer" or not matches:
        raise Refusal(401, "invalid_api_key", "a valid API key is needed, sent as `Authorization: Bearer KEY`")
    return matches[0]


def cache_scope(key: str | None, salt: str | None) -> str | None:
    """A name that only a holder of both secrets arrives at, or None for a request that has neither."""
    return None if key is None and salt is None else _digest(dump([key, salt]))


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()
