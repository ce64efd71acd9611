"""`inlaid/transformers`, beside transformers.js itself."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from inlaid import InputError, Processor
from support import families
from support.conversations import assert_same, noise
from support.paths import PHOTOS, ROOT
from support.runtimes import Browser, Node
from support.site import Site

slow = pytest.mark.slow

HERE = Path(__file__).parent
PHOTO = PHOTOS / "coffee.png"
QUESTION = [{"role": "user", "content": [{"type": "image", "image": PHOTO}, "What is this?"]}]
PICTURES = [noise(*size) for size in ((131, 67), (45, 90))]

# `given` makes the call's arguments from the processor and the pictures.
CALL = """async (library, folder, given, pictures) => {
    const { AutoProcessor, RawImage } = inlaid[library];
    const processor = await AutoProcessor.from_pretrained(folder);
    const images = pictures.map(({ data, dims: [height, width] }) => new RawImage(data, width, height, 3));
    const inputs = await processor(...new Function("p", "a", "b", `return [${given}]`)(processor, ...images));
    return inlaid.describe(inputs);
}"""


@pytest.fixture(scope="module")
def in_node(tmp_path_factory):
    environment = {"INLAID_CACHE": str(tmp_path_factory.mktemp("downloads"))}
    runtime = Node(environment, (HERE / "drop-in-entry.mjs").as_uri())
    runtime.run("() => void Object.assign(inlaid.stock.env, { allowRemoteModels: false, useFSCache: false })")
    yield runtime
    runtime.close()


@pytest.fixture(scope="module")
def in_chromium(offline_browser):
    """A page with an import map, where transformers.js takes its ONNX Runtime from the page's origin."""
    context = offline_browser.new_context()
    runtime, library = Browser(context), ROOT / "node_modules/@huggingface/transformers"
    runtime.site.mounts |= {"/library": library, "/tests": HERE}
    names = {"inlaid": "/dist/browser.js", "inlaid/transformers": "/dist/transformers.js"}
    names["@huggingface/transformers"] = "/library/dist/transformers.js"
    page = f'<!doctype html><script type="importmap">{json.dumps({"imports": names})}</script>'.encode()
    runtime.site.routes["/mapped"] = lambda request: request.answer(200, page, {"Content-Type": "text/html"})
    runtime.page.goto(f"{runtime.site.url}/mapped")
    runtime.page.evaluate(
        """async () => {
            const entry = await import("/tests/drop-in-entry.mjs");
            const { env } = entry.stock;
            Object.assign(env, { allowLocalModels: true, allowRemoteModels: false, useBrowserCache: false });
            env.backends.onnx.wasm.wasmPaths = `${location.origin}/library/node_modules/onnxruntime-web/dist/`;
            globalThis.run = (await import("/driver.mjs")).driver(entry, location.origin);
        }"""
    )
    runtime.locate = lambda path: runtime.site.mount(path).removeprefix(runtime.site.url)
    yield runtime
    runtime.close()
    context.close()


def chat(runtime, folder, dtype, options, count):
    source = "(...given) => inlaid.chat(inlaid.exact, ...given)"
    return runtime.run(source, folder, PHOTO, {"dtype": dtype}, options, count)


def assert_exact(found, expected):
    """Inlaid's own values, with the pixel mask as the graphs take it."""
    mask = "pixel_attention_mask"
    assert_same(found, {name: data.astype(bool) if name == mask else data for name, data in expected.items()})


@pytest.mark.parametrize("where", ["in_node", pytest.param("in_chromium", marks=slow)])
def test_an_app_generates_streams_and_decodes(request, where, public, tokens):
    result = chat(request.getfixturevalue(where), public / "model", "fp32", {}, 6)
    assert_exact(result["tensors"], Processor.from_pretrained(public / "model")(QUESTION))
    assert result["allTheirs"]
    assert result["tokens"] == tokens
    assert result["streamed"] == result["text"] != ""


@slow
@pytest.mark.parametrize("where", ["in_node", "in_chromium"])
def test_an_app_chats_with_the_real_model(request, where, real_model_folder):
    result = chat(request.getfixturevalue(where), real_model_folder, "int8", {"do_image_splitting": False}, 16)
    processor = Processor.from_pretrained(real_model_folder)
    assert_exact(result["tensors"], processor(QUESTION, do_image_splitting=False))
    assert "coffee" in result["text"].lower()
    assert result["streamed"] == result["text"]


QWEN = "<|vision_start|><|image_pad|><|vision_end|>"
# The family, the call as an app writes it, and its number of pictures.
FORMS = [
    ("idefics3", "'<image>One<image>Two', [a, b]", 2),
    ("smolvlm2", "['<image>Hi'], [[a]], { return_row_col_info: true }", 1),
    ("llava", "a, 'USER: <image>Hi'", 1),
    ("llava", "[a, b], ['<image>Hi', '<image>What is this?'], { padding: true }", 2),
    ("llava", "a", 1),
    ("qwen2", f"'{QWEN}Hi', [a]", 1),
    ("qwen2.5", f"'{QWEN}Hi', a", 1),
    ("qwen3", f"'{QWEN}Hi', a", 1),
    ("qwen3", "'Hi'", 0),
    ("gemma3", "'<start_of_image>Hi', a, { add_special_tokens: false }", 1),
    ("paligemma", "a, '<image>caption en', { add_special_tokens: false }", 1),
    ("paligemma", "a, null, { add_special_tokens: false }", 1),
    ("florence2", "a, 'What is this?'", 1),
    ("florence2", "a", 1),
]


def stand_in(name, folder):
    """A family's folder, with the settings spelled out that published conversions have and transformers.js needs."""
    pixels = {"do_resize": True, "do_rescale": True, "do_normalize": True, "rescale_factor": 1 / 255}
    changes = {"preprocessor_config": pixels}
    if "qwen" in name:
        pixels |= {"merge_size": 2, "temporal_patch_size": 2, "patch_size": 16 if name == "qwen3" else 14}
        pixels |= families.HALF | ({"min_pixels": 4096, "max_pixels": 24 * 1024} if name == "qwen3" else {})
    if name == "gemma3":
        changes["tokenizer_config"] = families.STAND_INS[name].files()["tokenizer_config.json"]["extra_special_tokens"]
    if name in ("idefics3", "smolvlm2"):
        pixels |= {"do_image_splitting": True, "do_pad": True}
    if name == "llava":
        pixels["do_center_crop"] = True
        counting = {"vision_feature_select_strategy": "full", "num_additional_image_tokens": 0}
        changes["processor_config"] = counting | {"image_token": "<image>"}
    return families.build(name, folder, **changes)


def assert_interchangeable(ours, theirs):
    """Everything that transformers.js gives is there and equal, but for the values of the pixels."""
    for name, tensor in theirs.items():
        assert (ours[name].dtype, ours[name].shape) == (tensor.dtype, tensor.shape), name
        if name != "pixel_values":
            np.testing.assert_array_equal(ours[name], tensor, name)


@pytest.mark.parametrize(("name", "given", "count"), FORMS, ids=[form[0] for form in FORMS])
def test_each_shared_family_keeps_its_call_form(in_node, tmp_path, name, given, count):
    folder = stand_in(name, tmp_path)
    ours, theirs = (in_node.run(CALL, library, folder, given, PICTURES) for library in ("exact", "stock"))
    assert_interchangeable(ours, theirs)
    assert ("input_ids" in ours) == ("input_ids" in theirs)
    if count:
        expected = Processor.from_pretrained(folder).apply(None, {"image": PICTURES[:count]})
        np.testing.assert_array_equal(ours["pixel_values"], expected["pixel_values"])


@pytest.mark.parametrize("given", ["a, 'What is <loc_1> or <loc_2>?'", "a, '<DocVQA>Who?'", "a"])
def test_florence_with_microsofts_vocabulary(in_node, tmp_path, given):
    tasks = {"task_prompts_with_input": {"<DocVQA>": "Answer: {input}"}}
    folder = stand_in("florence2", tmp_path)
    for stem, changes in {"preprocessor_config": tasks, "tokenizer_config": {"extra_special_tokens": {}}}.items():
        (folder / f"{stem}.json").write_text(json.dumps(families.read(folder, stem) | changes))
    for path in folder.glob("tokenizer*.json"):
        path.write_text(path.read_text(encoding="utf-8").replace("<image>", "<unused>"), encoding="utf-8")
    ours, theirs = (in_node.run(CALL, library, folder, given, PICTURES) for library in ("exact", "stock"))
    assert_interchangeable(ours, theirs)
    np.testing.assert_array_equal(
        ours["pixel_values"], Processor.from_pretrained(folder).apply(None, {"image": PICTURES[0]})["pixel_values"]
    )


def test_a_setting_that_inlaid_refuses_leaves_the_stock_processor(in_node, tmp_path):
    folder = stand_in("llava", tmp_path)
    settings = families.read(folder, "preprocessor_config") | {"do_resize": False}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    assert_same(*(in_node.run(CALL, library, folder, "a, '<image>Hi'", PICTURES) for library in ("exact", "stock")))


@pytest.fixture(scope="module")
def janus(tmp_path_factory):
    turns = "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}\n\n{% endfor %}<|Assistant|>:"
    templates = {"default": turns, "text_to_image": turns + "<begin_of_image>"}
    return families.build(
        "janus-pro",
        tmp_path_factory.mktemp("janus"),
        tokenizer_config={"chat_template": [{"name": name, "template": text} for name, text in templates.items()]},
        processor_config={"image_start_tag": "<begin_of_image>", "image_end_tag": "<end_of_image>"},
        preprocessor_config={"do_normalize": True, "rescale_factor": 1 / 255},
    )


@pytest.mark.parametrize(
    ("given", "count"),
    [
        ("[{ role: '<|User|>', content: '<image_placeholder>\\nHi', images: [a] }]", 1),
        ("[{ role: '<|User|>', content: '<image_placeholder> or <image_placeholder>?' }], { images: [a, b] }", 2),
        ("[{ role: '<|User|>', content: '<image_placeholder>' }], { images: a }", 1),
        ("[{ role: '<|User|>', content: 'Hi' }]", 0),
        ("[{ role: '<|User|>', content: 'A cup' }], { chat_template: 'text_to_image' }", 0),
    ],
)
def test_a_conversation_is_taken_as_vlchatprocessor_takes_it(in_node, janus, given, count):
    ours, theirs = (in_node.run(CALL, library, janus, given, PICTURES) for library in ("exact", "stock"))
    assert sorted(ours) == sorted(theirs)
    assert_interchangeable(ours, theirs)
    if count:
        expected = Processor.from_pretrained(janus).apply(None, {"image": PICTURES[:count]})
        np.testing.assert_array_equal(ours["pixel_values"], expected["pixel_values"])
        assert not np.array_equal(ours["pixel_values"], theirs["pixel_values"])


def test_tags_and_pictures_must_match(in_node, janus):
    given = "[{ role: '<|User|>', content: '<image_placeholder>' }], { images: [a, b] }"
    with pytest.raises(InputError):
        in_node.run(CALL, "exact", janus, given, PICTURES)


def test_settings_assigned_to_the_image_processor_count(in_node, tmp_path):
    folder, given = stand_in("qwen2", tmp_path), f"(p.image_processor.max_pixels = 4 * 784, '{QWEN}'), a"
    ours, theirs = (in_node.run(CALL, library, folder, given, PICTURES) for library in ("exact", "stock"))
    assert_interchangeable(ours, theirs)
    assert len(ours["pixel_values"]) <= 16


def test_a_file_is_decoded_by_inlaid(in_node, public):
    ours = in_node.run(CALL, "exact", public / "model", f"'<image>', new URL('{PHOTO.as_uri()}')", [])
    assert_exact(ours, Processor.from_pretrained(public / "model").apply("<image>", {"image": [PHOTO]}))


def test_all_else_is_transformers_js(in_node, tmp_path):
    others = "() => Object.keys(inlaid.stock).filter((name) => inlaid.stock[name] !== inlaid.exact[name])"
    assert in_node.run(others) == ["AutoProcessor"]
    (tmp_path / "config.json").write_text('{"model_type": "vit"}')
    (tmp_path / "preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessor", "size": 32}')
    assert_same(*(in_node.run(CALL, library, tmp_path, "a", PICTURES) for library in ("exact", "stock")))


LOAD = """async (settings, options) => {
    const { env, AutoProcessor } = inlaid.exact, before = { ...env };
    Object.assign(env, settings);
    try {
        const processor = await AutoProcessor.from_pretrained("owner/model", options);
        return await processor.inlaid.count([{ role: "user", content: "Hi" }]);
    } finally {
        Object.assign(env, before);
    }
}"""


def test_the_model_is_found_where_transformers_js_finds_it(in_node, public, tmp_path):
    length = Processor.from_pretrained(public / "model").count([{"role": "user", "content": "Hi"}])
    with Site() as host:
        host.mounts["/v2/owner/model"] = public / "model"
        # transformers.js looks for this file on the main branch, whatever the revision.
        host.mounts["/main/owner/model/tokenizer_config.json"] = public / "model/tokenizer_config.json"
        remote = {"remoteHost": host.url, "remotePathTemplate": "{revision}/{model}/", "allowRemoteModels": True}
        settings = remote | {"localModelPath": str(tmp_path)}
        assert in_node.run(LOAD, settings, {"revision": "v2"}) == length
        assert host.downloads("/v2/owner/model/inlaid.json") == 1

        host.requests.clear()
        shutil.copytree(public / "model", tmp_path / "owner/model")
        assert in_node.run(LOAD, settings, {}) == length
        assert not host.requests
