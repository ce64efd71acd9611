"""WebGPU on Chromium's software adapter, which has no fp16."""

import json
from contextlib import contextmanager

import numpy as np
import pytest

from inlaid import InlaidError, Model
from inlaid.export import export
from support.checkpoints import tiny_smolvlm
from support.consumers import launch
from support.gpus import SOFTWARE_FLAGS
from support.paths import PHOTOS, ROOT
from support.runtimes import Browser

slow = pytest.mark.slow

# These run in the worker, before its own code.
COUNT_BUFFERS = """
    globalThis.buffers = { live: new Set(), read: 0 };
    const { createBuffer } = GPUDevice.prototype, { destroy, mapAsync } = GPUBuffer.prototype;
    GPUDevice.prototype.createBuffer = function (options) {
        const buffer = createBuffer.call(this, options);
        buffers.live.add(buffer);
        return buffer;
    };
    GPUBuffer.prototype.destroy = function () { buffers.live.delete(this); destroy.call(this); };
    GPUBuffer.prototype.mapAsync = function (...given) {
        buffers.read += this.size;
        return mapAsync.apply(this, given);
    };
"""
# Once `spoil` is set, that many commands later one binds a buffer's bytes beyond its end.
SPOIL = """
    const { createBindGroup } = GPUDevice.prototype;
    GPUDevice.prototype.createBindGroup = function (options) {
        if (--globalThis.spoil === 0) options.entries[0].resource.size = 2 ** 30;
        return createBindGroup.call(this, options);
    };
"""
REAL = 'Object.defineProperty(GPUAdapterInfo.prototype, "isFallbackAdapter", { value: false });'
# With this claim the device gets subgroups, and ONNX Runtime then computes attention wrongly on four lanes.
FAULTY = REAL + 'Object.defineProperty(GPUAdapterInfo.prototype, "subgroupMinSize", { value: 32 });'
REFUSING = REAL + 'GPUAdapter.prototype.requestDevice = async () => { throw new Error("it is busy"); };'


@pytest.fixture(scope="module")
def gpu_browser(playwright):
    browser = launch(playwright, *SOFTWARE_FLAGS)
    yield browser
    browser.close()


@contextmanager
def page_with(browser, prelude):
    context = browser.new_context()
    runtime = Browser(context)
    worker = prelude.encode() + (ROOT / "dist/assets/worker.js").read_bytes()
    headers = {"Content-Type": "text/javascript", "Content-Security-Policy": "script-src 'self' 'wasm-unsafe-eval'"}
    runtime.site.routes["/dist/assets/worker.js"] = lambda request: request.answer(200, worker, headers)
    try:
        yield runtime
    finally:
        runtime.close()
        context.close()


@pytest.fixture(scope="module")
def gpu(gpu_browser):
    with page_with(gpu_browser, COUNT_BUFFERS + SPOIL) as runtime:
        yield runtime


@pytest.fixture(scope="module")
def models(gpu, tiny_folder):
    return gpu.model(tiny_folder, device="webgpu"), gpu.model(tiny_folder, device="wasm", dtype="fp32")


def ask(text, photo="coffee.png"):
    return [{"role": "user", "content": [{"type": "image", "image": PHOTOS / photo}, text]}]


def main_worker(runtime):
    return next(worker for worker in runtime.page.workers if "worker.js" in worker.url)  # The rest are pixel workers.


def buffers(runtime):
    return main_worker(runtime).evaluate(
        "({ live: buffers.live.size, bytes: [...buffers.live].reduce((n, b) => n + b.size, 0), read: buffers.read })"
    )


def test_auto_passes_over_an_emulated_adapter(gpu, models, tiny_folder):
    model = gpu.encoder(tiny_folder)
    assert (model.device, model.device_notes) == ("wasm", ["webgpu: it is emulated"])
    assert set(model.dtypes.values()) == {"int8"}
    assert (models[0].device, set(models[0].dtypes.values())) == ("webgpu", {"fp32"})


def test_features_and_pixels_are_those_of_wasm(models):
    ours, theirs = (model.encode([PHOTOS / "astronaut.png"])[0] for model in models)
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())
    ours, theirs = (model.processor(ask("Hi"))["pixel_values"] for model in models)
    np.testing.assert_array_equal(ours, theirs)


def test_greedy_tokens_are_those_of_wasm_from_fresh_longer_and_trimmed_caches(models):
    first = ask("What is this, and what is it standing on?")
    longer = [*first, {"role": "assistant", "content": "A cup."}, {"role": "user", "content": "Is it hot? " * 12}]
    cached = []
    for messages in (first, longer, ask("What is this, then?")):
        ours, theirs = (model.generate(messages, max_new_tokens=8, minNewTokens=8) for model in models)
        assert (ours.token_ids, ours.device) == (theirs.token_ids, "webgpu")
        cached.append(ours.cached_tokens)
    assert 0 == cached[0] < cached[2] < cached[1]


def test_a_batch_gives_the_tokens_of_wasm(models):
    chats = [[{"role": "user", "content": "Tell me" + " more" * 9 * n}] for n in range(3)]
    ours, theirs = (model.batch(chats, max_new_tokens=6) for model in models)
    assert [reply.token_ids for reply in ours] == [reply.token_ids for reply in theirs]
    assert models[0].device_notes == []


def test_only_logits_leave_the_gpu(gpu, models, tiny_folder):
    vocabulary = json.loads((tiny_folder / "config.json").read_text())["text_config"]["vocab_size"]
    before = buffers(gpu)["read"]
    models[0].generate(ask("Describe it.", "text.png"), max_new_tokens=4, minNewTokens=4)
    assert 4 * vocabulary <= (buffers(gpu)["read"] - before) / 4 < 5 * vocabulary


@pytest.mark.parametrize("commands", [3, 120, 200, 260], ids=["encoder", "prompt", "step", "later step"])
def test_a_command_that_the_gpu_refuses_is_an_error_and_spoils_no_later_reply(gpu, models, commands):
    messages, options = ask("What is on the table?"), {"max_new_tokens": 12, "minNewTokens": 12}
    main_worker(gpu).evaluate(f"globalThis.spoil = {commands}")
    with pytest.raises(InlaidError, match="Binding"):
        models[0].generate(messages, cache_salt=str(commands), **options)
    ours, theirs = (model.generate(messages, cache_salt=str(commands), **options) for model in models)
    assert ours.token_ids == theirs.token_ids


@slow
def test_buffers_do_not_pile_up(gpu, tiny_folder):
    """ONNX Runtime pools freed buffers by size, so the baseline is taken after one round of the same lengths."""
    model = gpu.model(tiny_folder, device="webgpu", cache_bytes=0)
    ten_replies = """async (model, messages) => {
        let aborted = 0;
        for (let round = 0; round < 10; round++) {
            const controller = new AbortController();
            const onProgress = ({ stage }) => stage === [, "encode", "prefill"][round % 5] && controller.abort();
            const options = { minNewTokens: 6, maxNewTokens: 6, signal: controller.signal, onProgress };
            const stream = model.stream(messages, { ...options, maxImageTokens: 24 });
            try {
                for await (const piece of stream) if (round % 5 === 3) controller.abort();
            } catch (error) {
                if (error.name !== "AbortError") throw error;
                aborted++;
            }
        }
        return aborted;
    }"""
    counts = []
    for _ in range(5):
        assert gpu.run(ten_replies, model, ask("What is this?")) >= 4
        counts.append(buffers(gpu))
    assert counts[-1]["live"] <= counts[0]["live"] and counts[-1]["bytes"] <= counts[0]["bytes"], counts
    model.dispose()


@slow
def test_a_gpu_that_gets_attention_wrong_is_passed_over(gpu_browser, public, tokens):
    with page_with(gpu_browser, FAULTY) as runtime:
        if runtime.run("async () => (await navigator.gpu.requestAdapter()).info.subgroupMinSize") >= 8:
            pytest.skip("this software adapter's subgroups are wide enough to be right")
        model = runtime.model(public / "model")
        assert model.device == "wasm"
        assert model.device_notes[0].startswith("webgpu: it got a known answer wrong")
        assert model.generate(ask("What is this?"), max_new_tokens=6).token_ids == tokens
        with pytest.raises(InlaidError, match="known answer"):
            runtime.model(public / "model", device="webgpu")


@slow
def test_auto_takes_a_gpu_that_passes(gpu_browser, tiny_folder):
    with page_with(gpu_browser, REAL) as runtime:
        model = runtime.encoder(tiny_folder)
        assert (model.device, model.device_notes) == ("webgpu", [])


@slow
@pytest.mark.parametrize("fault", ["ort-gpu.js", "ort-gpu.bin", "it is busy", "weights (int8)"])
def test_a_gpu_that_cannot_load_is_passed_over(gpu_browser, tiny_checkpoint, tiny_folder, tmp_path, fault):
    folder = export(tiny_checkpoint, tmp_path, dtypes=["int8"], progress=False) if "int8" in fault else tiny_folder
    with page_with(gpu_browser, REFUSING if "busy" in fault else REAL) as runtime:
        runtime.site.routes[f"/dist/assets/{fault}"] = lambda request: request.answer(404)
        model = runtime.model(folder)
        assert model.device == "wasm"
        assert fault in model.device_notes[0]
        assert model.generate(ask("Hi"), max_new_tokens=2).token_ids


@slow
def test_heads_of_a_real_size_give_the_tokens_of_the_cpu_after_a_long_prompt(gpu, tmp_path):
    """ONNX Runtime picks its kernels by the size of a head, and the tiny model's are a quarter of the usual."""
    checkpoint = tiny_smolvlm(tmp_path / "checkpoint", text_config={"hidden_size": 256, "head_dim": 64})
    folder = export(checkpoint, tmp_path / "model", dtypes=["fp32"], progress=False)
    ours, theirs = gpu.model(folder, device="webgpu"), Model.from_pretrained(folder, device="cpu")
    for messages in (ask("What is this? " * 12), ask("What is this? " * 6 + "And what is that? " * 8)):
        reply = ours.generate(messages, max_new_tokens=6, minNewTokens=6)
        assert reply.token_ids == list(theirs.generate(messages, max_new_tokens=6, min_new_tokens=6).token_ids)
        assert reply.prompt_tokens - reply.cached_tokens > 32
    ours.dispose()
