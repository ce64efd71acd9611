"""Vertex AI's prediction route, with the instances of its LLaVA handler, or one that is a whole chat request."""

from contextlib import ExitStack

from fastapi import APIRouter, Request, Response

from inlaid.core.reply.options import Sampling
from inlaid.errors import InputError
from inlaid.families.vertex import Instance
from inlaid.server import chat
from inlaid.server.caller import Caller, Calling
from inlaid.server.errors import Json
from inlaid.server.schemas import (
    ChatInstance,
    Parameters,
    PictureOptions,
    Predictions,
    PredictRequest,
    SamplingOptions,
)
from inlaid.server.streaming import EVENT_STREAM

router = APIRouter(tags=["Vertex AI"])


@router.post("/predict", response_model=Predictions, responses=EVENT_STREAM)
async def predict(body: PredictRequest, caller: Calling, request: Request) -> Response:
    """Answer each instance's prompt about its picture. `<image-placeholder>` may mark the picture's place."""
    chats = [instance for instance in body.instances if isinstance(instance, ChatInstance)]
    if not chats:
        return await caller.ticket.run(lambda: Json({"predictions": _answers(body, caller)}))
    if len(body.instances) > 1 or (body.parameters and body.parameters.of(Parameters)):
        message = "a chatCompletions instance is the whole request: send it alone, with its options inside it"
        raise InputError("invalid_option", message, {"param": "instances"})
    if chats[0].stream:
        return await chat.create_chat_completion(chats[0], caller, request)
    return await caller.ticket.run(lambda: Json({"predictions": chat.complete(chats[0], caller)}))


def _answers(body: PredictRequest, caller: Caller) -> list[str]:
    parameters = body.parameters or Parameters()
    asked = parameters.of(PictureOptions, SamplingOptions) | {"max_new_tokens": parameters.max_new_tokens or 512}
    if asked.keys().isdisjoint(["do_sample", *Sampling.drawing]):
        asked["do_sample"] = False  # as the handler does, whatever the model's generation config says
    options = caller.options(parameters, asked)
    answers, together = [], caller.settings.concurrency
    for first in range(0, len(body.instances), together):
        with ExitStack() as running:
            streams = []
            for number, instance in enumerate(body.instances[first : first + together], first):
                try:
                    streams += running.enter_context(caller.streams(Instance(dict(instance)), options))
                except InputError as error:
                    raise InputError(error.code, f"instances[{number}]: {error}", error.details) from None
            answers += [stream.reply.text.strip() for stream in streams]
    return answers
