"""Serves one `Model` over HTTP, in OpenAI's and Vertex AI's protocols. docs/server.md describes it."""

from typing import TYPE_CHECKING, Any

from inlaid.server.settings import LIMITS, Settings

if TYPE_CHECKING:
    from inlaid.server.app import create_app

__all__ = ["LIMITS", "Settings", "create_app"]


def __getattr__(name: str) -> Any:
    # On first use, because the command line imports this package even where FastAPI is not installed.
    if name != "create_app":
        raise AttributeError(f"module 'inlaid.server' has no attribute {name!r}")
    from inlaid.server.app import create_app

    return create_app
