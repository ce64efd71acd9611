"""What happens around the worker: its death, its memory, and the thread that it leaves free."""

import shutil

import pytest

from support import runtimes
from support.conversations import png, user

DIES = """async (url, messages) => {
    const spawned = [];
    %s
    const model = await inlaid.Model.fromPretrained(url);
    const pending = model.generate(messages, { maxNewTokens: 3000, onProgress: () => kill(spawned[0]) });
    const errors = [await pending.catch((error) => error), await model.encode([]).catch((error) => error)];
    const again = await (await inlaid.Model.fromPretrained(url)).generate(messages, { maxNewTokens: 2 });
    return [errors.map(({ code, message }) => [code, message]), again.tokenIds.length];
}"""
IN_NODE = """process.on("worker", (worker) => spawned.push(worker));
    const kill = (worker) => {
        // ONNX Runtime aborts the process if its thread is stopped inside a call. This waits until it is between two.
        process.emit("exit");
        worker.terminate();
    };"""
IN_A_PAGE = """globalThis.Worker = class extends Worker {
        constructor(...given) { super(...given); spawned.push(this); }
    };
    const kill = (worker) => {
        worker.terminate();
        worker.dispatchEvent(new ErrorEvent("error", { message: "lost" }));
    };"""


@pytest.fixture(params=["node", "chromium"])
def fresh(request):
    started = runtimes.Node() if request.param == "node" else runtimes.Browser(request.getfixturevalue("browser"))
    yield started
    started.close()


def test_when_the_worker_dies_calls_reject_and_a_new_load_works(fresh, tiny_folder):
    errors, tokens = fresh.run(DIES % (IN_NODE if fresh.name == "node" else IN_A_PAGE), tiny_folder, [user("Hi")])
    assert [code for code, _ in errors] == ["worker_died"] * 2
    assert "worker stopped" in errors[0][1]
    assert tokens == 2


def test_a_call_that_is_cancelled_while_its_blob_is_read_holds_up_no_other(javascript, tiny_folder):
    source = """async (model) => {
        const [controller, image] = [new AbortController(), new Blob(["never read"])];
        image.arrayBuffer = () => new Promise(() => controller.abort());
        const error = await model.encode(image, { signal: controller.signal }).catch((error) => error.name);
        return [error, await model.encode([])];
    }"""
    assert javascript.run(source, javascript.model(tiny_folder)) == ["AbortError", []]


def test_a_load_can_be_cancelled_and_reports_its_progress(fresh, tiny_folder):
    source = """async (url) => {
        const [controller, stages] = [new AbortController(), new Set()];
        const options = { signal: controller.signal, onProgress: () => controller.abort() };
        const first = await inlaid.Model.fromPretrained(url, options).catch((error) => error.name);
        await inlaid.Model.fromPretrained(url, { onProgress: ({ stage }) => stages.add(stage) });
        return [first, [...stages]];
    }"""
    first, stages = fresh.run(source, tiny_folder)
    assert first == "AbortError"
    assert "start" in stages and ("download" in stages) == (fresh.name == "chromium")


def test_the_worker_lets_go_of_everything_after_results_errors_and_cancellations(fresh, tiny_folder):
    source = """async (url, good, bad) => {
        const watcher = await inlaid.Processor.fromPretrained(url);
        const held = async () => (await watcher.memory()).held;
        const counts = [await held()];
        const model = await inlaid.Model.fromPretrained(url, { cacheBytes: 0 });
        for (let round = 0; round < 3; round++) {
            await model.processor.process(good);
            await model.generate(bad).catch(() => {});
            for (const stage of ["pixels", "encode", "prefill"]) {
                const controller = new AbortController();
                const onProgress = (progress) => progress.stage === stage && controller.abort();
                await model.generate(good, { signal: controller.signal, onProgress }).catch(() => {});
            }
            await model.generate(good, { maxNewTokens: 3 });
            counts.push(await held());
        }
        await model.dispose();
        return [...counts, await held()];
    }"""
    before, *during, after = fresh.run(source, tiny_folder, [user(png(), "Hi")], [user(png(), png()[:-40])])
    assert after == before < during[0] == during[1] == during[2]


def test_a_models_processor_goes_only_with_the_model(javascript, tiny_folder):
    source = """async (model, messages) => {
        const { processor } = model;
        await processor.dispose();
        const { tokenIds } = await model.generate(messages, { maxNewTokens: 2, minNewTokens: 2 });
        await model.dispose();
        return [tokenIds.length, await processor.count(messages).catch((error) => error.code)];
    }"""
    assert javascript.run(source, javascript.model(tiny_folder), [user("Hi")]) == [2, "disposed"]


def test_an_items_share_is_a_view_of_a_tensor_that_the_caller_can_transfer(javascript, tiny_folder):
    source = """async (processor, messages) => {
        const { tensors, perItem } = await processor.process(messages);
        const [whole, { data: second }] = [tensors.pixel_values.data, perItem.image[1].pixel_values];
        const facts = [second.buffer === whole.buffer, second.byteOffset + second.byteLength === whole.byteLength];
        structuredClone(whole, { transfer: [whole.buffer] });
        return [...facts, whole.length];
    }"""
    assert javascript.run(source, javascript.processor(tiny_folder), [user(png(), png(90, 40))]) == [True, True, 0]


def test_results_are_plain_data_and_arguments_are_left_alone(javascript, tiny_folder):
    source = """async (processor, messages) => {
        const cyclic = { role: "user" };
        cyclic.content = [cyclic];
        const opaque = { role: "user", content: [{ type: "image", image: new Map() }] };
        const refused = (message) => processor.process([message]).catch((error) => error.name);
        const codes = await Promise.all([cyclic, opaque, { "\\0": "handle", of: 1 }].map(refused));
        const pending = processor.process(messages);
        const [{ image }] = messages.pop().content;
        const inputs = structuredClone(await pending);
        return [codes, image.length, Object.keys(inputs.tensors).length];
    }"""
    assert javascript.run(source, javascript.processor(tiny_folder), [user(png())]) == [
        ["InputError"] * 3,
        len(png()),
        4,
    ]


def test_a_loads_progress_has_an_overall_total(chromium, tiny_folder, tmp_path):
    source = """async (url) => {
        const events = [];
        await (await inlaid.Model.fromPretrained(url, { onProgress: (event) => events.push(event) })).dispose();
        return events.filter(({ stage }) => stage === "download");
    }"""
    events = chromium.run(source, folder := shutil.copytree(tiny_folder, tmp_path / "model"))
    size = sum((folder / name).stat().st_size for name in {event["file"] for event in events})
    assert {event["overall"]["total"] for event in events if event["file"].startswith("onnx/")} == {size}
    done = [event["overall"]["done"] for event in events]
    assert done == sorted(done) and done[-1] == size
