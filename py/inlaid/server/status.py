"""The routes for load balancers and monitoring. They never wait for the model."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from inlaid.server.work import shutting_down

router = APIRouter(tags=["Status"])


@router.get("/health")
async def health() -> dict[str, str]:
    """200 for as long as the process serves."""
    return {"status": "ok"}


@router.get("/ready")
async def ready(request: Request) -> dict[str, str]:
    """200 while new requests are welcome, and 503 once the server is shutting down."""
    if request.app.state.work.draining:
        raise shutting_down()
    return {"status": "ready"}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_LATEST)
