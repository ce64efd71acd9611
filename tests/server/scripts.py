"""What the scripted model is told to write in the tests of tools and schemas."""

import json

from support.scripted import say

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"name": "weather", "description": "The weather in a city", "parameters": CITY}
TOOLS = [{"type": "function", "function": WEATHER}]


def calling(*cities):
    calls = (json.dumps({"name": "weather", "arguments": {"city": city}}, ensure_ascii=False) for city in cities)
    return "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in calls)


TWO_CALLS = say("<think>\nTwo cities.\n</think>\n\nLet me look.\n" + calling("Oslo", "Köln"))

# For the clients in other processes, which all have the same conversations.
SCRIPTS = {
    "hello": say("Grüß dich 🎉"),
    "city": say('{"city": "Oslo"}'),
    "call": say("Let me look.\n" + calling("Oslo")),
    "result": say("It rains."),
}
OUTCOMES = {
    "text": "Grüß dich 🎉",
    "streamed": "Grüß dich 🎉",
    "parsed": {"city": "Oslo"},
    "arguments": {"city": "Oslo"},
    "answer": "It rains.",
}
