"""The OpenAI routes give what a direct call gives, in the form that OpenAI's clients expect."""

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

from inlaid import InputError
from inlaid.server.schemas import ChatRequest
from server.harness import CHAT, ask, data_url, events, picture, png, refusal, serving

QUESTION = ask(picture(1))
TWO_TURNS = [*QUESTION, {"role": "assistant", "content": "A cup"}, {"role": "user", "content": "Whose?"}]


def test_a_completion_is_the_direct_reply(client, direct):
    reply, body = direct.generate(QUESTION, max_new_tokens=8), client.chat(QUESTION).json()
    completion = ChatCompletion.model_validate(body)
    assert completion.model == "team/tiny"
    assert (completion.choices[0].message.content, completion.choices[0].finish_reason) == (reply.text, "length")
    assert (completion.usage.prompt_tokens, completion.usage.completion_tokens) == (reply.prompt_tokens, 8)
    assert completion.usage.total_tokens == reply.prompt_tokens + 8
    assert body["inlaid"].pop("timings").keys() == reply.timings.keys()
    rest = {"encoded_tiles": 5, "dropped": [], "device": direct.device, "parsed": None, "notes": []}
    assert body["inlaid"] == {"token_ids": reply.token_ids, **rest}


@pytest.mark.parametrize("with_usage", [False, True])
def test_a_stream_has_the_direct_pieces(client, direct, with_usage):
    stream = direct.stream(QUESTION, max_new_tokens=40)
    pieces, reply = list(stream), stream.reply
    options = {"include_usage": with_usage}
    *chunks, done = events(client.chat(QUESTION, max_tokens=40, stream=True, stream_options=options))
    assert done == "[DONE]" and len({ChatCompletionChunk.model_validate(chunk).id for chunk in chunks}) == 1
    assert chunks[-1]["inlaid"]["token_ids"] == reply.token_ids
    if with_usage:
        last = chunks.pop()
        assert last["choices"] == [] and last["usage"]["prompt_tokens"] == reply.prompt_tokens
    assert all(chunk.get("usage", "absent") == (None if with_usage else "absent") for chunk in chunks)
    choices = [chunk["choices"][0] for chunk in chunks]
    deltas = [{"role": "assistant", "content": ""}, *({"content": piece} for piece in pieces), {}]
    assert [choice["delta"] for choice in choices] == deltas
    assert [choice["finish_reason"] for choice in choices] == [None] * (len(choices) - 1) + ["length"]


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 2, "seed": 3},
        {"temperature": 2, "seed": 3, "top_p": 0.7, "top_k": 9, "min_p": 0.2},
        {"do_sample": True, "seed": 4},
        {"frequency_penalty": -2, "presence_penalty": -2},
        {"repetition_penalty": 0.1},
        {"max_image_tokens": 4},
        {"do_image_splitting": False},
        {"add_generation_prompt": False},
        {"continue_final_message": True},
        {"truncation": True, "max_length": 30},
        {"logit_bias": {"70": 100}},
        {"choices": ["yes", "no"]},
        {"regex": "[0-9]{3}"},
        {"response_format": {"type": "json_object"}},
        {"stop_token_ids": list(range(300))},
        {"stop_token_ids": list(range(264)), "min_new_tokens": 3},
    ],
    ids=str,
)
def test_each_option_has_its_effect(client, direct, options):
    reply = direct.generate(TWO_TURNS, max_new_tokens=16, **options)
    assert reply.token_ids != direct.generate(TWO_TURNS, max_new_tokens=16).token_ids
    body = client.chat(TWO_TURNS, max_tokens=16, **options).json()
    assert (body["inlaid"]["token_ids"], body["inlaid"]["dropped"]) == (reply.token_ids, reply.dropped)
    assert body["choices"][0]["finish_reason"] == reply.finish_reason


@pytest.mark.parametrize("form", [str, lambda stop: ["never", stop]])
def test_a_stop_string_ends_the_reply(client, direct, form):
    text = direct.generate(QUESTION, max_new_tokens=40).text
    stop = next(character for character in text[3:] if character.isascii())
    (choice,) = client.chat(QUESTION, max_tokens=None, max_completion_tokens=40, stop=form(stop)).json()["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (text.partition(stop)[0], "stop")


def test_every_way_to_send_a_picture_gives_the_same_reply(client, direct):
    url, text = data_url(png(1)), [{"role": "user", "content": "What is this?"}]
    responses = [
        client.chat(ask({"type": "image", "image": url})),
        client.chat(ask({"type": "image_url", "image_url": {"url": url, "detail": "high"}})),
        client.chat([text[0] | {"images": [url]}]),
        client.chat(text, images=[url]),
    ]
    expected = direct.generate(QUESTION, max_new_tokens=8).token_ids
    assert [response.json()["inlaid"]["token_ids"] for response in responses] == [expected] * 4


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("messages", "options"),
    [
        ([], {}),
        ("hello", {}),
        ([{"role": "wizard", "content": "x"}], {}),
        (ask(picture(data_url(b"not a picture"))), {}),
        (ask(picture(data_url(png(1)[:2000]))), {}),
        (ask({"type": "image_url", "image_url": {"url": data_url(png(1)), "detail": "most"}}), {}),
        (QUESTION, {"max_length": 10}),
        (QUESTION, {"max_image_tokens": 1}),
        (QUESTION, {"top_p": 7}),
        (QUESTION, {"stop": ""}),
        (QUESTION, {"top_logprobs": 21}),
        (QUESTION, {"logit_bias": {"word": 1}}),
        (QUESTION, {"regex": "("}),
        (QUESTION, {"response_format": {"type": "json_schema", "json_schema": {"schema": {"not": {"const": 1}}}}}),
        (QUESTION, {"tool_choice": "required"}),
        (QUESTION, {"chat_template_kwargs": {"trusted": True}}),
        ([{"role": "\ud800", "content": "x"}], {}),
    ],
)
def test_bad_input_is_a_400_with_the_cores_error(client, direct, messages, options, stream):
    with pytest.raises(InputError) as raised:
        direct.generate(messages, **options)
    response = client.chat(messages, stream=stream, **options)
    assert refusal(response) == (400, raised.value.code)
    error = response.json()["error"]
    assert (error["message"], error["details"]) == (raised.value.message, raised.value.details)
    assert error["type"] == "invalid_request_error"


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        ("n", 17, "invalid_option"),
        ("modalities", ["audio"], "unsupported_option"),
        ("store", True, "unsupported_option"),
        ("temprature", 1, "unknown_option"),
        ("temperature", "1", "invalid_option"),
        ("temperature", float("nan"), "invalid_option"),
        ("max_tokens", 0, "invalid_option"),
        ("stop", ["x"] * 65, "invalid_option"),
        ("stream_options", {"include_usage": True}, "invalid_option"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(client, name, value, code):
    response = client.chat(QUESTION, **{name: value})
    assert refusal(response) == (400, code) and response.json()["error"]["param"] == name


def test_two_lengths_must_agree(client):
    assert refusal(client.chat(QUESTION, max_tokens=2, max_completion_tokens=3)) == (400, "invalid_option")
    assert client.chat(QUESTION, max_tokens=2, max_completion_tokens=2).json()["usage"]["completion_tokens"] == 2


def test_options_that_ask_for_nothing_are_accepted(client):
    idle = {"n": 1, "logprobs": False, "tools": [], "response_format": {"type": "text"}, "user": "u", "seed": None}
    assert client.chat(QUESTION, **idle).json()["choices"] == client.chat(QUESTION).json()["choices"]


def test_vllms_ways_to_ask_for_nothing(client, direct):
    expected = direct.generate(QUESTION, max_new_tokens=8, temperature=2, seed=1).token_ids
    assert client.chat(QUESTION, model="", top_k=-1, temperature=2, seed=1).json()["inlaid"]["token_ids"] == expected


def test_every_option_of_the_official_client_is_known():
    assert set(CompletionCreateParamsStreaming.__annotations__) <= set(ChatRequest.model_fields)


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"null", b'{"messages": "\xff"}', b"[" * 100_000])
def test_a_body_that_is_not_a_json_object(client, body):
    response = client.post(CHAT, content=body, headers={"content-type": "application/json"})
    assert refusal(response) == (400, "invalid_json")


def test_unknown_routes_and_methods(client):
    assert refusal(client.post("/v1/completions", json={})) == (404, "not_found")
    assert refusal(response := client.get(CHAT)) == (405, "method_not_allowed")
    assert response.headers["allow"] == "POST"


def test_models_and_errors_through_the_official_client(client):
    with openai.OpenAI(base_url=f"{client.url}/v1", api_key="EMPTY") as official:
        (card,) = official.models.list()
        assert (card.id, card.max_model_len) == ("team/tiny", 4096)
        assert official.models.retrieve("team/tiny") == card
        with pytest.raises(openai.NotFoundError):
            official.models.retrieve("other")
        with pytest.raises(openai.NotFoundError) as raised:
            official.chat.completions.create(model="other", messages=QUESTION)
        assert (raised.value.code, raised.value.param) == ("model_not_found", "model")
        with pytest.raises(openai.BadRequestError, match="not an image"):
            official.chat.completions.create(model=card.id, messages=ask(picture(data_url(b"?"))), stream=True)


def test_the_operators_picture_budget_is_a_default_and_a_ceiling(served):
    with serving(served, max_image_tokens=4) as client:
        for asked in (None, 1000):
            assert client.chat(QUESTION, max_image_tokens=asked).json()["inlaid"]["encoded_tiles"] == 1
        assert refusal(client.chat(QUESTION, max_image_tokens=1)) == (400, "budget_too_small")
