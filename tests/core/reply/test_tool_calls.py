"""Tool calls and reasoning, in each family's own syntax."""

import json
import random

import numpy as np
import pytest
from tokenizers import Tokenizer

from inlaid import Model
from inlaid.core.reply.output_format import OutputFormat
from inlaid.core.reply.parser import Parser
from inlaid.core.text.template import Template
from support import families
from support.completions import Writer
from support.conversations import refusal, user
from support.paths import EXTRA_MODELS
from support.random_schemas import is_valid, random_schema
from support.scripted import say, scripted_model, token_bytes


def tool(name, strict=None, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "parameters": parameters, "strict": strict}}


STRING = {"type": "string"}
TOOLS = [tool("crop", label=STRING, box={"type": "array"}, exact={"type": "boolean"}, more={}), tool("look")]
CROP = {"box": [1, 2.5, "a b"], "exact": True, "label": "12", "more": {"k": False}}
CALLS = [("crop", CROP), ("look", {})]

# For each family: its stand-in, its markers, a reply that reasons and makes CALLS, and its published template.
SYNTAXES = {
    "qwen3": (
        ["<think>", "</think>", "<tool_call>", "</tool_call>"],
        "<think>\nHm.\n</think>\n\nOne moment.\n"
        f'<tool_call>\n{{"name": "crop", "arguments": {json.dumps(CROP)}}}\n</tool_call>\n'
        '<tool_call>\n{"name": "look", "arguments": {}}\n</tool_call>',
        "qwen3-vl/chat_template.json",
    ),
    "qwen3.5": (
        ["<think>", "</think>", "<tool_call>", "</tool_call>"],
        "<think>\nHm.\n</think>\n\nOne moment.\n\n<tool_call>\n<function=crop>\n"
        '<parameter=box>\n[1, 2.5, "a b"]\n</parameter>\n<parameter=exact>\nTrue\n</parameter>\n'
        '<parameter=label>\n12\n</parameter>\n<parameter=more>\n{"k": false}\n</parameter>\n'
        "</function>\n</tool_call>\n<tool_call>\n<function=look>\n</function>\n</tool_call>",
        "qwen3.5/chat_template.jinja",
    ),
    "lfm2": (
        ["<think>", "</think>", "<|tool_call_start|>", "<|tool_call_end|>"],
        "<think>Hm.</think><|tool_call_start|>"
        """[crop(box=[1, 2.5, 'a b'], exact=True, label="12", more={"k": false}), look()]"""
        "<|tool_call_end|>One moment.",
        "lfm2-vl/chat_template.lfm2.5.transcribed.jinja",
    ),
    "gemma4": (
        ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>'],
        "<|channel>thought\nHm.\n<channel|>"
        '<|tool_call>call:crop{box:[1,2.5,<|"|>a b<|"|>],exact:true,label:<|"|>12<|"|>,more:{k:false}}<tool_call|>'
        "<|tool_call>call:look{}<tool_call|>One moment.",
        "gemma-4/chat_template.jinja",
    ),
}


def calls_of(reply):
    return [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in reply.tool_calls]


@pytest.fixture(scope="module", params=SYNTAXES)
def writer(request, tmp_path_factory):
    """The family's stand-in, with its markers as special tokens and a template that shows tools."""
    folder = families.build(request.param, tmp_path_factory.mktemp("family") / "model")
    library = Tokenizer.from_file(str(folder / "tokenizer.json"))
    library.add_special_tokens(SYNTAXES[request.param][0])
    library.save(str(folder / "tokenizer.json"))
    listed = {n: {"content": token.content, "special": True} for n, token in library.get_added_tokens_decoder().items()}
    settings = families.read(folder, "tokenizer_config")
    settings["added_tokens_decoder"] = {str(n): token for n, token in listed.items()} | settings["added_tokens_decoder"]
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    template = folder / "chat_template.jinja"
    template.write_text("{{ tools | tojson if tools }}{{ '' if enable_thinking }}" + template.read_text())
    writer = Writer(folder)
    writer.name, writer.bytes = request.param, token_bytes(library)
    writer.say = lambda text, **options: writer.recite(library.encode(text, add_special_tokens=False).ids, **options)
    return writer


def test_a_reply_is_sorted_into_reasoning_text_and_calls(writer):
    reply = writer.say(SYNTAXES[writer.name][1], tools=TOOLS)
    assert (reply.reasoning, reply.text, reply.finish_reason) == ("Hm.", "One moment.", "tool_calls")
    assert calls_of(reply) == CALLS and len({call["id"] for call in reply.tool_calls}) == 2

    streamed = {}
    for delta in (delta for event in writer.events for delta in event.tool_calls):
        if "id" in delta:
            streamed[delta["index"]] = {"id": delta["id"], "type": delta["type"], "function": dict(delta["function"])}
        else:
            streamed[delta["index"]]["function"]["arguments"] += delta["function"]["arguments"]
    assert list(streamed.values()) == reply.tool_calls


def test_how_the_text_is_cut_into_tokens_changes_nothing_and_a_broken_call_is_text(writer):
    family, draw, whole = writer.processor.family, random.Random(0), SYNTAXES[writer.name][1]
    form = OutputFormat(tools=True, syntax=family.call_syntax)

    def parse(pieces):
        parser = Parser(family.reasoning, False, form, {"crop": TOOLS[0]["function"]["parameters"]})
        parts = [*(parser.add(piece) for piece in pieces), parser.add("", final=True)]
        return "".join(p.reasoning for p in parts), "".join(p.text for p in parts), [c for p in parts for c in p.calls]

    for _ in range(150):
        at = draw.randrange(len(whole))
        text = draw.choice([whole, whole[:at], whole[:at] + whole[at + draw.randint(1, 5) :]])
        cuts = sorted(draw.choices(range(len(text) + 1), k=draw.choice([3, 200])))
        reasoning, rest, calls = parse(text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
        assert (reasoning, rest, calls) == parse([text]), text
        for word in ("Hm", "moment", "crop", "look", "a b"):
            assert (word in text) == (word in reasoning + rest + str(calls)), (text, word)


def test_calls_as_the_published_template_writes_them(writer):
    if not (path := EXTRA_MODELS / SYNTAXES[writer.name][2]).exists():
        pytest.skip("the published template is not here")
    source = json.loads(path.read_text())["chat_template"] if path.suffix == ".json" else path.read_text()
    family = writer.processor.family
    arguments = {"box": [0, -1.5, True], "exact": False, "label": "  a\nb: 😀, {c} ", "more": {"k": ["v", {"n": 1}]}}
    made = [{"function": {"name": name, "arguments": own}} for name, own in [("crop", arguments), ("look", {})]]
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "", "tool_calls": made}]
    prompt, (opening, closing) = Template(source).render(messages, {"bos_token": ""}), family.call_syntax.block
    text = prompt[prompt.index(opening) : prompt.rindex(closing) + len(closing)]
    assert calls_of(writer.say(text, tools=TOOLS)) == [("crop", arguments), ("look", {})]

    # The grammar allows that very text, where the template writes values as the model does.
    if writer.name != "lfm2":
        tools = [tool("crop", **{name: {} for name in arguments} | {"label": STRING}), tool("look")]
        assert writer.start(tools=tools, tool_choice="required")._constraint.state.read(text.encode()).accepts


def test_a_required_call_fits_its_schema_whatever_the_logits(writer):
    draw, noise, finished = random.Random(0), np.random.default_rng(0), 0
    for _ in range(15):
        schemas = {}
        for name in ("first", "first_too"):
            inner, _ = random_schema(draw)
            schemas[name] = {
                "$defs": inner.pop("$defs", {}),
                "properties": {"x": inner, "y": STRING},
                "required": ["x"],
            }
        tools = [{"type": "function", "function": {"name": name, "parameters": own}} for name, own in schemas.items()]
        named = draw.choice([None, *schemas])
        choice = {"type": "function", "function": {"name": named}} if named else "required"
        reply = writer.babble(noise, tools=tools, tool_choice=choice, max_new_tokens=400)
        for name, arguments in calls_of(reply):
            assert is_valid(schemas[name], arguments), (schemas[name], arguments)
        if reply.finish_reason != "length":
            assert (reply.finish_reason, reply.text) == ("tool_calls", "") and reply.tool_calls
            assert not named or [name for name, _ in calls_of(reply)] == [named]
            finished += 1
    assert finished >= 10


def test_an_unquoted_string_is_never_read_back_as_a_number_that_does_not_fit(writer):
    tools = [tool("count", n={"anyOf": [{"type": "string", "pattern": "^[3x]$"}, {"type": "integer", "minimum": 5}]})]
    logits = np.zeros(writer.tokenizer.size, np.float32)
    logits[writer.bytes.index(b"3")] = 9
    ((_, arguments),) = calls_of(
        writer.write(lambda _: logits, tools=tools, tool_choice="required", parallel_tool_calls=False)
    )
    assert is_valid(tools[0]["function"]["parameters"], arguments)


def test_reasoning_comes_before_a_constraint_only_where_it_was_asked_for(writer):
    markers = writer.processor.family.reasoning
    text = f"{markers.opening}Is it {{}}?{markers.closing}yes"
    reply = writer.say(text, choices=["yes", "no"], enable_thinking=True)
    assert (reply.reasoning, reply.text) == ("Is it {}?", "yes")
    assert writer.say(text, choices=["yes", "no"], max_new_tokens=9).reasoning is None


@pytest.fixture(scope="module")
def scripted_folder(tmp_path_factory):
    return scripted_model(tmp_path_factory.mktemp("scripted") / "model")


@pytest.fixture(scope="module")
def scripted(scripted_folder):
    return Model.from_pretrained(scripted_folder)


def hermes(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def test_a_round_trip_in_every_runtime(runtime, scripted_folder, scripted, tiny_folder):
    model, messages = (
        runtime.model(scripted_folder),
        [user(say("<think>\nHm.\n</think>\n\n" + hermes("crop", label="é")))],
    )
    reply = model.generate(messages, tools=TOOLS, reasoning_effort="low")
    assert (reply.reasoning, reply.text, calls_of(reply)) == ("Hm.", "", [("crop", {"label": "é"})])
    assert reply.tool_calls == scripted.generate(messages, tools=TOOLS, enable_thinking=True).tool_calls
    messages += [
        {"role": "assistant", "content": None, "tool_calls": reply.tool_calls},
        {"role": "tool", "tool_call_id": reply.tool_calls[0]["id"], "content": say("A cup.")},
    ]
    answer = model.generate(messages, tools=TOOLS)
    assert (answer.text, answer.reasoning, answer.tool_calls, answer.finish_reason) == ("A cup.", None, [], "stop")

    # A model that knows nothing of tools answers in text, unless it must call one.
    model = runtime.model(tiny_folder, dtype="fp32")
    offered, plain = (model.generate([user("Hi")], max_new_tokens=5, **options) for options in ({"tools": TOOLS}, {}))
    assert offered.token_ids == plain.token_ids and "tools" in offered.notes[0]
    tools = [tool("count", number={"type": "integer", "minimum": 1, "maximum": 9})]
    ((name, arguments),) = calls_of(model.generate([user("Hi")], tools=tools, tool_choice="required"))
    assert name == "count" and 1 <= arguments["number"] <= 9


def test_tool_choice_and_its_relatives(scripted):
    def reply(text, **options):
        return scripted.generate([user(say(text))], **{"tools": TOOLS} | options)

    two = hermes("look") + "\n" + hermes("crop", label=7)
    assert calls_of(reply(two)) == [("look", {}), ("crop", {"label": 7})]
    assert calls_of(reply(two, parallel_tool_calls=False)) == [("look", {})]
    strict = [tool("crop", strict=True, label={"enum": ["cup"]}), tool("look")]
    assert calls_of(reply("So:\n" + two, tools=strict)) == [("look", {}), ("crop", {"label": "cup"})]
    assert reply("Just text <", tools=strict).text == "Just text <"
    refused, without = reply(two, tool_choice="none"), reply(two, tools=None)
    assert (refused.text, refused.tool_calls, refused.prompt_tokens) == (two, [], without.prompt_tokens)

    any_object = {"response_format": {"type": "json_object"}}
    assert calls_of(reply(hermes("look"), **any_object)) == [("look", {})]
    assert reply('{"a": " <tool_call>"}', **any_object).parsed == {"a": " <tool_call>"}


def test_awkward_calls(scripted):
    def reply(text, **options):
        return scripted.generate([user(say(text))], tools=TOOLS, **options)

    assert calls_of(reply(hermes("crop", label="</tool_call>"), stop="label")) == [("crop", {"label": "</tool_call>"})]
    assert calls_of(reply('<tool_call>{"arguments": "{\\"a\\": 1}", "name": "look"}')) == [("look", {"a": 1})]
    for broken in (
        "<tool_call>\nnothing\n</tool_call>",
        '<tool_call>{"name": 3}</tool_call>',
        "<tool_call>" + "[" * 99,
    ):
        answer = reply(f"{broken}\n{hermes('look')}\nDone")
        assert (answer.text, calls_of(answer)) == (f"{broken}\nDone", [("look", {})])
    cut = reply(hermes("crop", label="a long one"), max_new_tokens=30)
    assert (cut.finish_reason, cut.tool_calls) == ("length", []) and cut.text.startswith("<tool_call>\n{")


def test_reasoning_that_the_prompt_opened(scripted):
    messages = [user("<think> is only text here", say("<think>\nOne. Two.\n</think>\n\nOne. Two."))]
    reply = scripted.generate(messages, enable_thinking=True, stop=" Two")
    assert (reply.reasoning, reply.text) == ("One. Two.", "One.")
    cut = scripted.generate(messages, enable_thinking=True, max_new_tokens=3, response_format={"type": "json_object"})
    assert (cut.reasoning, cut.text, cut.finish_reason) == ("One", "", "length")
    assert scripted.generate([user("<think>", say("Text <think>"))], reasoning_effort="none").text == "Text <think>"


@pytest.mark.parametrize(
    "options",
    [
        {"tools": [{"name": "flat"}]},
        {"tools": [{"type": "function", "function": {"name": "two words"}}]},
        {"tools": [{"type": "function", "function": {"name": "a", "parameters": "none"}}]},
        {"tools": [TOOLS[0], TOOLS[0]]},
        {"tool_choice": "required"},
        {"tools": TOOLS, "tool_choice": "any"},
        {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "crops"}}},
    ],
)
def test_bad_tools_are_refused(scripted, options):
    refusal("invalid_option", scripted.generate, [user("Hi")], **options)
