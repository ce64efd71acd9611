"""From a caller's messages to a prompt, in which only the template and the family have written control tokens."""

from collections.abc import Collection, Sequence
from itertools import groupby, pairwise
from typing import Any

from inlaid.core.request.call import Call
from inlaid.core.request.messages import Message, Part, Tag, read_conversation
from inlaid.core.request.parts import Source
from inlaid.core.text import tools
from inlaid.core.text.coverage import check_coverage
from inlaid.core.text.escaping import Escaper, key_characters, strings
from inlaid.core.text.layout import Prompt
from inlaid.core.text.template import Template
from inlaid.core.text.tokenizer import Tokenizer
from inlaid.errors import InputError


class Conversation:
    """A method's `dropped` are the numbers of the messages that truncation leaves out."""

    def __init__(self, given: Any, template: Template, call: Call, tokenizer: Tokenizer) -> None:
        chat = call.chat
        if chat.continue_final_message and chat.add_generation_prompt:
            raise InputError("invalid_option", "continue_final_message and add_generation_prompt exclude each other")
        given, self.family = call.family.conversation(given)
        self.messages = read_conversation(given, chat.images, self.family, template)
        self.template, self.continues = template, chat.continue_final_message
        self._models_own = tokenizer.models_own
        self._given = {**tokenizer.named, "settings": self.family.values()}

        calls = next((message for message in self.messages if "tool_calls" in message.extras), None)
        self._tools_as_text = calls and not template.reads("tool_calls")
        if calls and not self._tools_as_text and (kind := template.argument_type(self._given)):
            self.messages = [tools.with_arguments_as(kind, message) for message in self.messages]

        arguments = self.family.template_arguments(call.arguments)
        self._argument_texts = list(strings(arguments))
        texts = [*self._texts(()), template.source, *tokenizer.control]
        self.escaper = Escaper(key_characters(tokenizer.control), texts)
        self._arguments = {
            **self._given,
            **{name: self.escaper.escape(value) for name, value in arguments.items()},
            "add_generation_prompt": chat.add_generation_prompt is not False and not self.continues,
        }

    def kept(self, dropped: Collection[int]) -> list[Message]:
        gone = set(dropped)
        return [message for n, message in enumerate(self.messages) if n not in gone]

    def characters(self, dropped: Collection[int]) -> int:
        return sum(map(len, self._texts(dropped)))

    def turn_starts(self) -> list[int]:
        """Where each turn after the first begins: at a user's message that follows a reply."""
        spoken = [
            (n, self._role(message)) for n, message in enumerate(self.messages) if self._role(message) != "system"
        ]
        return [n for (_, before), (n, role) in pairwise(spoken) if role == "user" and before != "user"]

    def before(self, start: int) -> list[int]:
        """The messages that go if the conversation is to begin at `start`. System messages stay."""
        return [n for n, message in enumerate(self.messages[:start]) if self._role(message) != "system"]

    def prompt(self, messages: Sequence[Message]) -> Prompt:
        text = self._continued(self._for_template(messages)) if self.continues else self._render(messages)
        restore = self.escaper.restore_escaped if "ensure_ascii" in self.template.source else self.escaper.restore
        return Prompt(self.family.wrap(text, chat=True), chat=True, restore=restore)

    def check_coverage(self, messages: Sequence[Message]) -> None:
        check_coverage(messages, self._render, lambda text: any(token in text for token in self._models_own))

    def _texts(self, dropped: Collection[int]) -> list[str]:
        held = [
            [part for part in m.content if isinstance(part, str)] + [*strings(m.extras)] for m in self.kept(dropped)
        ]
        return [text for texts in (self._argument_texts, *held) for text in texts]

    def _role(self, message: Message) -> str:
        return self.family.roles.get(message.role, message.role)

    def _render(self, messages: Sequence[Message]) -> str:
        return self.template.render(self._for_template(messages), self._arguments)

    def _continued(self, messages: list[dict[str, Any]]) -> str:
        """The prompt up to the end of the last message's text, less any space that the template trims from it."""
        last, mark = messages[-1], self.escaper.mark + " "
        if "tool_calls" in last:
            raise InputError("invalid_message", "a message that has tool calls cannot be continued")
        content = last["content"]
        if isinstance(content, str):
            content += mark
        elif content and content[-1]["type"] == "text":
            content = [*content[:-1], {"type": "text", "text": content[-1]["text"] + mark}]
        else:
            content = [*content, {"type": "text", "text": mark}]
        text = self.template.render([*messages[:-1], last | {"content": content}], self._arguments)
        before, found, after = text.rpartition(self.escaper.mark)
        if not found:
            raise InputError("template", "the model's chat template leaves out the message to be continued")
        return before if after.startswith(" ") else before.rstrip()

    def _for_template(self, messages: Sequence[Message]) -> list[dict[str, Any]]:
        return [
            {**self.escaper.escape(message.extras), "role": message.role, "content": self._content(message, not n)}
            for n, message in enumerate(tools.as_text(messages) if self._tools_as_text else messages)
        ]

    def _content(self, message: Message, first: bool) -> str | list[dict[str, str]]:
        """A string or a list of parts: as the caller gave it, unless the template would lose it that way."""
        role, tags = self._role(message), self.family.tags
        live = self._models_own if role == "assistant" else ()

        def text(part: Part) -> str:
            if isinstance(part, str):
                return str(self.escaper.escape(part, live))
            return tags[part.source.modality] if isinstance(part, Tag) else tags[part.modality] + self.family.after_tag

        takes = self.template.takes(role, first, self._given)
        listed = message.listed or any(isinstance(part, Source) for part in message.content)
        if not takes.parts or (takes.string and not listed):
            return "".join(map(text, message.content))
        if not message.content:
            return [] if takes.no_parts else [{"type": "text", "text": ""}]
        content = []
        # Text that was split at tags goes back together, because templates put spaces between parts.
        tagged = any(isinstance(part, Tag) for part in message.content)
        for is_item, run in groupby(message.content, lambda part: isinstance(part, Source)):
            if is_item:
                content += [self._part(part.modality) for part in run if isinstance(part, Source)]
            else:
                pieces = list(map(text, run))
                content += [{"type": "text", "text": piece} for piece in (["".join(pieces)] if tagged else pieces)]
        return content

    def _part(self, modality: str) -> dict[str, str]:
        """Many templates know only pictures, and would drop any other item. Those get its tag as text."""
        if modality == "image" or modality in self.template.source:
            return {"type": modality}
        return {"type": "text", "text": self.family.tags[modality]}
