"""Puts the routes and the middleware together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from time import time
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from inlaid.core.cache import Cache
from inlaid.native.api import Model
from inlaid.server import chat, errors, responses, status, tensors, vertex
from inlaid.server.gate import Gate
from inlaid.server.metrics import Metrics
from inlaid.server.schemas import ErrorBody
from inlaid.server.settings import Settings
from inlaid.server.work import Work

_PUBLIC = {"/health", "/ready", "/docs", "/openapi.json"}


def create_app(model: Model, settings: Settings | None = None) -> FastAPI:
    """An ASGI app that serves `model`. Load the model with `limits=LIMITS` if strangers can reach it."""
    settings = settings or Settings()
    work = Work(settings.concurrency, settings.queue)
    metrics = Metrics(model, work)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await work.close()

    failures: dict[int | str, Any] = {kind: {"model": ErrorBody} for kind in ("4XX", "5XX")}
    app = FastAPI(title="Inlaid", version=version("inlaid"), lifespan=lifespan, responses=failures, redoc_url=None)
    app.state.model, app.state.settings, app.state.work, app.state.metrics = model, settings, work, metrics
    app.state.started, app.state.items = int(time()), Cache(responses.ITEM_BYTES)

    # The gate checks the key, before any body is read. This only tells the OpenAPI document about it.
    keyed = [Depends(HTTPBearer(auto_error=False))] if settings.api_keys else []
    for router in (chat.router, responses.router, tensors.router, vertex.router):
        app.include_router(router, dependencies=keyed)
    app.include_router(status.router)
    public = _PUBLIC | _add_vertex_routes(app, settings)

    app.add_exception_handler(RequestValidationError, errors.handle)
    app.add_exception_handler(HTTPException, errors.handle)
    app.add_middleware(Gate, settings=settings, work=work, metrics=metrics, public=public)
    app.add_middleware(  # outside the gate, so that a page can read refusals too
        CORSMiddleware,
        allow_origins=settings.allowed_origins,
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        allow_private_network=True,
        expose_headers=["retry-after"],
    )
    return app


def _add_vertex_routes(app: FastAPI, settings: Settings) -> set[str]:
    """Returns those that need no key. They come last: a route that names one of ours keeps its own meaning."""
    if settings.predict_route:
        app.add_api_route(settings.predict_route, vertex.predict, methods=["POST"], include_in_schema=False)
    if not settings.health_route:
        return set()
    app.add_api_route(settings.health_route, status.ready, include_in_schema=False)
    return {settings.health_route}
