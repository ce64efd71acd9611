"""`inlaid serve`. This module imports without the `server` extra, so that the command line can always list it."""

import ipaddress
import json
import logging
import os
import socket
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from inlaid.core.options import Running
from inlaid.errors import InlaidError
from inlaid.server.settings import LIMITS, Settings

if TYPE_CHECKING:
    from inlaid.native.api import Model

_log = logging.getLogger("inlaid.server")


def add_arguments(parser: ArgumentParser) -> None:
    def several(flag: str, metavar: str, help: str, **more: Any) -> None:
        group.add_argument(flag, action="append", default=[], metavar=metavar, help=f"{help}; may be repeated", **more)

    def number(flag: str, default: float | None, help: str, kind: type = int) -> None:
        shown = help if default is None else f"{help} (default: %(default)s)"
        group.add_argument(flag, type=kind, default=default, metavar="N", help=shown)

    group = parser.add_argument_group("access")
    group.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    port = os.environ.get("AIP_HTTP_PORT", "8000")
    group.add_argument("--port", type=int, default=port, help="0 takes a free one (default: $AIP_HTTP_PORT, or 8000)")
    group.add_argument("--name", help="what requests call the model (default: MODEL)")
    several("--api-key", "KEY", "a key that requests must bring (default: $INLAID_API_KEY, split at commas)")
    several("--allow-origin", "ORIGIN", "an origin whose pages may call the server")
    several("--allow-media-host", "HOST", "a host, or host:port, that pictures may be fetched from")
    several("--allow-host", "NAME", "a name that the server answers to, such as a reverse proxy's")

    group = parser.add_argument_group("capacity")
    together = f"{Settings.concurrency}, or {Running.max_batch_size} on CUDA"
    number("--concurrency", None, f"requests that run together (default: {together})")
    number("--queue", Settings.queue, "requests that may wait; more get 429")
    number("--body-bytes", Settings.body_bytes, "the largest request body")
    number("--body-seconds", Settings.body_seconds, "how long a body may take to arrive", float)
    number("--send-seconds", Settings.send_seconds, "how long an answer may wait for its client to read", float)
    number("--max-image-tokens", None, "the most tokens that a picture may take")
    number("--cache-bytes", 512 << 20, "for pixels, features and tokens")
    number("--kv-cache-bytes", 1 << 30, "for the KV caches of earlier turns")
    number("--batch-bytes", None, "for the KV caches of the replies that are being written")
    number("--drain-seconds", 25, "how long requests get to finish after SIGTERM", float)
    several("--limit", "NAME=N", f"change a limit on requests: {', '.join(LIMITS)}", type=_limit)


def run(arguments: Namespace, load_model: Callable[..., "Model"]) -> None:
    if absent := [name for name in ("fastapi", "prometheus_client", "uvicorn") if not find_spec(name)]:
        message = (
            f"the server needs {', '.join(absent)}: install the `server` extra, as in pip install 'inlaid[server]'"
        )
        raise InlaidError("missing_dependency", message)
    from inlaid.server.app import create_app
    from inlaid.server.running import serve

    _log.addHandler(handler := logging.StreamHandler())
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    _log.setLevel(logging.INFO)

    # Before the model loads: a taken port fails at once, and Vertex AI restarts a container that is slow to listen.
    with listen(arguments.host, arguments.port) as listener:
        address, port = listener.getsockname()[:2]
        loopback = ipaddress.ip_address(address).is_loopback
        settings = read_settings(arguments, loopback)
        if loopback and "AIP_HTTP_PORT" in os.environ:
            _log.warning("Vertex AI cannot reach a loopback address: add --host 0.0.0.0")
        if not (loopback or settings.api_keys):
            _log.warning("Whoever can reach this port can use the model: consider --api-key")
        model = load_model(
            limits={**LIMITS, **dict(arguments.limit)},
            cache_bytes=arguments.cache_bytes,
            kv_cache_bytes=arguments.kv_cache_bytes,
            batch_bytes=arguments.batch_bytes,
            max_batch_size=max(Running.max_batch_size, settings.concurrency),
        )
        if arguments.concurrency is None and model.device == "cuda":  # There a full batch costs little more than a row.
            settings = replace(settings, concurrency=Running.max_batch_size)
        host = f"[{address}]" if ":" in address else address
        _log.info("Serving %s on %s at http://%s:%d", settings.name, model.device, host, port)
        serve(create_app(model, settings), listener, arguments.drain_seconds)


def read_settings(arguments: Namespace, loopback: bool) -> Settings:
    listed = os.environ.get("INLAID_API_KEY")
    # A variable that is set and empty is refused, for it is more likely a lost secret than a wish for no key.
    keys = arguments.api_key or ([] if listed is None else [key.strip() for key in listed.split(",")])
    return Settings(
        name=arguments.name or str(arguments.model),
        api_keys=keys,
        reuse_exchanges=loopback and not keys,
        allowed_origins=[origin.lower().removesuffix("/") for origin in arguments.allow_origin],
        media_hosts=arguments.allow_media_host,
        # A server that is open to a network is known there by names that it cannot guess.
        host_names=[name.lower() for name in arguments.allow_host] or ([] if loopback else ["*"]),
        concurrency=Settings.concurrency if arguments.concurrency is None else arguments.concurrency,
        queue=arguments.queue,
        body_bytes=arguments.body_bytes,
        body_seconds=arguments.body_seconds,
        send_seconds=arguments.send_seconds,
        max_image_tokens=arguments.max_image_tokens,
        predict_route=os.environ.get("AIP_PREDICT_ROUTE") or None,
        health_route=os.environ.get("AIP_HEALTH_ROUTE") or None,
    )


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InlaidError("cannot_listen", f"cannot listen on {host}, port {port}: {error}") from None
    # Connections inherit this. Without it, a small piece of a stream waits for the last one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _limit(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, json.loads(value)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not of the form NAME=N") from None
