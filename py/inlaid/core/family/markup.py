"""How a family's models mark their reasoning and their tool calls. The core parses and enforces both from this."""

from typing import NamedTuple


class Reasoning(NamedTuple):
    """The text around the reasoning that a reply may begin with. The prompt may have written `opening` already."""

    opening: str = "<think>"
    closing: str = "</think>"
    switch: str = "enable_thinking"  # the template's argument that asks for reasoning

    @property
    def texts(self) -> tuple[str, ...]:
        return self.opening, self.closing


class Notation(NamedTuple):
    """How values are written. The defaults are JSON's."""

    comma: str = ", "
    key: tuple[str, str] = ('"', '": ')  # before and after a key
    after_value: str = ""
    quote: str = '"'  # around a string. Within any other than JSON's, nothing is escaped
    words: tuple[str, str, str] = ("true", "false", "null")

    @property
    def string_end(self) -> str:
        """What ends a string. With no quote, that is what follows every value."""
        return self.quote or self.after_value.strip()


class CallSyntax(NamedTuple):
    """A call is `block[0] call[0] name call[1] arguments call[2] block[1]`. The defaults are the Hermes format."""

    block: tuple[str, str] = ("<tool_call>", "</tool_call>")
    call: tuple[str, str, str] = ('\n{"name": "', '", "arguments": {', "}}\n")
    between: str = "</tool_call>\n<tool_call>"  # from one call to the next, within the outermost block markers
    arguments: Notation = Notation()  # of the arguments themselves
    nested: Notation = Notation()  # of what is inside their lists and objects

    @property
    def texts(self) -> tuple[str, ...]:
        """The pieces that may hold special tokens."""
        return *self.block, *self.call, self.between, *self.arguments.key, self.arguments.quote, self.nested.quote
