"""One call's options, sorted by what they are for. An option that nothing reads is an error."""

from collections.abc import Mapping, Sequence
from typing import Any

from inlaid.core.cache import Cache, ScopedCache
from inlaid.core.family.family import Family
from inlaid.core.media.items import Item
from inlaid.core.options import Chat, Request
from inlaid.core.request.messages import plain_data
from inlaid.core.request.parts import Source
from inlaid.core.text.template import Template
from inlaid.core.validation import refuse_unknown


class Call:
    def __init__(
        self, family: Family, video: Family, cache: Cache, options: Mapping[str, Any], template: Template | None
    ) -> None:
        """`template` is None for a call that takes no messages."""
        options = {name: value for name, value in options.items() if value is not None}
        self.request = request = Request().updated(options)
        self.cache = ScopedCache(cache, request.scope)
        self.chat = Chat().updated(options) if template else Chat()

        settings = [*family.names(), *family.fixed]
        known = {*settings, *Request.names(), *(Chat.names() if template else ())}
        arguments = {name: value for name, value in options.items() if name not in known}
        arguments |= self.chat.chat_template_kwargs
        if arguments:
            variables = template.variables - {"messages", "settings"} if template else set()
            refuse_unknown(options, known | variables, "option")
            refuse_unknown(arguments, variables, "template argument")
        self.arguments = {name: plain_data(value, name) for name, value in arguments.items()}

        refuse_unknown([*request.images_kwargs, *request.videos_kwargs], settings, "option")
        # A setting that has the name of a shared option is reached only through `images_kwargs` or `videos_kwargs`.
        own = {name: value for name, value in options.items() if name not in Request.names()}
        self._named = [name for name in (*own, *request.images_kwargs, *request.videos_kwargs) if name in settings]
        self.family = family.updated(own).updated(request.images_kwargs, "images_kwargs.")
        self.video = video.updated(own).updated(request.videos_kwargs, "videos_kwargs.")

    def items(self, sources: Sequence[Source]) -> list[Item]:
        return [Item(s, self.video if s.modality == "video" else self.family, self.cache) for s in sources]

    def item_options(self, item: Item) -> dict[str, Any]:
        """The given options that bear on an item, as they were understood."""
        values = item.family.values()
        given = {("settings." if name in Request.names() else "") + name: values.get(name) for name in self._named}
        given["max_image_tokens"] = self.request.max_image_tokens
        return {name: value for name, value in given.items() if value is not None}
