"""From a caller's messages to a prompt, in which only the template and the family have written control tokens."""

from collections.abc import Collection, Sequence
from itertools import accumulate, groupby, pairwise
from typing import Any

from inlaid.core.request.call import Call
from inlaid.core.request.messages import Message, Part, Tag, read_conversation
from inlaid.core.request.parts import Source
from inlaid.core.text import tools
from inlaid.core.text.coverage import check_coverage
from inlaid.core.text.escaping import Escaper, key_characters, strings
from inlaid.core.text.layout import Prompt
from inlaid.core.text.reply_spans import ReplyFinder, without
from inlaid.core.text.template import GENERATION_MARK, Template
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
        self._models_own, self._tokenizer = tokenizer.models_own, tokenizer
        is_answered = chat.finds_replies and self._role(self.messages[-1]) == "assistant"
        # For a model that takes no history, the reply to train on does not go through the template.
        self._reply = self.messages.pop() if is_answered and self.family.reply_apart else None
        self._given = {**tokenizer.named, "settings": self.family.values()}

        calls = next((message for message in self.messages if "tool_calls" in message.extras), None)
        self._tools_as_text = calls and not template.reads("tool_calls")
        if calls and not self._tools_as_text and (kind := template.argument_type(self._given)):
            self.messages = [tools.with_arguments_as(kind, message) for message in self.messages]

        arguments = self.family.template_arguments(call.arguments)
        self._argument_texts = list(strings(arguments))
        texts = [
            *self._texts(()),
            *(strings(self._reply.content) if self._reply else ()),
            template.source,
            *tokenizer.control,
        ]
        self.escaper = Escaper(key_characters(tokenizer.control), texts)
        self._arguments = {
            **self._given,
            **{name: self.escaper.escape(value) for name, value in arguments.items()},
            "add_generation_prompt": bool(chat.add_generation_prompt)
            or (chat.add_generation_prompt is None and not self.continues and not is_answered),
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
        restore = self.escaper.restore_escaped if "ensure_ascii" in self.template.source else self.escaper.restore
        return Prompt(self.family.wrap(self._text(messages), chat=True), chat=True, restore=restore)

    def with_replies(self, prompt: Prompt, messages: Sequence[Message], ends: Collection[int]) -> Prompt:
        """`prompt`, which is that of `messages`, with the place of each of the assistant's replies."""
        numbers = [n for n, message in enumerate(messages) if self._role(message) == "assistant"]
        if not numbers:
            return prompt
        mark, text = self.escaper.mark, self._text(messages)
        finder = ReplyFinder(
            lambda some, opens: self._render(some, add_generation_prompt=opens), self._tokenizer, ends, mark
        )
        question = next((message for message in messages if self._role(message) == "user"), messages[0])
        is_closed = finder.learn_end(question, messages[numbers[0]])
        marked = None if self.continues else finder.marked(text, self._render(messages, **{GENERATION_MARK: mark}))
        spans = marked or [finder.span(text, messages, n, is_closed) for n in numbers]
        # The family may yet rewrite the prompt, so the edges go through that as marks.
        edges = [0, *(min(edge, len(text)) for span in spans for edge in (span.start, span.stop)), len(text)]
        text = mark.join(text[start:stop] for start, stop in pairwise(accumulate(edges, max)))
        return prompt._replace(edges=without(self.family.wrap(text, chat=True), mark)[1])

    def reply_apart(self) -> Prompt | None:
        """The last reply, where the family takes it apart from the prompt."""
        if self._reply is None:
            return None
        if self._reply.extras or not all(isinstance(part, str) for part in self._reply.content):
            raise InputError("invalid_message", f"{self._reply.where} can hold only text for this model")
        text = self.escaper.escape("".join(map(str, self._reply.content)), self._models_own)
        return Prompt(text, restore=self.escaper.restore)

    def check_coverage(self, messages: Sequence[Message]) -> None:
        check_coverage(messages, self._render, lambda text: any(token in text for token in self._models_own))

    def _texts(self, dropped: Collection[int]) -> list[str]:
        held = [
            [part for part in m.content if isinstance(part, str)] + [*strings(m.extras)] for m in self.kept(dropped)
        ]
        return [text for texts in (self._argument_texts, *held) for text in texts]

    def _role(self, message: Message) -> str:
        return self.family.roles.get(message.role, message.role)

    def _text(self, messages: Sequence[Message]) -> str:
        return self._continued(self._for_template(messages)) if self.continues else self._render(messages)

    def _render(self, messages: Sequence[Message], **arguments: Any) -> str:
        return self.template.render(self._for_template(messages), self._arguments | arguments)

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
