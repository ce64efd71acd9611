"""The live camera, with Chromium's made-up one."""

import os
import re
from contextlib import suppress

import psutil
from playwright.sync_api import expect

CAMERA = "--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"
FRAMES = int(os.environ.get("DEMO_FRAMES", 60))
# Asks Inlaid's worker what it holds, through the model that the page last called.
WATCH_MEMORY = """
    const send = Worker.prototype.postMessage;
    Worker.prototype.postMessage = function (message, ...rest) {
        if (message.call?.method === "generate") {
            const call = { method: "memory", target: message.call.target, arguments: [], options: {} };
            window.memory = () => new Promise((resolve) => {
                this.addEventListener("message", ({ data }) => data.task === -1 && resolve(data.value));
                send.call(this, { task: -1, call });
            });
        }
        send.call(this, message, ...rest);
    };
"""


def resident_megabytes(page):
    """Of the browser's renderers, which hold the page and its workers."""
    for scope in (page, *(worker for worker in page.workers if "/worker.js" in worker.url)):
        scope.evaluate("gc()")
    page.wait_for_timeout(500)  # for the memory to go back to the system
    processes = page.context.browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += psutil.Process(process["id"]).memory_info().rss if process["type"] == "renderer" else 0
    return total / 1e6


def test_the_newest_frame_is_answered_again_and_again_in_level_memory(host, visit, tiny_with):
    visitor = visit(host(tiny_with(tokens=4)).address, *CAMERA, "--js-flags=--expose-gc", script=WATCH_MEMORY).ready()
    page = visitor.page
    dialog = page.get_by_role("dialog", name="Live camera")

    def memory_after(frames):
        rate = "() => parseInt(document.querySelector('#live-rate').textContent.split('· ')[1]?.replace(',', ''))"
        page.wait_for_function(f"() => ({rate})() >= {frames}", polling=100, timeout=120_000 + 1000 * frames)
        expect(dialog).to_contain_text(re.compile("answers a second|One answer every"))
        # The next frame's call is kept from the worker. Pausing would cancel one, which makes Python collect garbage.
        before = page.evaluate("window.stalled = 'generate', calls.length")
        page.wait_for_function(f"() => calls.length > {before}")
        return page.evaluate("memory()") | {"resident": resident_megabytes(page)}

    visitor.button("Live camera").click()
    visitor.audit("live")
    early = memory_after(FRAMES // 4)
    visitor.button("Pause").click()
    page.evaluate("window.stalled = undefined")
    visitor.button("Start").click()
    late = memory_after(FRAMES // 4 + FRAMES)
    print(f"\n{early} and, {FRAMES} frames later, {late}")
    assert (late["pythonHeap"], late["held"]) == (early["pythonHeap"], early["held"])
    assert late["resident"] < early["resident"] + 60

    # While the model is busy, the camera's frames are dropped.
    before = len(visitor.calls("generate"))
    page.evaluate("""async () => {
        const video = document.querySelector("#live-view");
        for (let n = 0; n < 10; n++) await new Promise((resolve) => video.requestVideoFrameCallback(resolve));
    }""")
    assert len(visitor.calls("generate")) == before

    track = page.evaluate_handle("document.querySelector('#live-view').srcObject.getTracks()[0]")
    visitor.button("Close").click()
    page.wait_for_function("(track) => track.readyState === 'ended'", arg=track)
    assert visitor.calls("generate")[-1]["cancelled"]
    expect(visitor.questions).to_have_count(0)
