"""The two errors that callers see. Both keep their name, code and message in JavaScript."""

from typing import Any


class InlaidError(Exception):
    """Something went wrong. `code` is stable; `details` holds plain data that a program can act on."""

    def __init__(self, code: str, message: str, details: dict[str, Any] | None = None) -> None:
        super().__init__(code, message, details)
        self.code = code
        self.message = message
        self.details = details or {}

    def __str__(self) -> str:
        return self.message


class InputError(InlaidError, ValueError):
    """The request is at fault: sending it again unchanged will fail again."""
