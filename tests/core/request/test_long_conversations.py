"""Turns that truncation drops cost nothing, and text that cannot fit is refused without reading it all."""

import random
from unittest import mock

import pytest

from inlaid import Processor
from inlaid.native.tokenizer import Tokenizer
from support.conversations import assert_same, assistant, image, noise, png, refusal, turn, user
from support.families import build
from support.site import Site

PICTURE = png()


def chat(pictures):
    return [message for picture in pictures for message in (user(picture, "And this?"), assistant("A cup."))][:-1]


def han(length, seed=0):
    return "".join(map(chr, random.Random(seed).choices(range(0x4E00, 0x9FA5), k=length)))


@pytest.mark.parametrize(
    ("limit", "allowed"),
    [
        ("items", 2),
        ("per_modality", {"image": 2}),
        ("request_pixels", 2 * 90 * 60),
        ("output_bytes", 2 * 5 * 3 * 64 * 64 * 4),
        ("file_bytes", 2 * len(PICTURE) + 100),
        ("prompt_characters", 30),
    ],
)
def test_limits_count_only_the_turns_that_are_kept(runtime, tiny, tiny_folder, limit, allowed):
    processor, messages = runtime.processor(tiny_folder, limits={limit: allowed}), chat(png(seed=n) for n in range(9))
    room = tiny.count(messages[-5:]) - 1  # a third turn all but fits
    inputs = processor(messages, truncation=True, max_length=room)
    assert inputs.dropped == list(range(14))
    assert_same(inputs, tiny(messages[14:]))
    if limit != "prompt_characters":
        assert refusal("limit", processor, messages, truncation=True, max_length=2 * room).details["limit"] == limit


def test_the_pictures_of_dropped_turns_are_not_fetched(tiny):
    with Site({"Access-Control-Allow-Origin": "*"}) as site:
        fetched = []
        for n in range(8):
            site.routes[f"/{n}"] = lambda request, n=n: (fetched.append(n), request.answer(200, PICTURE))
        messages = chat([b"no picture", image(None, uuid="unknown"), *(image(f"{site.url}/{n}") for n in range(8))])
        inputs = tiny(messages, truncation=True, max_length=tiny.count(chat([PICTURE] * 3)))
    assert inputs.dropped == list(range(14)) and sorted(fetched) == [5, 6, 7]


def test_a_uuid_may_name_the_picture_of_a_dropped_turn(tiny):
    named = [image(png(seed=seed), uuid="same") for seed in (1, 2)]
    messages, expected = chat([*named, PICTURE, image(None, uuid="same")]), tiny(chat([png(seed=2)]))
    assert_same(tiny(messages, truncation=True, max_length=expected["input_ids"].shape[1], cache=False), expected)


def test_a_dropped_turn_still_takes_a_uuid_from_its_old_picture(tiny):
    old, new, bare = (image(content, uuid="renamed") for content in (png(seed=1), png(seed=2), None))
    room = tiny([user(old, "And this?")])["input_ids"].shape[1]
    assert tiny(chat([new, PICTURE]), truncation=True, max_length=room).dropped == [0, 1]
    refusal("uuid_miss", tiny, [user(bare)])


@pytest.mark.parametrize("name", ["idefics3", "gemma3", "qwen3", "llava-original"])
def test_the_fewest_turns_are_dropped(python, tmp_path, name):
    processor, draw = python.processor(build(name, tmp_path)), random.Random(name)

    def parts():
        pictures = [noise(draw.randint(20, 150), 60) for _ in range(draw.choice([0, 0, 1, 2]))]
        return [*pictures, "word " * draw.choice([1, 5, 80])]

    for _ in range(12):
        system = [turn("system", "Be brief.")] * draw.randrange(2)
        turns = [message for _ in range(draw.randint(1, 9)) for message in (user(*parts()), assistant("Yes."))][:-1]
        lengths = [processor.count(system + turns[start:]) for start in range(0, len(turns), 2)]
        for room in {draw.choice(lengths), max(draw.choice(lengths) - 1, lengths[-1])}:
            start = 2 * next(n for n, length in enumerate(lengths) if length <= room)
            inputs = processor(system + turns, truncation=True, max_length=room)
            assert inputs.dropped == list(range(len(system), len(system) + start))
            assert_same(inputs, processor(system + turns[start:], max_length=room))


def test_text_that_cannot_fit_is_refused_from_its_start(tiny_folder):
    processor, words = Processor.from_pretrained(tiny_folder), han(1000) * 3999
    with mock.patch.object(Tokenizer, "encode", autospec=True, side_effect=Tokenizer.encode) as encode:
        error = refusal("too_long", processor, [user(words)])
        refusal("too_long", processor.apply, words)
        assert processor([user(words), assistant("?"), user("Hi")], truncation=True).dropped == [0, 1]
    assert sum(len(text) for call in encode.call_args_list for text in call.args[1]) < 50_000
    assert error.details["length"] > error.details["max_length"] == 4096 and "at least" in error.message


def test_a_long_text_that_just_fits_is_not_refused(tiny):
    messages = [user(" picture" * 20_000)]
    length = tiny.count(messages)
    assert tiny(messages, max_length=length)["input_ids"].shape == (1, length)
    assert "at least" in refusal("too_long", tiny, messages, max_length=length // 10).message


def test_an_abort_interrupts_the_tokenizer(javascript, tiny_folder):
    """A short call is answered while the long one is under way, which only a tokenizer that pauses allows."""
    source = """async (processor, unit) => {
        const controller = new AbortController();
        const content = Array.from({ length: 3900 }, (_, n) => unit.slice(n % 97) + unit.slice(0, n % 97)).join("");
        const long = processor.count([{ role: "user", content }], { signal: controller.signal });
        const outcome = long.then(() => "finished", (error) => error.name);
        for (let n = 0; n < 5; n++) await processor.count([{ role: "user", content: `Hi ${n}` }]);
        controller.abort();
        return outcome;
    }"""
    assert javascript.run(source, javascript.processor(tiny_folder), han(1000)) == "AbortError"
