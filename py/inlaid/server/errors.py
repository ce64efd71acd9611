"""Every failure as an HTTP status and a body in OpenAI's shape, which also carries the core's code and details."""

import json
import logging
import traceback
from collections.abc import Mapping
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from inlaid.core.validation import show
from inlaid.errors import InlaidError, InputError

CLIENT_GONE = 499  # nginx's status for it. Nobody receives it; it is for the log and the metrics.

_log = logging.getLogger("inlaid.server")
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "1"}}
_CODES = {400: "invalid_json", 404: "not_found", 405: "method_not_allowed"}


class Refusal(InlaidError):
    """A request that the server itself turns down."""

    def __init__(self, status: int, code: str, message: str, details: dict[str, Any] | None = None) -> None:
        super().__init__(code, message, details)
        self.status = status


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return dump(content).encode()


def dump(content: Any) -> str:
    """ASCII, because a request's JSON can spell half a surrogate pair, which UTF-8 cannot carry back."""
    return json.dumps(content, separators=(",", ":"))


def describe(error: Exception) -> tuple[int, dict[str, Any]]:
    """The status and body for an error. One that is the server's own fault is logged."""
    if isinstance(error, RequestValidationError):
        error = _from_schema(error.errors()[0])
    elif isinstance(error, HTTPException):
        error = Refusal(error.status_code, _CODES.get(error.status_code, "invalid_request"), error.detail)
    elif isinstance(error, InputError) and error.code == "uuid_miss":
        advice = "On this server, only requests with the same cache_salt share a uuid"
        error = InputError(error.code, f"{error.message}. {advice}", error.details)
    status = error.status if isinstance(error, Refusal) else 400 if isinstance(error, InputError) else 500
    if status == 500:
        # Where it happened, and not the exception's message, which may quote the request.
        frames = "".join(traceback.format_tb(error.__traceback__))
        _log.error("%s (%s)\n%s", type(error).__name__, getattr(error, "code", "unexpected"), frames)
    if not isinstance(error, InlaidError):
        error = InlaidError("internal", "the server failed; its log says where")
    kind = "server_error" if status >= 500 else _TYPES.get(status, "invalid_request_error")
    fields = {"message": error.message, "type": kind, "param": error.details.get("param")}
    return status, {"error": fields | {"code": error.code, "details": error.details}}


def respond(error: Exception) -> Json:
    status, body = describe(error)
    return Json(body, status, error.headers if isinstance(error, HTTPException) else _HEADERS.get(status))


async def handle(_: Request, error: Exception) -> Json:
    return respond(error)


def _from_schema(problem: Mapping[str, Any]) -> InputError:
    if problem["type"] == "json_invalid":
        return InputError("invalid_json", f"the body is not valid JSON, at character {problem['loc'][-1]}")
    path = ".".join(map(str, problem["loc"][1:]))[:200]
    if not path:
        return InputError("invalid_json", "the body must be a JSON object of the route's fields")
    if problem["type"] == "extra_forbidden":
        message = f"unknown option {show(path)}; /openapi.json lists those that a request may set"
        return InputError("unknown_option", message, {"param": path})
    code = "unsupported_option" if problem["type"] == "unsupported_option" else "invalid_option"
    return InputError(code, f"{path}: {problem['msg']}", {"param": path})
