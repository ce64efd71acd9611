"""The Responses route gives what a chat gives, in the form that OpenAI's types describe."""

import json
import secrets

import pytest
from openai.types.responses import Response, ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter

from inlaid.server.responses.request import ResponseRequest
from server.harness import RESPONSES, Brake, ask, data_url, events, picture, png, refusal, serving, until
from server.scripts import CITY, TOOLS, TWO_CALLS, WEATHER
from support.scripted import say

IMAGE = {"type": "input_image", "image_url": data_url(png(1)), "detail": "auto"}
QUESTION = [{"role": "user", "content": [IMAGE, {"type": "input_text", "text": "What is this?"}]}]
FUNCTIONS = [{"type": "function", "strict": None, **WEATHER}]


def post(client, given, **fields):
    return client.post(RESPONSES, json={"input": given, **fields})


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def respond(request):
    def send(client, given, **fields):
        answer = post(client, given, stream=request.param, **fields)
        assert answer.status_code == 200, answer.text
        return Response.model_validate(events(answer)[-1]["response"] if request.param else answer.json())

    return send


def test_a_response_is_the_direct_reply(client, direct, respond):
    reply = direct.generate(
        [{"role": "system", "content": "Be brief"}, *ask(picture(1))], max_new_tokens=8, logprobs=True
    )
    include = ["message.output_text.logprobs"]
    response = respond(client, QUESTION, instructions="Be brief", max_output_tokens=8, include=include)
    assert (response.output_text, response.inlaid["token_ids"]) == (reply.text, reply.token_ids)
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (response.usage.input_tokens, response.usage.output_tokens) == (reply.prompt_tokens, 8)
    found = [token.logprob for token in response.output[0].content[0].logprobs]
    assert found == pytest.approx([token.logprob for token in reply.logprobs], abs=1e-5)


def test_an_empty_reply_is_still_a_message(scripted, respond):
    response = respond(scripted, say(""))
    assert (response.status, [item.type for item in response.output], response.output_text) == (
        "completed",
        ["message"],
        "",
    )


def test_a_format_is_enforced(client, respond):
    schema = CITY | {"properties": {"city": {"enum": ["Oslo", "Rome"]}}}
    response = respond(client, "Where?", text={"format": {"type": "json_schema", "name": "city", "schema": schema}})
    assert json.loads(response.output_text) in ({"city": "Oslo"}, {"city": "Rome"})


def test_the_events_build_each_item_in_turn(scripted):
    sent = events(post(scripted, TWO_CALLS, tools=FUNCTIONS, stream=True))
    for event in sent:
        TypeAdapter(ResponseStreamEvent).validate_python(event)
    assert [event["sequence_number"] for event in sent] == list(range(len(sent)))
    assert [event["type"] for event in (*sent[:2], sent[-1])] == [
        "response.created",
        "response.in_progress",
        "response.completed",
    ]
    items, places = sent[-1]["response"]["output"], [event["output_index"] for event in sent[2:-1]]
    assert [item["type"] for item in items] == ["reasoning", "message", "function_call", "function_call"]
    assert places == sorted(places)
    texts = []
    for index, item in enumerate(items):
        added, *steps, done = [event for event in sent if event.get("output_index") == index]
        assert (added["type"], added["item"]["status"]) == ("response.output_item.added", "in_progress")
        assert (done["type"], done["item"]) == ("response.output_item.done", item)
        assert {step["item_id"] for step in steps} == {added["item"]["id"]} == {item["id"]}
        texts.append("".join(step.get("delta", "") for step in steps))
    assert texts == [
        items[0]["summary"][0]["text"],
        items[1]["content"][0]["text"],
        *(i["arguments"] for i in items[2:]),
    ]
    assert [*texts[:2], *map(json.loads, texts[2:])] == [
        "Two cities.",
        "Let me look.",
        {"city": "Oslo"},
        {"city": "Köln"},
    ]


@pytest.mark.parametrize("by_reference", [False, True])
def test_items_make_the_prompt_of_the_same_chat(scripted, by_reference):
    first = {"role": "user", "content": TWO_CALLS}
    output = post(scripted, [first], tools=FUNCTIONS).json()["output"]
    message = scripted.chat([first], tools=TOOLS, max_tokens=300).json()["choices"][0]["message"]
    results = [{"type": "function_call_output", "call_id": i["call_id"], "output": say("Wet.")} for i in output[2:]]
    sent_back = [{"type": "item_reference", "id": item["id"]} for item in output] if by_reference else output
    salt = {} if by_reference else {"cache_salt": secrets.token_hex()}
    response = post(scripted, [first, *sent_back, *results], tools=FUNCTIONS, **salt).json()
    answers = [{"role": "tool", "tool_call_id": call["id"], "content": say("Wet.")} for call in message["tool_calls"]]
    usage = scripted.chat([first, message, *answers], tools=TOOLS, **salt).json()["usage"]
    assert response["output"][0]["content"][0]["text"] == "Wet."
    assert response["usage"]["input_tokens"] == usage["prompt_tokens"]
    assert by_reference or usage["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"] - 1


def test_an_item_is_kept_only_for_its_own_scope_and_only_if_it_may_be(scripted):
    def refer(item, **fields):
        return post(scripted, [*ask(), {"type": "item_reference", "id": item["id"]}, *ask()], **fields)

    salt = {"cache_salt": secrets.token_hex()}
    salted, unstored = (post(scripted, say("a"), **fields).json()["output"][0] for fields in (salt, {"store": False}))
    assert refer(salted, **salt).status_code == 200
    strangers = [refer(salted), refer(salted, cache_salt=secrets.token_hex()), refer(unstored)]
    assert {refusal(answer) for answer in strangers} == {(400, "item_not_found")}


def test_truncation_and_a_named_tool(scripted):
    chat = [*ask(text="x" * 200), {"role": "assistant", "content": "y"}, *ask(text=say("a"))]
    assert refusal(post(scripted, chat, max_length=100)) == (400, "too_long")
    assert post(scripted, chat, max_length=100, truncation="auto").json()["inlaid"]["dropped"] == [0, 1]
    named = {
        "tools": [FUNCTIONS[0] | {"parameters": {"type": "object", "properties": {}, "additionalProperties": False}}],
        "tool_choice": {"type": "function", "name": "weather"},
    }
    assert [item["type"] for item in post(scripted, say("No."), **named).json()["output"]] == ["function_call"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"previous_response_id": "resp_1"}, "unsupported_option"),
        ({"background": True}, "unsupported_option"),
        ({"tools": [{"type": "web_search"}]}, "unsupported_option"),
        ({"input": 5}, "invalid_option"),
        ({"input": []}, "invalid_message"),
        ({"input": [{"type": "computer_call"}]}, "invalid_message"),
        ({"input": [{"type": "function_call", "name": "f"}]}, "invalid_option"),
        ({"input": ask({"type": "input_image", "file_id": "file-1"})}, "invalid_message"),
        ({"input": ask(IMAGE | {"image_url": data_url(png(1)[:2000])})}, "incomplete_file"),
        ({"text": {"format": {"type": "json_schema"}}}, "invalid_option"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_what_cannot_be_honoured_is_a_400(client, fields, code, stream):
    assert refusal(client.post(RESPONSES, json={"input": "Hi", "stream": stream} | fields)) == (400, code)


def test_a_failure_within_a_stream_is_its_last_event(served, background):
    brake = Brake(served, 100)
    with serving(brake) as client:
        other = type(client)(client.url)  # which stays open while the server stops
        streamed = background(post, other, QUESTION, max_output_tokens=200, stream=True)
        until(lambda: brake.held)
    last = events(streamed.result())[-1]
    other.close()
    assert TypeAdapter(ResponseStreamEvent).validate_python(last).code == last["error"]["code"] == "shutting_down"


def test_every_option_of_the_official_client_is_known():
    assert set(ResponseCreateParamsStreaming.__annotations__) <= set(ResponseRequest.model_fields)
