"""Memory over many calls and for large photos, and how soon input past a limit is refused."""

import random
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from multiprocessing import get_context
from time import perf_counter

import psutil

from bench.contenders import chromium, line_up
from bench.workloads import family_folder
from inlaid import InlaidError
from inlaid.export import export
from support import runtimes
from support.checkpoints import tiny_smolvlm
from support.conversations import assistant, image, png, user
from support.paths import ROOT

WARM_UP, CALLS = 1800, 2000
PICTURES = [png(*random.Random(seed).choices(range(1, 301), k=2), seed) for seed in range(300)]
# Pictures are sent once, and results stay behind: the browser's debugger keeps every byte that passes through it.
CALL = """async (model, method, messages, options) => {
    for (const part of messages.flatMap(({ content }) => content).filter(({ image }) => image)) {
        const [number, cut, trailer] = part.image;
        part.image = new Blob([pictures[number].subarray(0, -cut || undefined), trailer]);
    }
    const controller = new AbortController();
    const onProgress = ({ stage }) => stage === "prefill" && controller.abort();
    if (method === "cancel") await model.generate(messages, { signal: controller.signal, onProgress }).catch(() => {});
    else if (method === "encode") await model.encode(messages[0].content[0]);
    else await (method === "generate" ? model : model.processor)[method](messages, options);
}"""


def _renderers():
    family = psutil.Process().children(recursive=True)
    return [child for child in family if "--type=renderer" in " ".join(child.cmdline())]


def _resident(processes):
    return sum(process.memory_info().rss for process in processes)


@contextmanager
def _started(name):
    """A runtime, and the processes that hold its memory."""
    with ExitStack() as stack:
        if name == "Python":
            yield runtimes.Python(), [psutil.Process()]
        elif name == "Node":
            node = stack.enter_context(closing(runtimes.Node()))
            yield node, [psutil.Process(node.process.pid)]
        else:
            yield stack.enter_context(closing(stack.enter_context(chromium())())), _renderers()


def _mixed_call(runtime, model, draw):
    """A trailer makes each file new to the caches. One call in twenty fails, and one is cancelled."""

    def picture(number, cut=0, trailer=""):
        if runtime.name != "python":
            return image([number, cut, trailer])
        return image(PICTURES[number][: -cut or None] + trailer.encode())

    new = picture(draw.randrange(len(PICTURES)), trailer=str(draw.random()))
    methods = {"fail": 1, "cancel": 1, "generate": 6, "follow up": 3, "encode": 2, "count": 2, "process": 5}
    (kind,) = draw.choices(list(methods), list(methods.values()))
    method = "generate" if kind in ("fail", "follow up") else kind
    messages = [user(new, "a" * draw.randrange(200), *[picture(0, cut=40)] * (kind == "fail"))]
    messages[:0] = [user(picture(0), "Hi"), assistant("Yes")] * (kind == "follow up")
    options = {"max_new_tokens": 4} if method == "generate" else {}
    with suppress(InlaidError) if kind == "fail" else nullcontext():
        if runtime.name != "python":
            runtime.run(CALL, model, method, messages, options)
        elif method == "cancel":
            with model.stream(messages) as stream:
                next(stream, None)
        elif method == "encode":
            model.encode(new)
        else:
            {"generate": model.generate, "count": model.processor.count, "process": model.processor}[method](
                messages, **options
            )


def _long_run(name, folder, seed):
    with _started(name) as (runtime, processes):
        model, draw, samples = runtime.model(folder, cache_bytes=4 << 20), random.Random(seed), []
        if name != "Python":
            runtime.run("(given) => { globalThis.pictures = given; }", PICTURES)
        for number in range(WARM_UP + CALLS):
            _mixed_call(runtime, model, draw)
            if number % 20 == 0:
                inside = {} if name == "Python" else model.processor.memory()
                samples.append({"process": _resident(processes), **inside})
    ends = {"warm": WARM_UP, "middle": WARM_UP + CALLS // 2, "end": WARM_UP + CALLS}
    windows = {when: samples[end // 20 - 10 : end // 20] for when, end in ends.items()}
    return {when: {key: min(sample[key] for sample in own) for key in own[0]} for when, own in windows.items()}


def long_runs(run):
    """A tiny model with 4 MB caches, which fill during the warm-up. Each figure is the least over 200 calls."""
    results = {}
    folder = export(tiny_smolvlm(run.home / "tiny"), run.home / "tiny-onnx", progress=False)
    for name in run.runtimes:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # this one holds what other sections left
            results[name] = run.show(f"long run, {name}", fresh.submit(_long_run, name, folder, run.seed).result())
    return results


def _peak_during(processes, work):
    before, over = _resident(processes), threading.Event()
    peak = before

    def watch():
        nonlocal peak
        while not over.wait(0.002):
            peak = max(peak, _resident(processes))

    (thread := threading.Thread(target=watch)).start()
    try:
        work()
    finally:
        over.set()
        thread.join()
    return {"peak": peak, "added": peak - before}


def large_photos(run):
    results, folder = {}, family_folder("SmolVLM", run.home)
    sizes = {"12 MP": (4032, 3024), "120 MP": (12650, 9490), "200 MP": (16320, 12240)}
    photos = {name: [run.workloads.ask(run.workloads.photo(*size, exact=True))] for name, size in sizes.items()}
    for runtime in run.runtimes:
        figures = {}
        for size, messages in photos.items():
            with line_up(runtime, ()) as contenders:
                ours = contenders["inlaid"]
                ours("open", folder, "SmolVLM", False)
                ours("process", run.workloads.cases["thumbnail"], {"max_image_tokens": 64})
                process = getattr(getattr(ours, "runtime", ours), "process", None)
                processes = [psutil.Process(process.pid)] if process else _renderers()
                figures[size] = _peak_during(
                    processes, lambda ours=ours, messages=messages: ours("process", messages, {})
                )
        with _started(runtime) as (started, processes):
            figures["refusal"] = _refusal(started.processor(folder), processes)
        results[runtime] = run.show(f"large photos, {runtime}", figures)
    return results


def _refusal(processor, processes):
    """A header that declares 60000×60000 pixels."""
    messages = [user((ROOT / "tests/data/images/refuse-60000x60000.png").read_bytes())]
    processor.count([user(png())])

    def refuse():
        with suppress(InlaidError):
            processor(messages)

    start = perf_counter()
    return _peak_during(processes, refuse) | {"seconds": perf_counter() - start}
