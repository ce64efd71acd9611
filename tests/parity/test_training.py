"""Training on our tensors, and handing them to other runtimes, with the programs in examples/."""

import json
import runpy
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from inlaid import Encoder, Model, Processor
from inlaid.export import export
from support import tiny
from support.conversations import assert_same, assistant, image, noise, refusal, user
from support.family_references import auto
from support.golden import load_model, reference_inputs
from support.paths import EXTRA_MODELS, PHOTOS, ROOT, SMOLVLM

pytestmark = pytest.mark.parity

PICTURES = [noise(150, 90), noise(70, 130)]
GREEDY = {"max_new_tokens": 6, "min_new_tokens": 6, "do_sample": False}


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def hand_off():
    return runpy.run_path(str(ROOT / "examples/hand_off.py"))


def test_a_few_real_steps_lower_the_loss_and_the_result_exports(torch, tmp_path):
    captions = {"coffee.png": "Breakfast, number 17.", "astronaut.png": "Eileen, before the launch."}
    rows = [
        {"messages": [user("Caption?"), assistant(text)], "images": [str(PHOTOS / name)]}
        for name, text in captions.items()
    ]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    line = [
        sys.executable,
        ROOT / "examples/finetune.py",
        SMOLVLM,
        "rows.jsonl",
        "tuned",
        "--steps=3",
        "--max-image-tokens=64",
    ]
    losses = [float(text.split()[1]) for text in subprocess.check_output(line, cwd=tmp_path, text=True).splitlines()]
    print("losses", losses)
    assert len(losses) == 3 and losses[2] < losses[0] / 2

    tuned, messages = (
        tmp_path / "tuned",
        [user(image(np.asarray(Image.open(PHOTOS / "coffee.png").convert("RGB"))), "Caption?")],
    )
    inputs = {
        name: torch.as_tensor(value)
        for name, value in reference_inputs(tuned, messages, do_image_splitting=False).items()
    }
    expected = load_model(tuned).generate(**inputs, **GREEDY)[0, -6:].tolist()
    model = Model.from_pretrained(export(tuned, tmp_path / "onnx", dtypes=["fp32"], progress=False))
    assert model.generate(messages, do_image_splitting=False, **GREEDY).token_ids == expected


@pytest.mark.parametrize("name", [name for name, own in tiny.checkpoints().items() if not (own.like or own.features)])
def test_every_familys_torch_model_takes_the_collators_batch(torch, name, tmp_path):
    folder, own = tiny.build(name, tmp_path), tiny.checkpoints()[name]
    rows = [
        {"messages": [user("Say" + " it" * n), assistant("A cat" + "!" * n)], "images": [picture]}
        for n, picture in enumerate(PICTURES)
    ]
    collate, model = Processor.from_pretrained(folder).collator(**own.options), load_model(folder)
    with torch.no_grad():
        together, *apart = (model(**batch.to("cpu")).loss for batch in map(collate, (rows, rows[:1], rows[1:])))
    assert min(apart) - 1e-3 <= together <= max(apart) + 1e-3


def test_labels_hold_what_the_generation_marks_of_llavas_published_template_give():
    if not (folder := EXTRA_MODELS / "llava-1.5-7b-hf").exists():
        pytest.skip("the published folder is not at hand")
    turns = ("user", "What is it?"), ("assistant", "A cup of 2 coffees.")
    chat = [{"role": role, "content": [{"type": "text", "text": text}]} for role, text in turns]
    ours = Processor.from_pretrained(folder)(chat, return_assistant_tokens_mask=True, add_special_tokens=False)
    theirs = auto("AutoTokenizer", folder).apply_chat_template(
        chat,
        chat_template=auto("AutoProcessor", folder).chat_template,
        return_dict=True,
        return_assistant_tokens_mask=True,
    )
    assert np.array_equal(ours["input_ids"][0], theirs["input_ids"])
    assert np.array_equal(ours["assistant_masks"][0], theirs["assistant_masks"])


def test_torch_tensors_in_and_out(torch, tiny_checkpoint):
    processor, pixels = Processor.from_pretrained(tiny_checkpoint), PICTURES[0]
    expected = processor([user(image(pixels))])
    for given in (torch.from_numpy(pixels), torch.from_numpy(pixels).permute(2, 0, 1)):
        assert_same(processor([user(image(given))]), expected)
        assert_same(processor([user("")], images=[given]), processor([user("")], images=[pixels]))
    assert "uint8, not float32" in refusal("invalid_source", processor, [user(image(torch.rand(3, 9, 9)))]).message

    inputs = processor([user(image(pixels))], return_tensors="pt").to("cpu", dtype=torch.bfloat16)
    assert (inputs["input_ids"].dtype, inputs["pixel_values"].dtype) == (torch.int64, torch.bfloat16)
    assert processor.decode(inputs["input_ids"][0]) == processor.decode(expected["input_ids"][0])
    assert inputs.to("meta")["input_ids"].is_meta
    refusal("invalid_option", expected.to, "cpu")


def test_the_hand_off_to_transformers_gives_its_own_tokens(torch, hand_off, tiny_checkpoint, tiny_folder):
    messages, model = [user(*map(image, PICTURES), "Hi")], load_model(tiny_checkpoint)
    given = hand_off["for_transformers"](Encoder.from_pretrained(tiny_folder, dtype="fp32"), model, messages, PICTURES)
    whole = {name: torch.as_tensor(value) for name, value in reference_inputs(tiny_checkpoint, messages).items()}
    assert model.generate(**given, **GREEDY)[0].tolist() == model.generate(**whole, **GREEDY)[0, -6:].tolist()


@pytest.mark.parametrize("name", ["llava-1.5", "qwen2.5-vl"])
def test_the_hand_off_to_vllm_has_its_shapes(torch, hand_off, name, tmp_path):
    """vLLM 0.36 takes ids with one placeholder a picture, and a (tokens, hidden) tensor for each. For Qwen it takes one
    tensor for all, which it splits by the grids, at four patches a token."""
    folder = tiny.build(name, tmp_path / "checkpoint")
    encoder = Encoder.from_pretrained(export(folder, tmp_path / "onnx", dtypes=["fp32"], progress=False))
    messages = [user(*map(image, PICTURES), "Hi")]
    prompt, inputs = hand_off["for_vllm"](encoder, messages, PICTURES), encoder.processor(messages)
    assert prompt["prompt_token_ids"] == auto("AutoTokenizer", folder)(inputs.prompts[0])["input_ids"]
    images, counts = prompt["multi_modal_data"]["image"], [span.get_num_embeds for span in inputs.placeholders["image"]]
    if isinstance(images, dict):
        images = images["image_embeds"].split((images["image_grid_thw"].prod(-1) // 4).tolist())
    assert [tuple(rows.shape) for rows in images] == [(count, 64) for count in counts]
