"""What the golden values do not show of Florence-2's export: published spellings, refusals and transformers.js."""

import json
import re
import subprocess
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from inlaid import InputError, Model
from inlaid.export import export
from inlaid.export.architectures import read_architecture
from support import vocabularies
from support.consumers import launch
from support.conversations import image, noise, user
from support.families import read
from support.gpus import SOFTWARE_FLAGS
from support.paths import EXTRA_MODELS, ROOT
from support.runtimes import Browser
from support.tiny import build

published = pytest.mark.skipif(not (EXTRA_MODELS / "florence-2").is_dir(), reason="needs Florence-2's published files")

# The picture has the model's own size, so transformers.js has nothing to resize in its own way.
PIXELS = noise(112, 80)
TASKS = ["<OD>", "<CAPTION>"]
APP = """
import { json } from "node:stream/consumers";
import { AutoModelForImageTextToText, AutoProcessor, env, RawImage } from "@huggingface/transformers";
const { folder, pixels, tasks } = await json(process.stdin);
env.allowRemoteModels = false;
const processor = await AutoProcessor.from_pretrained(folder);
const model = await AutoModelForImageTextToText.from_pretrained(folder);
const picture = new RawImage(new Uint8Array(pixels), 112, 80, 3);
const inputs = await processor([picture, picture], tasks, { padding: true });
const output = await model.generate({ ...inputs, max_new_tokens: 6, num_beams: 1 });
const rows = output.tolist().map((row) => row.slice(1).map(Number));
console.log(JSON.stringify({ rows, texts: processor.batch_decode(rows, { skip_special_tokens: false }) }));
"""


@pytest.fixture(scope="module")
def microsofts(tmp_path_factory):
    """As published, the model has rows for 1,024 tokens that only the makers' processor adds."""
    folder = build("florence2-microsoft", tmp_path_factory.mktemp("microsofts") / "checkpoint")
    data = vocabularies.byte_level(["<s>", "<pad>", "</s>", "<unk>", "<mask>"], bos="<s>", eos="</s>")
    config, tensors, size = read(folder, "config"), load_file(folder / "model.safetensors"), 1505 + 1024
    old, config["text_config"]["vocab_size"] = config["text_config"]["vocab_size"], size
    table = np.random.default_rng(0).standard_normal((size, 48), np.float32) / 7
    tensors |= {name: table for name, value in tensors.items() if len(value) == old}
    # The bias favours the markup.
    tensors["language_model.final_logits_bias"] = np.where(np.arange(size) > 1505, 9, 0)[None].astype(np.float32)
    save_file(tensors, folder / "model.safetensors")
    (folder / "tokenizer.json").write_bytes(data)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("form", ["microsoft", "transformers"])
def test_an_app_on_transformers_js_gets_our_replies_from_a_padded_batch(microsofts, tmp_path, form):
    checkpoint = microsofts if form == "microsoft" else build("florence2", tmp_path / "checkpoint")
    steps = {"do_resize": True, "do_rescale": True, "do_normalize": True, "rescale_factor": 1 / 255}
    (checkpoint / "preprocessor_config.json").write_text(json.dumps(read(checkpoint, "preprocessor_config") | steps))
    folder = export(checkpoint, tmp_path / "exported", dtypes=["fp32"], progress=False)
    request = json.dumps({"folder": str(folder), "pixels": PIXELS.ravel().tolist(), "tasks": TASKS})
    theirs = json.loads(
        subprocess.check_output(["node", "--input-type=module", "-e", APP], input=request, text=True, cwd=ROOT)
    )
    replies = Model.from_pretrained(folder).batch([[user(image(PIXELS), task)] for task in TASKS], max_new_tokens=6)
    assert [reply.token_ids for reply in replies] == theirs["rows"]
    assert ["<s>" + reply.text for reply in replies] == theirs["texts"]
    assert form != "microsoft" or all(re.fullmatch(r"(<[^<>]+>){5}", reply.text) for reply in replies)


def test_a_table_that_is_held_under_four_names_is_shared_unless_the_head_differs(microsofts, tmp_path):
    tensors = load_file(microsofts / "model.safetensors")
    untied = build("florence2-microsoft", tmp_path / "untied")
    for name in ("config.json", "tokenizer.json"):
        (untied / name).write_bytes((microsofts / name).read_bytes())
    head = "language_model.lm_head.weight"
    save_file(tensors | {head: -tensors[head]}, untied / "model.safetensors")
    folders = [
        export(each, tmp_path / f"out{n}", dtypes=["q4"], progress=False) for n, each in enumerate((microsofts, untied))
    ]
    # Weights that two graphs share are in data files with the same bytes, which are downloaded once.
    shared = [[path.read_bytes() for path in folder.glob("onnx/*_data")] for folder in folders]
    assert len(shared[0]) == 2 and len(set(shared[0])) == 1 and shared[1] == []
    replies = [
        Model.from_pretrained(folder).generate([user(image(PIXELS), "<OD>")], max_new_tokens=3) for folder in folders
    ]
    assert replies[0].token_ids != replies[1].token_ids


@pytest.mark.parametrize(
    ("section", "setting", "value"),
    [
        ("text_config", "scale_embedding", True),
        ("vision_config", "image_feature_source", ["last_frame"]),
        ("vision_config", "depths", [1, 1]),
        ("vision_config", "num_groups", [3, 4, 2, 8]),
        ("vision_config", "projection_dim", 32),
    ],
)
def test_another_network_is_refused_by_name(microsofts, section, setting, value):
    config = read(microsofts, "config")
    config[section][setting] = value
    with pytest.raises(InputError) as caught:
        read_architecture(config)
    assert caught.value.details == {"setting": f"{section}.{setting}"}


@published
def test_both_published_configs_describe_one_network():
    original, converted = (
        read_architecture(read(EXTRA_MODELS / name, "config")) for name in ("florence-2", "florence-2-hf")
    )
    assert original == replace(converted, text=replace(converted.text, vocabulary=51289))
    assert (original.vision.width, original.text.width, original.text.decoder.layers) == (1024, 768, 6)


@published
def test_the_stand_in_has_microsofts_names(microsofts):
    lines = (EXTRA_MODELS / "florence-2/weights.transcribed.txt").read_text().splitlines()
    names = {re.sub(r"(?<=\.)\d+(?=\.)", "N", name) for name in load_file(microsofts / "model.safetensors")}
    copies = {name for name in names if "embed_tokens" in name or "lm_head" in name}
    assert names - copies == {line for line in lines if not line.startswith("#")}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["fp32", "q4"])
def test_on_webgpu(playwright, tmp_path, dtype):
    folder = export(build("florence2", tmp_path / "checkpoint"), tmp_path / "out", dtypes=[dtype], progress=False)
    messages, options = [user(image(PIXELS), "<OD>")], {"max_new_tokens": 4, "logprobs": True, "top_logprobs": 4}
    browser = launch(playwright, *SOFTWARE_FLAGS)
    with closing(browser), closing(Browser(browser.new_context())) as page:
        reply = page.model(folder, dtype=dtype, device="webgpu").generate(messages, **options)
    right = Model.from_pretrained(folder).generate(messages, **options)
    assert reply.token_ids == right.token_ids
    found = [[one["logprob"] for one in step["top"]] for step in reply.logprobs]
    expected = [[one.logprob for one in step.top] for step in right.logprobs]
    # A CPU rounds the activations of 4-bit products to 8 bits.
    np.testing.assert_allclose(found, expected, atol=1e-3 if dtype == "fp32" else 0.2)
