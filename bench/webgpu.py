"""SmolVLM on WebGPU beside transformers.js, on the same files. Each round starts a browser that has cached nothing.

Unless the run's device is a GPU, `idle-gpu.js` stands in for one.
"""

from contextlib import closing
from statistics import median

from bench.answering import TOKENS
from bench.contenders import InJavaScript, alternate, chromium
from inlaid.core.generation.weights import GPUS
from support.gpus import SOFTWARE_FLAGS
from support.paths import ROOT
from support.real_model import exported_smolvlm

SOFTWARE = *SOFTWARE_FLAGS, "--disable-gpu-watchdog"
HARDWARE = (
    "--enable-unsafe-webgpu",
    "--ignore-gpu-blocklist",
    "--use-angle=vulkan",
    "--enable-features=Vulkan",
    "--disable-vulkan-surface",
    "--enable-dawn-features=vulkan_enable_f16_on_nvidia",
)
IDLE_GPU = (ROOT / "bench/idle-gpu.js").read_text()


def _stand_in(page):
    worker = IDLE_GPU.encode() + (ROOT / "dist/assets/worker.js").read_bytes()
    headers = {"Content-Type": "text/javascript"}
    page.site.routes["/dist/assets/worker.js"] = lambda request: request.answer(200, worker, headers)
    page.page.evaluate(f"() => {{ {IDLE_GPU} }}")


def _count(page, shaders):
    """How many the stand-in has seen, in the page and in Inlaid's worker."""
    ours = [worker for worker in page.page.workers if "/worker.js" in worker.url][:1]
    return sum(own.evaluate(f"globalThis.{shaders}?.length ?? 0") for own in (page.page, *ours))


def webgpu(run):
    folder, photo, real = run.model or exported_smolvlm((run.dtype,)), run.workloads.cases["12 MP"], run.device in GPUS

    def from_nothing(name, _, __):
        with chromium(*(HARDWARE if real else SOFTWARE)) as open_page, closing(open_page()) as page:
            if not real:
                _stand_in(page)
            contender = InJavaScript(page, name)
            loading = contender("load", folder, run.dtype, "webgpu", [] if real else [ROOT / "bench/idle_gpu.py"])
            cold = loading + contender("answer", photo, 1, "cold")["first"]
            compiled = _count(page, "compiled")
            contender("answer", photo, TOKENS, "warm")
            before = _count(page, "dispatches")
            contender("answer", photo, 1, "one")
            to_first = _count(page, "dispatches") - before
            replies = [contender("answer", photo, TOKENS, str(number)) for number in range(3)]
            in_each = (_count(page, "dispatches") - before - to_first) / len(replies)
            return {
                "loading": loading,
                "cold": cold,
                "compiled": compiled,
                "first": median(reply["first"] for reply in replies),
                "per_token": median(reply["seconds"] - reply["first"] for reply in replies) / (TOKENS - 1),
                "dispatches": (in_each - to_first) / (TOKENS - 1),
            }

    figures = alternate(dict.fromkeys(("inlaid", "transformers.js")), min(run.rounds, 3), from_nothing, warm_up=False)
    return {"hardware" if real else "stand-in": run.show(f"WebGPU, {run.dtype}", figures)}
