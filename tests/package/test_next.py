"""Next.js, with each of its bundlers: a client page and a Node route."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from support.consumers import install, locked, printed, run, watched

pytestmark = pytest.mark.slow

QUIET = {"NEXT_TELEMETRY_DISABLED": "1"}
NEXT = "node_modules/next/dist/bin/next"
FILES = {
    "app/layout.js": "export default ({ children }) => <html><body>{children}</body></html>;",
    "app/ask.js": """
        import { generateText } from "ai";
        import { Model } from "inlaid";
        import { inlaid } from "inlaid/ai-sdk";
        export async function ask(name, data) {
          const content = [{ type: "file", mediaType: "image/png", data }, { type: "text", text: "What is this?" }];
          const model = inlaid(Model.fromPretrained(name));
          const result = await generateText({ model, messages: [{ role: "user", content }], maxOutputTokens: 6 });
          const { tokenIds, device } = result.providerMetadata.inlaid;
          return { tokenIds, device };
        }""",
    "app/page.js": """
        "use client";
        import { useEffect } from "react";
        import { ask } from "./ask";
        export default function Page() {
          useEffect(() => {
            const photo = fetch("/cup.png").then((response) => response.arrayBuffer());
            photo.then((data) => ask("/model", data)).then((found) => console.log(JSON.stringify(found)));
          }, []);
          return <p>Hello</p>;
        }""",
    "app/answer/route.js": """
        import { ask } from "../ask";
        export const POST = async (request) => Response.json(await ask(process.env.MODEL, await request.arrayBuffer()));
    """,
}
STANDALONE = """export default {
  output: "standalone",
  serverExternalPackages: ["inlaid"],
  outputFileTracingIncludes: {
    "/answer": ["./node_modules/{inlaid,onnxruntime-node,onnxruntime-common,sharp,@img,detect-libc,semver}/**"],
  },
};"""


@pytest.fixture(scope="module")
def project(tarball, public, tmp_path_factory):
    packages = "next@16", "react@19", "react-dom@19", locked("ai"), locked("zod")
    app = install(tmp_path_factory.mktemp("next"), tarball, *packages)
    for name, source in FILES.items():
        (app / name).parent.mkdir(parents=True, exist_ok=True)
        (app / name).write_text(source)
    shutil.copytree(public, app / "public")
    return app


@contextmanager
def serving(folder, public, *command):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | QUIET | {"HOSTNAME": "127.0.0.1", "PORT": str(port), "MODEL": str(public / "model")}
    process = subprocess.Popen(["node", *command], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)
    try:
        assert any("Ready" in line for line in process.stdout)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        process.communicate()


def route_answer(page, url, public):
    return json.loads(page.request.post(f"{url}/answer", data=(public / "cup.png").read_bytes(), timeout=0).text())


@pytest.mark.parametrize("bundler", ["--turbopack", "--webpack"])
def test_a_page_and_a_route_answer_with_no_settings(offline_browser, project, public, tokens, bundler):
    (project / "next.config.js").unlink(missing_ok=True)
    run("node", NEXT, "build", bundler, cwd=project, **QUIET)
    with serving(project, public, NEXT, "start", "--hostname=127.0.0.1") as url, watched(offline_browser, url) as page:
        assert printed(page, url) == {"tokenIds": tokens, "device": "wasm"}
        assert route_answer(page, url, public) == {"tokenIds": tokens, "device": "cpu"}


@pytest.mark.parametrize("bundler", ["--turbopack", "--webpack"])
def test_a_standalone_server_answers_with_the_documented_settings(
    offline_browser, project, public, tokens, tmp_path, bundler
):
    (project / "next.config.js").write_text(STANDALONE)
    run("node", NEXT, "build", bundler, cwd=project, **QUIET)
    deployed = shutil.move(project / ".next/standalone", tmp_path)
    hidden = (project / "node_modules").rename(project / "hidden")
    try:
        with serving(deployed, public, "server.js") as url, watched(offline_browser, url) as page:
            assert route_answer(page, url, public) == {"tokenIds": tokens, "device": "cpu"}
    finally:
        hidden.rename(project / "node_modules")
