"""From checked messages to a prompt, in which only the template and the family have written control tokens."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Any

from inlaid.core.options import Limits
from inlaid.core.request.call import Call
from inlaid.core.request.messages import Message, Tag, read_conversation
from inlaid.core.request.parts import Source
from inlaid.core.text.escaping import Escaper, key_characters, strings
from inlaid.core.text.layout import Prompt
from inlaid.core.text.template import Template
from inlaid.core.text.tokenizer import Tokenizer
from inlaid.errors import InputError


class Conversation:
    def __init__(self, given: Any, template: Template, call: Call, tokenizer: Tokenizer, limits: Limits) -> None:
        given, family = call.family.conversation(given)
        chat, arguments = call.chat, family.template_arguments(call.arguments)
        messages = read_conversation(given, chat.images, family, template.source)
        if chat.continue_final_message and chat.add_generation_prompt:
            raise InputError("invalid_option", "continue_final_message and add_generation_prompt exclude each other")
        self.messages, self.template, self.family = messages, template, family
        self.continues = chat.continue_final_message

        texts = [part for message in messages for part in message.content if isinstance(part, str)]
        texts += strings([arguments, [message.extras for message in messages]])
        limits.check("prompt_characters", size := sum(map(len, texts)), f"the messages have {size:,} characters")
        self.escaper = Escaper(key_characters(tokenizer.control), [*texts, template.source, *tokenizer.control])
        self._models_own = tokenizer.models_own
        self._given = {**tokenizer.named, "settings": family.values()}
        self._arguments = {
            **self._given,
            **{name: self.escaper.escape(value) for name, value in arguments.items()},
            "add_generation_prompt": chat.add_generation_prompt is not False and not self.continues,
        }
        self._escaped = [self._for_template(message) for message in messages]

    def turn_starts(self) -> list[int]:
        """Where each turn after the first begins: at a user's message that follows a reply."""
        spoken = [
            (n, self._role(message)) for n, message in enumerate(self.messages) if self._role(message) != "system"
        ]
        return [n for (_, before), (n, role) in pairwise(spoken) if role == "user" and before != "user"]

    def before(self, start: int) -> list[int]:
        """The messages that go if the conversation is to begin at `start`. System messages stay."""
        return [n for n, message in enumerate(self.messages[:start]) if self._role(message) != "system"]

    def _role(self, message: Message) -> str:
        return self.family.roles.get(message.role, message.role)

    def prompt(self, dropped: Sequence[int] = ()) -> Prompt:
        gone = set(dropped)
        messages = [message for n, message in enumerate(self._escaped) if n not in gone]
        text = self._continued(messages) if self.continues else self.template.render(messages, self._arguments)
        restore = self.escaper.restore_escaped if "ensure_ascii" in self.template.source else self.escaper.restore
        return Prompt(self.family.wrap(text, chat=True), chat=True, restore=restore)

    def _continued(self, messages: list[dict[str, Any]]) -> str:
        """The prompt up to the end of the last message's text, less any space that the template trims from it."""
        last, mark = messages[-1], self.escaper.mark + " "
        ending = mark if isinstance(last["content"], str) else [{"type": "text", "text": mark}]
        if isinstance(ending, list) and last["content"][-1]["type"] == "text":
            content = [*last["content"][:-1], {"type": "text", "text": last["content"][-1]["text"] + mark}]
        else:
            content = last["content"] + ending
        text = self.template.render([*messages[:-1], last | {"content": content}], self._arguments)
        before, found, after = text.rpartition(self.escaper.mark)
        if not found:
            raise InputError("template", "the model's chat template leaves out the message to be continued")
        return before if after.startswith(" ") else before.rstrip()

    def _for_template(self, message: Message) -> dict[str, Any]:
        role = self._role(message)
        live = self._models_own if role == "assistant" else ()
        tags = self.family.tags

        def text(part: str | Source | Tag) -> str:
            if isinstance(part, str):
                return str(self.escaper.escape(part, live))
            return tags[part.source.modality] if isinstance(part, Tag) else tags[part.modality] + self.family.after_tag

        content: str | list[dict[str, str]]
        if not self.template.takes_parts(role, self._given):
            content = "".join(map(text, message.content))
        else:
            content = []
            # Text that was split at tags goes back together, because templates put spaces between parts.
            tagged = any(isinstance(part, Tag) for part in message.content)
            for is_item, run in groupby(message.content, lambda part: isinstance(part, Source)):
                if is_item:
                    content += [self._part(part.modality) for part in run if isinstance(part, Source)]
                else:
                    pieces = list(map(text, run))
                    content += [{"type": "text", "text": piece} for piece in (["".join(pieces)] if tagged else pieces)]
        return {**self.escaper.escape(message.extras), "role": message.role, "content": content}

    def _part(self, modality: str) -> dict[str, str]:
        """Many templates know only pictures, and would drop any other item. Those get its tag as text."""
        if modality == "image" or modality in self.template.source:
            return {"type": modality}
        return {"type": "text", "text": self.family.tags[modality]}
