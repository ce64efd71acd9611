"""The same app as Ray Serve replicas, each with a model and caches of its own. This needs the `ray` extra."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI
from ray import serve

from inlaid.native.api import Model
from inlaid.server.app import create_app
from inlaid.server.settings import LIMITS, Settings


def deployment(
    name: str, settings: Settings | None = None, options: Mapping[str, Any] | None = None, **serving: Any
) -> Any:
    """An application for `serve.run`.

    `name` and `options` go to `Model.from_pretrained` in each replica, and `serving` to `serve.deployment`.
    """
    chosen, loading = settings or Settings(name=name), dict(options or {})
    loading["limits"] = {**LIMITS, **loading.get("limits", {})}

    def build() -> FastAPI:
        return create_app(Model.from_pretrained(name, **loading), chosen)

    # Ray would otherwise hold requests back in a queue without a bound, and the app could never answer 429.
    room = 2 * (chosen.concurrency + chosen.queue)
    defaults = {"name": "inlaid", "max_ongoing_requests": room, "logging_config": {"enable_access_log": False}}
    return serve.deployment(serve.ingress(build)(), **(defaults | serving)).bind()
