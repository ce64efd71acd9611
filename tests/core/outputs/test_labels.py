"""Labels cover the assistant's replies and their end tokens, and nothing else."""

import pickle
from itertools import groupby

import numpy as np
import pytest
from PIL import Image

from inlaid import Processor
from support.checkpoints import SMOLVLM_TEMPLATE
from support.conversations import assistant, png, refusal, user, variant
from support.families import SUBJECTS, build
from support.family_references import auto

CHAT = [user(png(), "What is this?"), assistant("A cat."), user("How many?"), assistant("42 of them")]
TAUGHT = [" A cat.<end_of_utterance>", " 42 of them<end_of_utterance>"]
MARKED = (
    "<|im_start|>{% for turn in messages %}{{ turn.role }}:{% if turn.role == 'assistant' %}"
    "{% generation %} {{ turn.content }}INSIDE{% endgeneration %}OUTSIDE"
    "{% else %} {{ turn.content }}<end_of_utterance>{% endif %}{{ '\\n' }}{% endfor %}"
    "{{ 'assistant:' if add_generation_prompt }}"
)
# As reasoning models do, it opens a reply with a block that it leaves out of earlier turns.
REWRITING = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}{{ '\\n' }}"
    "{{ '<think></think>' if turn.role == 'assistant' and loop.last }}"
    "{{ turn.content }}<|im_end|>{{ '\\n' }}{% endfor %}"
    "{{ '<|im_start|>assistant\\n<think></think>' if add_generation_prompt }}"
)
TEXT_CHAT = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, "abcd", strict=True)]


def taught(processor, labels):
    runs = groupby(labels.tolist(), lambda label: label != -100)
    return [processor.decode(list(run)) for is_taught, run in runs if is_taught]


def with_template(tiny_checkpoint, tmp_path, source):
    folder = variant(tiny_checkpoint, tmp_path / "model")
    (folder / "chat_template.jinja").write_text(source)
    return folder


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_padded_batch(tiny, side):
    inputs = tiny.batch(
        [CHAT, CHAT[:2]], labels=True, return_assistant_tokens_mask=True, padding_side=side, pad_to_multiple_of=16
    )
    assert [taught(tiny, row) for row in inputs["labels"]] == [TAUGHT, TAUGHT[:1]]
    assert inputs["input_ids"].shape[1] % 16 == 0
    assert np.array_equal(np.where(inputs["assistant_masks"], inputs["input_ids"], -100), inputs["labels"])
    plain = tiny(CHAT, add_generation_prompt=False)["input_ids"][0]
    assert np.array_equal(inputs["input_ids"][0][inputs["attention_mask"][0] == 1], plain)


def test_labels_follow_truncation_and_skip_a_picture_in_a_reply(tiny):
    inputs = tiny(CHAT, labels=True, truncation=True, max_length=60)
    assert (inputs.dropped, taught(tiny, inputs["labels"][0])) == ([0, 1], TAUGHT[1:])
    shown = [user("Draw"), {"role": "assistant", "content": ["Here", {"type": "image", "image": png()}, "it is"]}]
    assert taught(tiny, tiny(shown, labels=True)["labels"][0]) == [" Here", "it is<end_of_utterance>"]


def test_padding_options_and_a_chat_with_no_reply(tiny):
    assert tiny(CHAT, padding="max_length", max_length=300)["input_ids"].shape == (1, 300)
    refusal("invalid_option", tiny, CHAT, padding="max_length")
    refusal("invalid_option", tiny.batch, [CHAT, CHAT[:1]], padding=False)
    assert "conversation 1" in refusal("invalid_message", tiny.batch, [CHAT, CHAT[:1]], labels=True).message


@pytest.mark.parametrize("inside", [True, False], ids=["end token inside", "end token outside"])
def test_generation_marks_give_the_spans_of_transformers_and_the_end_token(tiny_checkpoint, tmp_path, inside):
    end = "<end_of_utterance>"
    source = MARKED.replace("INSIDE", end * inside).replace("OUTSIDE", end * (not inside))
    processor = Processor.from_pretrained(folder := with_template(tiny_checkpoint, tmp_path, source))
    inputs = processor(TEXT_CHAT, labels=True, return_assistant_tokens_mask=True)
    assert taught(processor, inputs["labels"][0]) == [f" b{end}", f" d{end}"]
    theirs = auto("AutoTokenizer", folder).apply_chat_template(
        TEXT_CHAT, chat_template=source, return_dict=True, return_assistant_tokens_mask=True
    )
    ends = (inputs["labels"][0] == theirs["input_ids"][-2]) & (not inside)
    assert (inputs["assistant_masks"][0] - ends).tolist() == theirs["assistant_masks"]

    unmarked = source.replace("{% generation %}", "").replace("{% endgeneration %}", "")
    other = Processor.from_pretrained(with_template(tiny_checkpoint, tmp_path / "unmarked", unmarked))
    assert np.array_equal(other(TEXT_CHAT, labels=True)["labels"], inputs["labels"])


@pytest.mark.parametrize(
    ("source", "expected"),
    [(REWRITING, ["b<|im_end|>", "d<|im_end|>"]), (SMOLVLM_TEMPLATE.replace("<end_of_utterance>", ""), [" b", " d"])],
    ids=["rewrites earlier turns", "has no end token"],
)
def test_awkward_templates(tiny_checkpoint, tmp_path, source, expected):
    processor = Processor.from_pretrained(with_template(tiny_checkpoint, tmp_path, source))
    assert taught(processor, processor(TEXT_CHAT, labels=True)["labels"][0]) == expected


@pytest.mark.parametrize("name", SUBJECTS)
def test_every_family_teaches_its_replies_alone(name, tmp_path):
    processor, options = Processor.from_pretrained(build(name, tmp_path)), SUBJECTS[name].options
    chat = CHAT[:2] if processor._core.family.reply_apart else CHAT
    inputs = processor(chat, labels=True, **options)
    labels = inputs["labels"][0]
    runs = [list(run) for is_taught, run in groupby(labels.tolist(), lambda label: label != -100) if is_taught]
    said = [processor.decode(run, skip_special_tokens=True).strip() for run in runs]
    assert said == ["A cat.", "42 of them"][: len(chat) // 2]
    if inputs.decoder_input_ids is None:
        # What follows the last label is only the space between turns, so an end token is never left out.
        rest = inputs["input_ids"][0][np.flatnonzero(labels != -100)[-1] + 1 :]
        assert processor.decode(rest).strip() in ("", "###")


def test_the_collator_takes_rows_as_data_sets_give_them(tiny_checkpoint, tmp_path):
    processor, red, blue = Processor.from_pretrained(tiny_checkpoint), png(seed=1), png(seed=2)
    (path := tmp_path / "blue.png").write_bytes(blue)
    collate = pickle.loads(pickle.dumps(processor.collator(return_tensors="np")))

    def part(kind, text=None, index=None):
        return {"type": kind, "text": text, "index": index}

    def row(*parts, **columns):
        answer = {"role": "assistant", "content": [part("text", "Two")]}
        return {"messages": [{"role": "user", "content": [*parts, part("text", "Count")]}, answer], **columns}

    expected = processor.batch([[user(red, blue, "Count"), assistant("Two")]], labels=True)
    for given in (
        row(part("image", index=1), part("image", index=0), images=[Image.open(path), red]),
        row(
            part("image"),
            part("image", ""),
            images=[{"bytes": red, "path": "gone.png"}, {"bytes": None, "path": str(path)}],
        ),
        row(images=[red, blue]),
        {"prompt": "Count", "completion": [{"role": "assistant", "content": "Two"}], "images": [red, blue]},
    ):
        batch = collate([given])
        assert batch.keys() == expected.keys() and all(np.array_equal(batch[name], expected[name]) for name in batch)
    refusal("placeholder_count", collate, [row(part("image"), images=[red, blue])])
    refusal("placeholder_count", collate, [row(part("image", index=2), images=[red])])
    refusal("invalid_message", collate, [{"text": "Count"}])
