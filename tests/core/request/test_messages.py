"""Messages in each of the forms that people write, and what is refused."""

import base64
import json
import random

import pytest

from inlaid import InputError
from support.conversations import assert_same, assistant, image, png, refusal, text, user, variant

PICTURE = png()
BASE64 = base64.b64encode(PICTURE).decode()
URL = f"data:image/png;base64,{BASE64}"


@pytest.mark.parametrize(
    "message",
    [
        user({"type": "image", "url": URL}, "Hi"),
        user({"type": "image", "base64": BASE64}, "Hi"),
        user({"type": "image", "base64": URL}, "Hi"),
        user({"type": "image", "base64": base64.encodebytes(PICTURE).decode().replace("\n", "\r\n")}, "Hi"),
        user({"type": "image", "base64": base64.urlsafe_b64encode(PICTURE).decode().rstrip("=")}, "Hi"),
        user({"type": "image", "image": None, "url": URL.replace("+", "%2B")}, "Hi"),
        user({"type": "image_url", "image_url": {"url": URL, "detail": "high"}}, "Hi"),
        user({"type": "image_url", "image_url": URL}, "Hi"),
        user({"type": "input_image", "image_url": URL, "detail": "auto"}, {"type": "input_text", "text": "Hi"}),
        {"role": "user", "content": "Hi", "images": [PICTURE]},
        {"role": "user", "content": [{"type": "image"}, "Hi"], "images": [URL], "name": "someone", "refusal": None},
    ],
)
def test_every_form_gives_the_same_tensors_and_hash(tiny, message):
    plain, other = tiny([user(PICTURE, "Hi")]), tiny([message])
    assert_same(other, plain)
    assert other.hashes == plain.hashes


def test_the_images_option(tiny):
    plain = tiny([user(PICTURE, "Hi")])
    assert_same(tiny([{"role": "user", "content": "Hi"}], images=PICTURE), plain)
    marked = tiny([user("A ", PICTURE, " B")])
    assert_same(tiny([{"role": "user", "content": "A <image> B", "images": [PICTURE]}]), marked)


@pytest.mark.parametrize(
    ("messages", "code", "words"),
    [
        ([], "invalid_message", "at least one message"),
        ("Hi", "invalid_message", "must be a list"),
        ([{"role": "usr", "content": "Hi"}], "invalid_message", "messages[0]: 'usr'; did you mean 'user'?"),
        ([{"role": "user"}], "invalid_message", "messages[0] has no content"),
        ([{"role": "user", "content": "Hi", "image": URL}], "invalid_message", "messages[0] has 'image'"),
        ([user("Hi", {"type": "audio", "audio": "x"})], "invalid_message", "messages[0].content[1] has the type"),
        ([user({"type": "image"})], "invalid_message", "messages[0].content[0] has no image"),
        ([user({"type": "image", "imgae": URL})], "invalid_message", "did you mean 'image'?"),
        ([user({"type": "image", "url": URL, "base64": BASE64})], "invalid_message", "give one"),
        ([user({"type": "text", "text": "Hi", "image": URL})], "invalid_message", "messages[0].content[0]: 'image'"),
        ([user({"type": "text", "text": 5})], "invalid_option", "messages[0].content[0].text must be a string"),
        ([user({"type": "image", "base64": "no!"})], "invalid_source", "not valid base64"),
        ([user(image(5))], "invalid_source", "messages[0].content[0]"),
        (
            [{"role": "user", "content": "<image><image>", "images": [URL]}],
            "placeholder_count",
            "1 image(s), and there are 2",
        ),
        ([{"role": "assistant", "tool_calls": [{"id": "1"}]}], "invalid_option", "name in messages[0].tool_calls[0]"),
    ],
)
def test_what_is_not_understood_is_named_alike_everywhere(tiny, python, tiny_folder, messages, code, words):
    error = refusal(code, tiny, messages)
    assert words in error.message
    assert error.message == refusal(code, python.processor(tiny_folder), messages).message


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ({"truncaton": True}, "unknown_option", "did you mean 'truncation'?"),
        ({"tools": [{"name": "x"}]}, "unknown_option", "'tools'"),
        ({"max_length": 0}, "invalid_option", "max_length must be a whole number of at least 1, not 0"),
        ({"max_length": float("nan")}, "invalid_option", "max_length"),
        ({"do_image_splitting": "no"}, "invalid_option", "must be true or false"),
        ({"resample": 0}, "invalid_option", "1 or 2 or 3"),
        ({"do_resize": False}, "invalid_option", "supports only true"),
        ({"size": {}}, "invalid_option", "size"),
        ({"chat_template": "other"}, "invalid_option", "no chat template 'other'"),
    ],
)
def test_bad_options(tiny, options, code, words):
    assert words in refusal(code, tiny, [user(PICTURE)], **options).message


def with_template(runtime, folder, tmp_path, template):
    copy = variant(folder, tmp_path / "model")
    (copy / "chat_template.jinja").write_text(template)
    return runtime.processor(copy)


def test_tools_and_template_arguments_reach_the_template(runtime, tiny_checkpoint, tmp_path):
    template = (
        "{{ bos_token }}{{ tools | tojson }}{{ houseStyle }}{{ mood }}{% for m in messages %}{{ m.content }}"
        "{% for call in m.tool_calls %}{{ call.function | tojson(ensure_ascii=True) }}{{ call }}{% endfor %}"
        "{% if loop.index == 2 %}{% break %}{% endif %}{% endfor %}"
    )
    processor = with_template(runtime, tiny_checkpoint, tmp_path, template)
    tools, call = [{"z": "<image> é", "$ref": 1}], {"function": {"name": "<|im_start|>é"}}
    messages = [user("a", "b"), {"role": "assistant", "content": None, "tool_calls": [call]}]
    inputs = processor(messages, tools=tools, houseStyle="H", chat_template_kwargs={"mood": "M"})
    expected = f"<|im_start|>{json.dumps(tools, ensure_ascii=False)}HMab{json.dumps(call['function'])}{call}"
    assert inputs.prompts == [expected] == [processor.decode(inputs["input_ids"][0].tolist())]
    assert processor.decode(inputs["input_ids"][0].tolist(), skip_special_tokens=True) == expected[12:]


def test_nothing_that_a_template_would_drop_goes_silently(runtime, tiny_checkpoint, tmp_path):
    template = (
        "{% for m in messages if m.role != 'system' %}{% for p in m.content %}"
        "{{ '<image>' if p.type == 'image' and m.role == 'user' else p.text }}{% endfor %}{% endfor %}"
    )
    processor = with_template(runtime, tiny_checkpoint, tmp_path, template)
    assert processor([{"role": "user", "content": "a string"}]).prompts == ["a string"]
    assert "template" in refusal("placeholder_count", processor, [user("Hi"), assistant(PICTURE)]).message
    assert "'system'" in refusal("template", processor, [{"role": "system", "content": "x"}, user("Hi")]).message


def test_a_template_runs_in_a_sandbox(runtime, tiny_checkpoint, tmp_path):
    processor = with_template(runtime, tiny_checkpoint, tmp_path, "{{ messages.__class__.__mro__ }}")
    assert "unsafe" in refusal("template", processor, [user("Hi")]).message


def test_malformed_requests_end_in_a_result_or_an_input_error(tiny):
    draw = random.Random(4)
    atoms = [
        None,
        True,
        0,
        -1,
        7,
        2**70,
        1.5,
        float("inf"),
        "",
        "x",
        "\0",
        "<image>",
        "\ud800",
        "data:",
        URL,
        b"",
        PICTURE,
    ]
    words = [
        "type",
        "text",
        "image",
        "image_url",
        "url",
        "role",
        "content",
        "images",
        "uuid",
        "detail",
        "user",
        "layout",
    ]
    words += ["image_embeds", "video", "path", "base64", "longest_edge", "prompt", "base64_image", "name", "left"]
    names = ["max_length", "max_image_tokens", "size", "images", "truncation", "image_mean", "padding_side", "resample"]
    names += ["images_kwargs", "chat_template", "chat_template_kwargs", "continue_final_message", "max_image_size"]

    def junk(depth=0):
        match draw.randrange(4 if depth < 3 else 2):
            case 0:
                return draw.choice(atoms)
            case 1:
                return draw.choice(words)
            case 2:
                return [junk(depth + 1) for _ in range(draw.randrange(3))]
        return {draw.choice(words): junk(depth + 1) for _ in range(draw.randrange(3))}

    def spoil(value):
        if draw.random() < 0.06:
            return junk()
        if isinstance(value, dict):
            return {key: spoil(member) for key, member in value.items()} | (
                {draw.choice(words): junk()} if draw.random() < 0.05 else {}
            )
        return [spoil(member) for member in value] if isinstance(value, list) else value

    good = [
        user(PICTURE, {"type": "image_url", "image_url": {"url": URL}}),
        {"role": "assistant", "content": [text("a")]},
    ]
    codes = set()
    for case in range(600):
        options = {draw.choice(names): junk()} if case % 3 == 0 else {}
        try:
            if case % 5 == 0:
                tiny.apply(spoil("<image>"), spoil({"image": [PICTURE]}), uuids=spoil({"image": [None]}), **options)
            else:
                tiny(spoil(good), **options)
            codes.add("result")
        except InputError as error:
            codes.add(error.code)
    assert {"result", "invalid_message", "invalid_option", "invalid_source"} <= codes
