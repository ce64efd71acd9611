"""What the operator of a server decides. No request can change any of it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from inlaid.core.validation import Count, Positive, Whole, conform
from inlaid.errors import InputError

# For `Model.from_pretrained(limits=...)`. The library's own defaults suit a caller who trusts its files.
LIMITS: Mapping[str, Any] = {
    "image_pixels": 64_000_000,
    "image_side": 32_768,
    "request_pixels": 256_000_000,
    "output_bytes": 512 << 20,
    "file_bytes": 32 << 20,
    "items": 64,
    "frames": 256,
    "prompt_characters": 400_000,
    "download_seconds": 15.0,
}

_HOST = r"(?:[a-z0-9_.-]+|\[[0-9a-f:.]+\])"
_FORMS = {
    "api_keys": (r"[!-~]+", "printable ASCII without spaces"),
    "allowed_origins": (rf"[a-z][a-z0-9+.-]*://{_HOST}(?::\d+)?", "a lower-case origin such as https://app.example"),
    "media_hosts": (rf"(?i){_HOST}(?::\d+)?", "a host such as cdn.example or cdn.example:8443"),
    "host_names": (rf"\*|{_HOST}", "a lower-case host name without a port, or *"),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    name: str = "inlaid"  # what requests call the model
    api_keys: Sequence[str] = field(default=(), repr=False)  # each has a cache scope of its own
    allowed_origins: Sequence[str] = ()  # the pages that may call the server
    media_hosts: Sequence[str] = ()  # the hosts that pictures may be fetched from
    host_names: Sequence[str] = ()  # names the server answers to, beside localhost and IP addresses; "*" for any
    reuse_exchanges: bool = False  # a request with no key or salt may go on from a whole exchange that it repeats
    concurrency: int = 8  # requests that run together
    queue: int = 64  # requests that may wait for those
    body_bytes: int = 32 << 20
    body_seconds: float = 60.0
    send_seconds: float = 60.0  # how long in all an answer may wait for its client to read
    max_image_tokens: int | None = None  # a default for requests, and the most that one may ask for
    predict_route: str | None = None  # Vertex AI's paths for /predict and /ready
    health_route: str | None = None

    def __post_init__(self) -> None:
        for name, (pattern, form) in _FORMS.items():
            for number, entry in enumerate(conform(getattr(self, name), Sequence[str], name)):
                if not re.fullmatch(pattern, entry):
                    raise InputError("invalid_option", f"{name}[{number}] must be {form}")
        conform(self.concurrency, Count, "concurrency")
        conform(self.queue, Whole, "queue")
        conform(self.body_bytes, Count, "body_bytes")
        conform(self.body_seconds, Positive, "body_seconds")
        conform(self.send_seconds, Positive, "send_seconds")
        conform(self.max_image_tokens, Count | None, "max_image_tokens")
        for route in (self.predict_route, self.health_route):
            if route is not None and not route.startswith("/"):
                raise InputError("invalid_option", f"the route {route!r} must start with /")
