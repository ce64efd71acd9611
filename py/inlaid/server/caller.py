"""One request's way to the model. Every route goes through it, so no route can forget that its caller is a stranger."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request

from inlaid.core.validation import show
from inlaid.native.api import Model, Stream
from inlaid.server.access import cache_scope
from inlaid.server.errors import Refusal
from inlaid.server.metrics import Metrics
from inlaid.server.schemas import Common
from inlaid.server.settings import Settings
from inlaid.server.work import Ticket


@dataclass(frozen=True, repr=False)
class Caller:
    model: Model
    settings: Settings
    metrics: Metrics
    ticket: Ticket
    key: str | None

    def scope(self, body: Common) -> str | None:
        return cache_scope(self.key, body.cache_salt)

    def options(self, body: Common, asked: dict[str, Any]) -> dict[str, Any]:
        """The core's options for a request: those that it `asked` for, within the server's rules."""
        check_name(body.model, self.settings)
        options = {name: value for name, value in asked.items() if value is not None}
        options |= {"trusted": False, "allowed_hosts": self.settings.media_hosts, "cancel": self.ticket}
        if scope := self.scope(body):
            # A key may stand for many people, and two of them may well choose one name for their pictures.
            options |= {"cache_salt": scope, "share_uuids": body.cache_salt is not None}
        else:
            options["cache"] = "exchange" if self.settings.reuse_exchanges else False
        # Both are upper bounds, so a lower one still honours the request.
        if most := self.settings.max_image_tokens:
            options["max_image_tokens"] = min(most, asked.get("max_image_tokens", most))
        if "max_length" in asked and (context := self.model.processor.context):
            options["max_length"] = min(context, asked["max_length"])
        return options

    @contextmanager
    def streams(self, messages: Any, options: dict[str, Any], count: int = 1) -> Iterator[list[Stream]]:
        """`count` replies to a request that is now known to be good. Read them to their ends, on the job's thread."""
        streams = self.model.samples(messages, count, **options)
        try:
            yield streams
            self.metrics.replied(*(stream.reply for stream in streams))
        finally:
            for stream in streams:
                stream.close()


def check_name(name: str | None, settings: Settings) -> None:
    if name not in (None, "", settings.name):
        message = f"there is no model {show(name)}; this server has {settings.name!r}"
        raise Refusal(404, "model_not_found", message, {"param": "model"})


async def _caller(request: Request) -> Caller:
    shared = request.app.state
    return Caller(shared.model, shared.settings, shared.metrics, request.state.ticket, request.state.key)


Calling = Annotated[Caller, Depends(_caller)]
