"""The routes that answer with arrays, as safetensors files."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from fastapi import APIRouter, Response
from safetensors.numpy import save

from inlaid.core.host.values import Array
from inlaid.prompt import PlaceholderRange
from inlaid.server.caller import Caller, Calling
from inlaid.server.errors import dump
from inlaid.server.schemas import FeaturesRequest, PictureOptions, PromptOptions, TensorsRequest

_BYTES = "application/octet-stream"

router = APIRouter(tags=["Tensors"], default_response_class=Response, responses={200: {"content": {_BYTES: {}}}})


@router.post("/v1/features")
async def create_features(body: FeaturesRequest, caller: Calling) -> Response:
    """The image encoder's output: a float32 (tokens, hidden) tensor for each picture, named "0", "1" and so on."""
    options = caller.options(body, body.of(PictureOptions))

    def encode() -> bytes:
        features = caller.model.encode(body.images, **options)
        return _file({str(number): rows for number, rows in enumerate(features)}, {"device": caller.model.device})

    return await _answer(caller, encode)


@router.post("/v1/tensors")
async def create_tensors(body: TensorsRequest, caller: Calling) -> Response:
    """The processor's tensors for a conversation. The metadata has `placeholders`, `hashes` and `dropped` as JSON."""
    options = caller.options(body, body.of(PromptOptions) | {"images": body.images, "pixels": body.pixels})

    def process() -> bytes:
        inputs = caller.model.processor(body.messages, **options)
        placeholders = {modality: list(map(_plain, spans)) for modality, spans in inputs.placeholders.items()}
        notes = {"placeholders": placeholders, "hashes": inputs.hashes, "dropped": inputs.dropped}
        return _file(inputs, {name: dump(note) for name, note in notes.items()})

    return await _answer(caller, process)


async def _answer(caller: Caller, make: Callable[[], bytes]) -> Response:
    await caller.ticket.make_room()
    return Response(await caller.ticket.run(make), media_type=_BYTES)


def _plain(span: PlaceholderRange) -> dict[str, Any]:
    mask = None if span.is_embed is None else span.is_embed.tolist()
    return {"offset": int(span.offset), "length": int(span.length), "is_embed": mask}


def _file(tensors: Mapping[str, Array], metadata: dict[str, str]) -> bytes:
    # safetensors writes an array's buffer, whatever its strides.
    return save({name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}, metadata)
