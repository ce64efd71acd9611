"""Whatever a message holds reaches the prompt or is an error, and the template sees the messages as they were given."""

import json
import random
from itertools import count

import pytest
from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

from inlaid import InputError
from support.conversations import assert_same, assistant, image, noise, png, refusal, text, user
from support.families import SUBJECTS, build
from support.paths import EXTRA_MODELS

PIXELS = noise(40, 30)
REASONING = ("reasoning_content", "reasoning", "thinking")

# Templates of our own, with the habits of published ones.
TEXT = "{% for p in m.content %}{{ p.text if p.type == 'text' else '<image>' }}{% endfor %}"
EITHER = f"{{% if m.content is string %}}{{{{ m.content }}}}{{% else %}}{TEXT}{{% endif %}}"


def loop(body, condition="true"):
    return f"{{% for m in messages %}}{{% if {condition} %}}[{{{{ m.role }}}}]{body}{{% endif %}}{{% endfor %}}"


def with_calls(arguments, more=""):
    calls = (
        f"{{% for c in m.tool_calls %}}{{{{ '|' if m.content }}}}{{{{ c.function.name }}}}({arguments}){{% endfor %}}"
    )
    return loop(more + EITHER + calls)


OWN = {
    "a system message only at the start": loop(EITHER, "m.role != 'system' or loop.first"),
    "no tool results": loop(EITHER, "m.role != 'tool'"),
    "the last three messages": loop(EITHER, "loop.revindex <= 3"),
    "a first part only": loop("{{ m.content if m.content is string else m.content[0].text }}"),
    "strings only": loop("{{ m.content | trim }}"),
    "lists printed from the fourth message on": loop(
        f"{{% if loop.index < 4 %}}{EITHER}{{% else %}}{{{{ m.content }}}}{{% endif %}}"
    ),
    "a first line only": loop("{{ m.content.split('\\n')[0] }}"),
    "a first call only": loop(EITHER + "{{ m.tool_calls[0].function | tojson if m.tool_calls }}"),
    "mappings": with_calls(
        "{% for k, v in c.function.arguments.items() %}{{ k }}={{ v }}{% endfor %}", "{{ m.thinking }}"
    ),
    "JSON text": with_calls("{{ '' + c.function.arguments }}"),
    "either": with_calls("{% set a = c.function.arguments %}{{ a if a is string else a | tojson }}"),
}
# Published templates whose vocabularies are not to hand, each with a stand-in that has its image tag.
BORROWED = {
    "gemma-4/chat_template.jinja": "gemma4",
    "granite-docling/chat_template.jinja": "idefics3",
    "janus-pro-hf/chat_template.transcribed.jinja": "janus-hf",
    "lfm2-vl/chat_template.lfm2.5.transcribed.jinja": "idefics3",
    "llava-next/chat_template.transcribed.jinja": "llava-next",
    "qwen3.5/chat_template.jinja": "qwen3",
}
BORROWED = {path: name for path, name in BORROWED.items() if (EXTRA_MODELS / path).exists() and name in SUBJECTS}


def folder_for(name, folder):
    if name in SUBJECTS:
        return build(name, folder)
    build(BORROWED.get(name, "idefics3"), folder, processor_config={"use_default_system_prompt": False})
    (folder / "chat_template.jinja").write_text(OWN.get(name) or (EXTRA_MODELS / name).read_text())
    return folder


def random_chat(draw, tools):
    """Messages of any role in any order, though mostly a usual one, and the words in them, which are all different."""
    words, numbers = [], count(1000)

    def word():
        words.append(f"w{next(numbers)}")
        return words[-1]

    def part():
        return image(PIXELS) if draw.random() < 0.2 else text(draw.choice(["{}", " {} ", "{}\n<é>"]).format(word()))

    def call(number):
        arguments = {word(): word()}
        function = {"name": word(), "arguments": draw.choice([arguments, json.dumps(arguments)])}
        return {"id": f"call{number}", "type": "function", "function": function}

    messages, roles = [], ["system"] * (draw.random() < 0.3) + ["user"]
    for _ in range(draw.randrange(3)):
        roles += ["calls", "tool"] * (tools and draw.random() < 0.5) + ["assistant", "user"]
    for role in roles:
        role = draw.choice(["system", "user", "assistant", "tool"]) if draw.random() < 0.12 else role
        message = {"role": role}
        if role == "calls":
            message = {"role": "assistant", "tool_calls": [call(n) for n in range(draw.randint(1, 2))]}
        if role == "tool":
            message["tool_call_id"] = "call0"
        if draw.random() < (0.6 if role == "calls" else 0.05):
            message["content"] = draw.choice(["", []])
        elif draw.random() < 0.5:
            message["content"] = f"{word()}\n{word()}" if draw.random() < 0.2 else word()
        else:
            message["content"] = [part() for _ in range(draw.choice([1, 1, 2, 3]))]
        messages.append(message)
    return messages, words


def as_transformers_renders(source, messages, named):
    try:
        return render_jinja_template([messages], chat_template=source, add_generation_prompt=True, **named)[0][0]
    except (TemplateError, TypeError):
        return None


@pytest.mark.parametrize("name", [*SUBJECTS, *OWN, *BORROWED])
def test_random_chats(python, tmp_path, name):
    folder = folder_for(name, tmp_path)
    processor, draw = python.processor(folder), random.Random(name)
    core = processor._core
    source, tag = core.folder.templates.get("default"), core.family.tags["image"]
    results = compared = 0
    for case in range(60):
        messages, words = random_chat(draw, tools=case % 2)
        pictures = sum(p["type"] == "image" for m in messages if isinstance(m["content"], list) for p in m["content"])
        theirs = source and as_transformers_renders(source, messages, core.tokenizer.named)
        # transformers is the reference where it loses and mangles nothing.
        sound = theirs and all(word in theirs for word in words) and theirs.count(tag) == pictures
        sound = sound and not any(sign in theirs for sign in ("'type'", "[]", '\\"', '{{"', "{'w"))
        try:
            inputs = processor(messages, pixels=False, max_length=10**6)
        except InputError as error:
            assert not sound and error.code in ("template", "placeholder_count", "limit"), (messages, error)
            continue
        results += 1
        decoded = processor.decode([token for token in inputs["input_ids"][0].tolist() if token >= 0])
        assert [word for word in words if word not in decoded] == [], messages
        assert "'type'" not in decoded and len(inputs.placeholders.get("image", ())) == pictures
        # The one form of empty content that a template of parts has no place for is the empty string.
        if sound and not any(message["content"] == "" and "tool_calls" not in message for message in messages):
            compared += 1
            assert inputs.prompts[0].endswith(theirs), messages
    assert results > 2 and (compared > 2 or not source)


def round_trip(arguments='{"city":"Zürich"}', **more):
    call = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    return [
        {"role": "user", "content": "Cold?"},
        {"role": "assistant", "content": None, "tool_calls": [call], **more},
        {"role": "tool", "tool_call_id": "c1", "content": "3 °C"},
    ]


@pytest.fixture(scope="module")
def templated(runtime, tmp_path_factory):
    """A processor that has each template of our own under a number."""
    templates = [{"name": f"t{n}", "template": source} for n, source in enumerate(OWN.values())]
    folder = build("idefics3", tmp_path_factory.mktemp("templated"), tokenizer_config={"chat_template": templates})
    processor = runtime.processor(folder)
    return lambda name, messages: processor(messages, chat_template=f"t{list(OWN).index(name)}").prompts[0]


@pytest.mark.parametrize(
    ("name", "given", "written"),
    [
        ("mappings", '{"city":"Zürich"}', "city=Zürich"),
        ("mappings", "", ""),
        ("JSON text", {"city": "Zürich"}, '{"city": "Zürich"}'),
        ("either", '{"city":"Zürich"}', '{"city":"Zürich"}'),
        ("either", {"city": "Zürich"}, '{"city": "Zürich"}'),
    ],
)
def test_arguments_come_in_the_form_that_the_template_takes(templated, name, given, written):
    assert templated(name, round_trip(given)) == f"[user]Cold?[assistant]weather({written})[tool]3 °C"


def test_arguments_that_are_no_object_are_named(templated):
    assert "messages[1]" in refusal("invalid_message", templated, "mappings", round_trip('{"city')).message


@pytest.mark.parametrize("content", [None, "", []])
def test_no_content_is_no_content_to_the_template(templated, content):
    assert templated("either", round_trip(content=content)).startswith("[user]Cold?[assistant]weather(")


@pytest.mark.skipif("published-qwen3" not in SUBJECTS, reason="needs Qwen3-VL's published template")
def test_no_content_on_qwen3(runtime, tmp_path):
    processor = runtime.processor(build("published-qwen3", tmp_path))
    for content in (None, "", []):
        assert "assistant\n<tool_call>\n" in processor(round_trip(content=content)).prompts[0]


@pytest.mark.parametrize("key", REASONING)
def test_reasoning_comes_under_the_templates_name_for_it(templated, key):
    assert "[assistant]Hmm.weather(" in templated("mappings", round_trip(**{key: "Hmm."}))


def test_a_template_without_tools_gets_them_as_text(templated):
    messages = [*round_trip(content="Let me see."), {"role": "tool", "content": [image(PIXELS)]}, user("So?")]
    assert templated("no tool results", messages) == (
        '[user]Cold?[assistant]Let me see.\n<tool_call>\n{"name": "weather", "arguments": {"city": "Zürich"}}\n'
        "</tool_call>[user]<tool_response>\n3 °C\n</tool_response>\n<tool_response>\n<image>\n</tool_response>\nSo?"
    )


@pytest.mark.parametrize(
    ("name", "messages", "lost"),
    [
        ("a system message only at the start", [user("a"), {"role": "system", "content": "b"}], "'b' in messages[1]"),
        ("a first part only", [user("a"), assistant("b", "c")], "'c' in messages[1]"),
        ("the last three messages", [user("a"), assistant("a"), user("a"), assistant("a")], "'a' in messages[0]"),
        ("a first line only", [user("a\nb")], "messages[0]"),
        (
            "a first call only",
            [{"role": "assistant", "tool_calls": [{"function": {"name": n}} for n in "ab"]}],
            "calls",
        ),
    ],
)
def test_what_is_left_out_is_named(templated, name, messages, lost):
    assert lost in refusal("template", templated, name, messages).message


def test_a_key_may_be_written_or_acted_on_but_not_lost(python, tmp_path):
    template = loop("{{ m.content }}{{ '!' if m.tone == 'loud' }}{{ m.note if loop.last }}")
    (build("idefics3", tmp_path) / "chat_template.jinja").write_text(template)
    processor = python.processor(tmp_path)
    assert processor([user("a") | {"tone": "loud", "note": "b"}]).prompts == ["[user]a!b"]
    assert "messages[0].note" in refusal("template", processor, [user("a") | {"note": "b"}, assistant("c")]).message


def test_what_clients_attach_for_themselves_changes_nothing(tiny):
    hints = {"id": "lc_1", "cache_control": {"type": "ephemeral"}, "prompt_cache_breakpoint": {"mode": "explicit"}}
    picture = png()
    hinted = user(image(picture, mime_type="image/png", **hints), text("Hi") | hints) | hints
    plain, other = tiny([user(picture, "Hi")]), tiny([hinted])
    assert_same(other, plain)
    assert other.hashes == plain.hashes


def test_an_sdks_own_copies_of_a_call_are_left_out(templated):
    messages = round_trip(parsed=None, function_call=None, provider_specific_fields={"refusal": None})
    (call,) = messages[1]["tool_calls"]
    call["index"], call["function"]["parsed_arguments"] = 0, {"city": "Zürich"}
    assert templated("a first call only", messages) == templated("a first call only", round_trip())


def test_a_refusal_is_what_the_assistant_said(tiny):
    plain = tiny([user("Hi"), assistant("No."), user("Why?")])
    for said in ({"content": None, "refusal": "No."}, {"content": [{"type": "refusal", "refusal": "No."}]}):
        assert_same(tiny([user("Hi"), {"role": "assistant", **said}, user("Why?")]), plain)
