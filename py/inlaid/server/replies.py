"""What both of OpenAI's protocols say of a reply in the same way."""

from typing import Any

from inlaid.core.reply.logprobs import Logprob
from inlaid.core.reply.results import Reply


def logprob(own: Logprob) -> dict[str, Any]:
    """OpenAI's form, and the token's `id`."""
    return _token(own) | {"top_logprobs": list(map(_token, own.top))}


def _token(own: Logprob) -> dict[str, Any]:
    return {"id": own.id, "token": own.token, "logprob": own.logprob, "bytes": own.bytes}


def rest(reply: Reply) -> dict[str, Any]:
    """What a reply holds that OpenAI's formats have no place for."""
    names = "token_ids", "encoded_tiles", "dropped", "timings", "device", "parsed", "notes"
    return {"inlaid": {name: getattr(reply, name) for name in names}}
