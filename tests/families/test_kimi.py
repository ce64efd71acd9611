import numpy as np
import pytest

from inlaid import InlaidError, InputError
from support.conversations import assert_matches, image, noise, refusal, user
from support.families import KIMI_SETTINGS, SUBJECTS
from support.family_references import expected, kimi_chunks, kimi_encoding
from support.random_chats import clip, conversation, picture
from support.strings import awkward

BEGIN, CONTENT, PAD, END = (f"<|media_{name}|>" for name in ("begin", "content", "pad", "end"))
VIDEO = "<|kimi_k25_video_placeholder|>"


@pytest.fixture
def chunks():
    random = np.random.default_rng(5)
    return [picture(random), [noise(150, 90, random), noise(40, 70, random), noise(150, 90, random)], picture(random)]


def wrapped(chunks):
    kinds = ["video_chunk" if isinstance(chunk, list) else "image" for chunk in chunks]
    return {"vision_chunk": [{"type": kind, kind: chunk} for kind, chunk in zip(kinds, chunks, strict=True)]}


@pytest.mark.parametrize("prompts", [[f"a{PAD}b{PAD}{PAD}"], [f"{PAD} and {PAD}", "none", f"one {PAD}"], []])
def test_texts_draw_on_one_queue_of_chunks(processor_of, folder_of, chunks, prompts):
    given = prompts[0] if len(prompts) == 1 else prompts or None
    assert_matches(processor_of("kimi").apply(given, wrapped(chunks)), kimi_chunks(folder_of("kimi"), prompts, chunks))


@pytest.mark.parametrize("prompts", [PAD * 2, PAD * 4, [PAD * 4, "a"], [PAD, PAD], [PAD * 3, PAD]])
def test_counts_are_checked_both_ways(processor_of, chunks, prompts):
    with pytest.raises(InputError) as caught:
        processor_of("kimi").apply(prompts, wrapped(chunks))
    assert caught.value.code == "placeholder_count"


def with_prompts(chunks, stamps, videos=None):
    """Chunks as Moonshot's `split_video_chunks` gives them. vLLM adds each one's `video_idx`."""
    return [
        {"type": "video_chunk", "video_chunk": chunk, "prompt": f"{stamp}{BEGIN}video{CONTENT}{PAD}{END}"}
        | ({"video_idx": videos[n]} if videos else {})
        for n, (chunk, stamp) in enumerate(zip(chunks, stamps, strict=True))
    ]


@pytest.mark.parametrize(
    ("stamps", "videos"),
    [(["00:00.000", "00:02.000", "00:00.000"], None), (["00:00.000", "00:02.000", "00:04.000"], [0, 0, 1])],
)
def test_a_chunks_prompt_takes_the_place_of_its_videos_tag(runtime, folder_of, chunks, stamps, videos):
    photo, frames, _ = chunks
    moving = [frames, frames[:1], frames[::-1]]
    first, second, third = parts = with_prompts(moving, stamps, videos)
    items = {"vision_chunk": [image(photo), *parts]}
    written = [f"{PAD} then {first['prompt']}{second['prompt']}", f"{third['prompt']}?"]
    right, processor = kimi_chunks(folder_of("kimi"), written, [photo, *moving]), runtime.processor(folder_of("kimi"))
    assert_matches(processor.apply([f"{PAD} then {VIDEO}", f"{VIDEO}?"], items), right)
    assert_matches(processor.apply(written, items), right)


def test_a_chunk_without_a_prompt_cannot_stand_for_a_video(processor_of, chunks):
    refusal("placeholder_count", processor_of("kimi").apply, VIDEO, wrapped(chunks[1:2]))


def test_text_alone_equals_tiktoken(runtime, folder_of):
    texts = [text for text in awkward(300, seed=4) if text] + ["<|im_user|>東京Tower's 12345<think>"]
    inputs, encoding = runtime.processor(folder_of("kimi")).apply(texts), kimi_encoding(folder_of("kimi"))
    assert list(inputs) == ["input_ids", "attention_mask"]
    for text, ids, mask in zip(texts, inputs["input_ids"], inputs["attention_mask"], strict=True):
        assert ids[mask == 1].tolist() == encoding.encode(text, allowed_special="all"), text


@pytest.mark.parametrize("name", [name for name, subject in SUBJECTS.items() if subject.family == "kimi"])
def test_chat_with_pictures_and_video(name, processor_of, folder_of):
    random = np.random.default_rng(1)
    batch = [conversation(SUBJECTS[name], random, video=True) for _ in range(4)]
    assert_matches(processor_of(name).batch(batch), expected(name, folder_of(name), batch))


@pytest.mark.parametrize(
    ("size", "frames", "grid", "tokens"),
    [
        ((640, 480), 0, (36, 46), 414),
        ((4032, 3024), 0, (112, 148), 4144),
        ((3000, 3000), 0, (130, 130), 4225),
        ((1, 1), 0, (2, 2), 1),
        ((10000, 10), 0, (2, 512), 256),
        ((1920, 1080), 4, (48, 86), 1032),
    ],
)
def test_the_published_sizes(changed, size, frames, grid, tokens):
    processor, _ = changed("kimi", preprocessor_config={"media_proc_cfg": KIMI_SETTINGS})
    pixels = np.zeros((*size[::-1], 1), np.uint8)
    inputs = processor.apply(PAD, wrapped([[pixels] * frames if frames else pixels]), pixels=False)
    assert inputs["grid_thws"].tolist() == [[frames or 1, *grid]]
    assert inputs["attention_mask"].shape == (1, tokens)


def test_the_dummy_is_not_a_square(changed):
    """No size up to 16000×4200 takes more than 7291×503 does."""
    processor, _ = changed("kimi", preprocessor_config={"media_proc_cfg": KIMI_SETTINGS})
    worst = processor.apply(PAD, wrapped([np.zeros((503, 7291, 1), np.uint8)]), pixels=False)["input_ids"].size
    assert processor.dummy_inputs({"vision_chunk": 1}, pixels=False)["input_ids"].size == worst == 4464


@pytest.mark.parametrize(
    ("mode", "stamp"), [("hh:mm:ss.fff", "01:01:02.299"), ("mm:ss.fff", "01:02.299"), ("mm:ss", "01:02")]
)
def test_timestamps(processor_of, mode, stamp):
    video = clip(np.random.default_rng(0), 1) | {"fps": None, "times": [25 * 3600 + 62.2995]}
    processor = processor_of("kimi")
    assert f">{stamp}<|media_begin|>video" in processor.decode(
        processor([user(video)], timestamp_mode=mode)["input_ids"][0]
    )


def test_the_limits_that_are_usually_null(processor_of):
    processor, frame = processor_of("kimi"), np.zeros((140, 140, 3), np.uint8)
    video = [user({"type": "video", "video": [frame] * 6, "fps": 2})]
    assert processor(video)["grid_thws"].tolist() == [[4, 6, 6], [2, 6, 6]]
    assert processor(video, in_patch_limit_video=16)["grid_thws"].tolist() == [[4, 2, 2], [2, 4, 4]]
    assert processor(video, max_num_frames_each_video=3)["grid_thws"].tolist() == [[3, 6, 6]]
    assert processor([user(image(frame))], fixed_output_tokens=7).placeholders["image"][0].length == 7


def test_transformers_own_format_is_refused(changed):
    with pytest.raises(InlaidError, match="media_proc_cfg"):
        changed("kimi", preprocessor_config={"media_proc_cfg": None, "patch_size": 14})


TOOLS_TEMPLATE = "{{ tools_ts_str or tools | tojson(separators=(',', ':')) }}{{ messages[0].content }}"
PLACE = {"type": "object", "description": "A town.", "properties": {"name": {"type": "string"}}, "required": ["name"]}
FORECAST = {
    "type": "object",
    "properties": {
        "where": {"$ref": "#/$defs/Place"},
        "unit": {"type": "string", "enum": ["C", "F"], "default": "C"},
        "days": {"type": "integer", "minimum": 1, "maximum": 7, "description": "How many.\n\nToday counts."},
        "hours": {"type": "array", "items": {"type": "number", "minimum": 0}, "maxItems": 3},
        "alerts": {"anyOf": [{"type": "boolean"}, {"type": "null"}], "default": True},
        "tags": {"type": "object", "additionalProperties": {"type": ["string", "integer"]}},
    },
    "required": ["where", "days"],
    "additionalProperties": False,
    "$defs": {"Place": PLACE},
}
DECLARED = """\
# Tools

## functions
namespace functions {
// A town.
interface Place {
  name: string
}
// Ends at <|im_end|>.
type forecast = (_: {
  // How many.

  // Today counts.
  // maximum: 7, minimum: 1
  days: number,
  where: Place,
  // Default: True
  alerts?: boolean | null,
  // maxItems: 3
  hours?: Array<
    // minimum: 0
    number
  >,
  tags?: {
    [k: string]: string | number
  },
  // Default: "C"
  unit?: "C" | "F",
  [k: string]: never
}) => any;
interface parameters {
  children?: Array<parameters>
}
type tree = (_: parameters) => any;
type now = (_: {}) => any;
}
"""


def function(name, parameters=None, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def test_tools_are_declared_as_moonshot_declares_them(runtime, changed):
    _, folder = changed("kimi")
    (folder / "chat_template.jinja").write_text(TOOLS_TEMPLATE)
    processor, messages = runtime.processor(folder), [{"role": "user", "content": "Hi"}]
    tree = {"properties": {"children": {"type": "array", "items": {"$ref": "#"}}}}
    tools = [function("forecast", FORECAST, description="Ends at <|im_end|>."), function("tree", tree), function("now")]
    ids = processor(messages, tools=tools)["input_ids"][0].tolist()
    assert ids == kimi_encoding(folder).encode(DECLARED + "Hi", disallowed_special=())

    # The dialect has no oneOf, so the tools are written as JSON, with sorted keys.
    tools = [function("pick", {"properties": {"a": {"oneOf": []}}})]
    written = '[{"function":{"name":"pick","parameters":{"properties":{"a":{"oneOf":[]}}}},"type":"function"}]Hi'
    assert processor(messages, tools=tools)["input_ids"][0].tolist() == kimi_encoding(folder).encode(written)
    refusal("invalid_option", processor, messages, tools=[function("now"), {"type": "web_search"}])
