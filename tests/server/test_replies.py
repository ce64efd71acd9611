"""Samples, log-probabilities, tools and reasoning in Chat Completions."""

import json

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from server.harness import ask, events, picture
from server.scripts import TOOLS, TWO_CALLS
from support.scripted import say

QUESTION = ask(picture(1))


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def complete(request):
    """A completion, as it is sent or as OpenAI's client puts it together from a stream."""

    def send(client, messages, **fields):
        if not request.param:
            return ChatCompletion.model_validate(client.chat(messages, **fields).json())
        state = ChatCompletionStreamState()
        for chunk in events(client.chat(messages, stream=True, stream_options={"include_usage": True}, **fields))[:-1]:
            state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
        return state.current_completion_snapshot

    return send


def test_samples_are_the_direct_ones_and_share_a_prompt(client, direct, complete):
    before = client.metric("inlaid_encoded_tiles_total")
    completion = complete(client, QUESTION, n=3, temperature=2, seed=5)
    expected = [direct.generate(QUESTION, max_new_tokens=8, temperature=2, seed=5 + n) for n in range(3)]
    assert [(choice.index, choice.message.content) for choice in completion.choices] == [
        (index, reply.text) for index, reply in enumerate(expected)
    ]
    assert len({reply.text for reply in expected}) == 3
    assert completion.usage.prompt_tokens == expected[0].prompt_tokens
    assert completion.usage.completion_tokens == sum(len(reply.token_ids) for reply in expected)
    assert client.metric("inlaid_encoded_tiles_total") - before == 5


def test_logprobs_are_the_direct_ones(client, direct, complete):
    def plain(token):
        return token.id, token.token, token.bytes, pytest.approx(token.logprob, abs=1e-5)

    found = complete(client, QUESTION, logprobs=True, top_logprobs=3).choices[0].logprobs.content
    expected = direct.generate(QUESTION, max_new_tokens=8, top_logprobs=3).logprobs
    for ours, theirs in zip(found, expected, strict=True):
        assert len(ours.top_logprobs) == 3
        assert [(t.id, t.token, t.bytes, t.logprob) for t in (ours, *ours.top_logprobs)] == [
            plain(token) for token in (theirs, *theirs.top)
        ]


def test_reasoning_text_and_calls_come_apart(scripted, complete):
    (choice,) = complete(scripted, ask(text=TWO_CALLS), tools=TOOLS, max_tokens=300).choices
    message = choice.message
    assert (choice.finish_reason, message.reasoning_content, message.content) == (
        "tool_calls",
        "Two cities.",
        "Let me look.",
    )
    assert [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls] == [
        ("weather", {"city": "Oslo"}),
        ("weather", {"city": "Köln"}),
    ]
    assert len({call.id for call in message.tool_calls}) == 2


def test_a_model_without_a_tool_template_answers_in_text_unless_a_call_is_required(client, direct, complete):
    assert (
        complete(client, QUESTION, tools=TOOLS).choices[0].message.content
        == direct.generate(QUESTION, max_new_tokens=8).text
    )
    parameters = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
    tools = [{"type": "function", "function": {"name": "light", "parameters": parameters}}]
    (choice,) = complete(
        client, QUESTION, tools=tools, tool_choice="required", parallel_tool_calls=False, max_tokens=200
    ).choices
    (call,) = choice.message.tool_calls
    assert not choice.message.content and json.loads(call.function.arguments) in ({"on": True}, {"on": False})


def test_reasoning_effort_reaches_the_template(scripted):
    question = ask(text=say("<think>\nHm.\n</think>\n\nYes."))
    off, on = (scripted.chat(question, reasoning_effort=effort, max_tokens=50).json() for effort in ("none", "high"))
    assert on["usage"]["prompt_tokens"] > off["usage"]["prompt_tokens"]
    assert on["choices"][0]["message"] == {
        "role": "assistant",
        "content": "Yes.",
        "refusal": None,
        "reasoning_content": "Hm.",
    }


def test_token_ids_come_with_a_chunk_for_every_token(scripted):
    question = ask(text=say("🎉"))
    ids = scripted.chat(question, return_token_ids=True).json()["choices"][0]["token_ids"]
    _, *chunks, _, _ = events(scripted.chat(question, return_token_ids=True, stream=True))
    assert [chunk["choices"][0]["token_ids"] for chunk in chunks] == [[token] for token in ids]
    assert [chunk["choices"][0]["delta"] for chunk in chunks] == [{}, {}, {}, {"content": "🎉"}, {}]
