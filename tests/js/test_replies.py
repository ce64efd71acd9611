"""Schemas, token events, tools and reasoning in JavaScript, on the device and through the fallback."""

import json
import subprocess

import pytest

from inlaid import InlaidError, Model
from server.harness import serving
from server.scripts import TOOLS, TWO_CALLS
from support.conversations import png, refusal, user
from support.paths import ROOT
from support.scripted import say, scripted_model

PLACES = ["device", "server", "split"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return scripted_model(tmp_path_factory.mktemp("scripted") / "model")


@pytest.fixture(scope="module")
def direct(folder):
    return Model.from_pretrained(folder)


@pytest.fixture(scope="module")
def model(javascript, folder, direct):
    with serving(direct, allowed_origins=[javascript.site.url]) as client:
        yield javascript.model(folder, fallback={"url": client.url})


@pytest.fixture(scope="module")
def with_zod(javascript, model):
    """Calls a function of the model, zod's `z` and some arguments."""
    line = [ROOT / "node_modules/.bin/esbuild", "--bundle", "--minify", "--global-name=zod"]
    bundle = subprocess.run(line, input='export { z } from "zod"', cwd=ROOT, capture_output=True, text=True, check=True)
    javascript.run("(source) => { globalThis.z = new Function(source + '; return zod.z')(); }", bundle.stdout)
    return lambda source, *given: javascript.run(f"(model, ...given) => ({source})(model, z, ...given)", model, *given)


def nameless(calls):
    return [{key: value for key, value in call.items() if key != "id"} for call in calls]


@pytest.mark.parametrize("place", PLACES)
def test_events_and_the_reply_are_pythons(javascript, model, direct, place):
    source = """async (model, messages, options) => {
        const [stream, events] = [model.stream(messages, options), []];
        for await (const event of stream.events()) events.push(event);
        return [events, await stream.reply];
    }"""
    messages = [user(png(), TWO_CALLS)]
    events, reply = javascript.run(source, model, messages, {"tools": TOOLS, "topLogprobs": 2, "runOn": place})
    stream = direct.stream(messages, tools=TOOLS, top_logprobs=2)
    assert [(e["id"], e["text"], e["reasoning"], nameless(e["toolCalls"])) for e in events] == [
        (e.id, e.text, e.reasoning, nameless(e.tool_calls)) for e in stream.events()
    ]
    expected = stream.reply
    assert (reply["text"], reply["reasoning"], reply["finishReason"]) == ("Let me look.", "Two cities.", "tool_calls")
    assert nameless(reply["toolCalls"]) == nameless(expected.tool_calls) and all(c["id"] for c in reply["toolCalls"])
    assert reply["logprobs"] == [event["logprob"] for event in events]
    for ours, theirs in zip(reply["logprobs"], expected.logprobs, strict=True):
        assert ours["top"][0] == ours | {"top": []} and len(ours["top"]) == 2
        assert ours | {"top": 0} == theirs._asdict() | {"top": 0, "logprob": pytest.approx(theirs.logprob, abs=1e-4)}


def test_a_reply_has_the_same_fields_in_every_place(javascript, model):
    source = (
        "(model, messages, runOn) => model.generate(messages, { runOn, choices: ['yes', 'no'], logitBias: { 9: -1 } })"
    )
    replies = [javascript.run(source, model, [user(say("no"))], place) for place in PLACES]
    own = dict.fromkeys(["ranOn", "device", "timings", "cachedTokens"])
    assert replies[0]["text"] == "no" and all(reply | own == replies[0] | own for reply in replies)


@pytest.mark.parametrize("place", PLACES[:2])
def test_a_zod_schema_holds_the_reply_and_parses_it(with_zod, place):
    source = """async (model, z, messages, runOn) => {
        const city = z.enum(["Oslo", "Rome"]).transform((name) => name.toUpperCase());
        const options = { responseFormat: z.object({ city, days: z.number().default(3) }), runOn };
        const [batched] = await model.batch([messages], options);
        const replies = [await model.generate(messages, options), await model.stream(messages, options).reply, batched];
        const cut = await model.generate(messages, { ...options, maxNewTokens: 2 });
        return [...replies, cut].map((reply) => [reply.finishReason, reply.parsed]);
    }"""
    whole = ["stop", {"city": "ROME", "days": 3}]
    assert with_zod(source, [user(say(json.dumps({"city": "Rome"})))], place) == [whole] * 3 + [["length", None]]


def test_what_a_json_schema_cannot_say_is_an_error(with_zod):
    messages = [user(say("true"))]
    with pytest.raises(InlaidError, match="must be false") as raised:
        with_zod(
            "(m, z, c) => m.generate(c, { responseFormat: z.boolean().refine((b) => !b, 'must be false') })", messages
        )
    assert (raised.value.code, raised.value.details) == ("invalid_reply", {"text": "true"})
    refusal("unsupported_schema", with_zod, "(m, z, c) => m.generate(c, { responseFormat: z.date() })", messages)
    refusal("invalid_option", with_zod, "(m, z, c) => m.generate(c, { responseFormat: { '~standard': {} } })", messages)
