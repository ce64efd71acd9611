"""The demo's longest main-thread task while a 12-megapixel photo is attached, inspected and answered."""

import json
import subprocess
from contextlib import closing

from playwright.sync_api import expect

from bench.contenders import chromium
from support.paths import ROOT
from support.real_model import exported_smolvlm

PATIENCE_MS = 300_000


def main_thread(run):
    subprocess.run(["node", ROOT / "build/site.mjs"], check=True)
    photo = run.workloads.cases["12 MP"][0]["content"][0]["image"]
    with chromium() as open_page, closing(open_page()) as opened:
        page, site = opened.page, opened.site
        site.mounts |= {"/demo": ROOT / "web/dist", "/demo/model": exported_smolvlm()}
        site.routes["/demo/settings.json"] = lambda request: request.answer(body=b'{"model": "./model/"}')
        page.goto(f"{site.url}/demo/")
        expect(page.get_by_role("status")).to_contain_text("Ready on", timeout=PATIENCE_MS)
        page.get_by_role("textbox", name="Message").fill("Describe this picture in detail.")

        # A trace has every task's length, where the page's own observer would report only those over 50 ms.
        browser = page.context.browser
        browser.start_tracing(page=page, categories=["toplevel", "__metadata"])
        page.get_by_label("Picture files").set_input_files(photo)
        page.get_by_role("button", name="Send").click()
        answer = page.get_by_role("article", name="Answer").last
        expect(answer).to_have_attribute("data-state", "done", timeout=PATIENCE_MS)
        events = json.loads(browser.stop_tracing())["traceEvents"]

    main = {(e["pid"], e["tid"]) for e in events if e.get("args", {}).get("name") == "CrRendererMain"}
    tasks = [
        e["dur"] / 1e6 for e in events if (e["pid"], e["tid"]) in main and e["name"].endswith("RunTask") and "dur" in e
    ]
    return run.show(
        "main thread",
        {"demo": {"tasks": len(tasks), "longest": max(tasks), "over_50_ms": sum(t > 0.05 for t in tasks)}},
    )
