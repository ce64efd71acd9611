"""Vite and webpack, with no settings."""

import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from support.consumers import FIVE_LINES, PAGE, STRICT, install, printed, run, watched
from support.site import ISOLATED, Site

slow = pytest.mark.slow

SOURCE = FIVE_LINES % {"package": "inlaid", "model": "./model", "photo": "cup.png"}
# It makes tensors only: transformers.js would fetch its own ONNX Runtime from a CDN to run a model.
DROP_IN = """\
import { AutoProcessor, env, RawImage, Tensor } from "inlaid/transformers";
Object.assign(env, { allowLocalModels: true, allowRemoteModels: false, localModelPath: "/" });
const processor = await AutoProcessor.from_pretrained("model");
const { pixel_values } = await processor("<image>What is this?", await RawImage.read("cup.png"));
console.log(JSON.stringify({ exact: !!processor.inlaid, theirs: pixel_values instanceof Tensor }));
"""


def write_project(app, public, source=SOURCE):
    (app / "src").mkdir(exist_ok=True)
    (app / "src/index.js").write_text(source)
    (app / "index.html").write_text(PAGE.replace('href="{0}"', 'href="cup.png"').format("/src/index.js"))
    shutil.copytree(public, app / "public", dirs_exist_ok=True)
    shutil.rmtree(app / "dist", ignore_errors=True)


@contextmanager
def dev_server(app, *command):
    process = subprocess.Popen(["node", *command], cwd=app, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    try:
        addresses = (re.search(r"http://127\.0\.0\.1:\d+", re.sub(r"\x1b\[\d+m", "", line)) for line in process.stdout)
        yield next(filter(None, addresses))[0]
    finally:
        process.kill()
        process.communicate()


def vite_dev(browser, app):
    command = "node_modules/vite/bin/vite.js", "--host=127.0.0.1", "--port=0"
    with dev_server(app, *command) as url, watched(browser, url) as page:
        return printed(page, url)


def vite_build(browser, app):
    run("npx", "vite", "build", cwd=app)
    return hosted(browser, app, ISOLATED | STRICT)


def webpack_build(browser, app, mode="production"):
    run("npx", "webpack", f"--mode={mode}", cwd=app)
    shutil.copytree(app / "public", app / "dist", dirs_exist_ok=True)
    (app / "dist/index.html").write_text(PAGE.format("main.js"))
    # webpack's own development builds use `eval`.
    return hosted(browser, app, ISOLATED | STRICT if mode == "production" else {})


def webpack_development_build(browser, app):
    return webpack_build(browser, app, "development")


def webpack_dev(browser, app):
    (app / "public/index.html").write_text(PAGE.format("main.js"))
    command = "node_modules/webpack/bin/webpack.js", "serve", "--mode=development", "--host=127.0.0.1", "--port=0"
    with dev_server(app, *command) as url, watched(browser, url) as page:
        return printed(page, url)


def hosted(browser, app, headers):
    with Site(headers) as site, watched(browser, site.url) as page:
        site.mounts[""] = app / "dist"
        return printed(page, site.url)


@pytest.mark.parametrize(
    "way",
    [vite_build, webpack_build, *(pytest.param(way, marks=slow) for way in (vite_dev, webpack_development_build))],
)
def test_five_lines(offline_browser, app, public, tokens, way):
    write_project(app, public)
    assert way(offline_browser, app)["tokens"] == tokens


@slow
@pytest.mark.parametrize(
    ("tools", "ways"),
    [
        (["vite@7"], [vite_dev, vite_build]),
        (["webpack@5", "webpack-cli@6", "webpack-dev-server@5"], [webpack_dev]),
    ],
    ids=["Vite 7", "webpack-dev-server"],
)
def test_five_lines_with_other_tools(offline_browser, tarball, tmp_path, public, tokens, tools, ways):
    app = install(tmp_path, tarball, *tools)
    for way in ways:
        write_project(app, public)
        assert way(offline_browser, app)["tokens"] == tokens


@slow
@pytest.mark.parametrize("way", [vite_dev, vite_build, webpack_development_build, webpack_build])
def test_the_drop_in(offline_browser, transformers_app, public, way):
    write_project(transformers_app, public, DROP_IN)
    assert way(offline_browser, transformers_app) == {"exact": True, "theirs": True}
