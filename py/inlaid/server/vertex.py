"""Vertex AI's prediction route, with the instances of its LLaVA handler."""

from fastapi import APIRouter

from inlaid.core.reply.options import Sampling
from inlaid.errors import InputError
from inlaid.families.vertex import Instance
from inlaid.server.caller import Calling
from inlaid.server.schemas import Parameters, PictureOptions, Predictions, PredictRequest, SamplingOptions

router = APIRouter(tags=["Vertex AI"])


@router.post("/predict")
async def predict(body: PredictRequest, caller: Calling) -> Predictions:
    """Answer each instance's prompt about its picture. `<image-placeholder>` may mark the picture's place."""
    parameters = body.parameters or Parameters()
    asked = parameters.of(PictureOptions, SamplingOptions) | {"max_new_tokens": parameters.max_new_tokens or 512}
    if asked.keys().isdisjoint(["do_sample", *Sampling.drawing]):
        asked["do_sample"] = False  # as the handler does, whatever the model's generation config says
    options = caller.options(parameters, asked)

    def answer(number: int) -> str:
        try:
            reply = caller.model.generate(Instance(dict(body.instances[number])), **options)
        except InputError as error:
            raise InputError(error.code, f"instances[{number}]: {error}", error.details) from None
        caller.metrics.replied(reply)
        return reply.text.strip()

    return Predictions(predictions=await caller.ticket.run(lambda: list(map(answer, range(len(body.instances))))))
