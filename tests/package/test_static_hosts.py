"""The installed package's files as they are, on a static host under a sub-path."""

import pytest

from support.consumers import FIVE_LINES, PAGE, STRICT, printed, watched
from support.site import ISOLATED, Site

slow = pytest.mark.slow


@pytest.fixture
def site(app, public, tmp_path):
    (tmp_path / "index.html").write_text(PAGE.format("main.js"))
    (tmp_path / "main.js").write_text(script("./inlaid/browser.js"))
    with Site() as site:
        site.mounts |= {"/a/b": tmp_path, "/a/b/public": public, "/a/b/inlaid": app / "node_modules/inlaid/dist"}
        yield site


def script(package):
    return FIVE_LINES % {"package": package, "model": "./public/model", "photo": "public/cup.png"}


def threads(site):
    """Each of our workers imports ONNX Runtime's script once, and each of its threads is one more that runs it."""
    return site.downloads("/ort.js") - site.downloads("/worker.js")


@pytest.mark.parametrize(
    ("headers", "host"),
    [
        pytest.param(ISOLATED | STRICT, "127.0.0.1", id="isolated and strict"),
        pytest.param(STRICT, "plain.test", id="plain http and strict"),
        pytest.param({}, "127.0.0.1", id="no headers", marks=slow),
        pytest.param(ISOLATED, "plain.test", id="isolation headers over plain http", marks=slow),
    ],
)
def test_five_lines(offline_browser, site, tokens, headers, host):
    site.headers |= headers
    origin = site.url.replace("127.0.0.1", host)
    with watched(offline_browser, origin) as page:
        result = printed(page, f"{origin}/a/b/")
        isolated, cores = page.evaluate("[crossOriginIsolated, navigator.hardwareConcurrency]")
    assert (result["tokens"], result["device"]) == (tokens, "wasm")
    assert result["notes"][0].startswith("webgpu: the browser")
    assert isolated == (host == "127.0.0.1" and ISOLATED.items() <= headers.items())
    assert (threads(site) > 0) == (isolated and cores > 1)
    assert all(path.startswith("/a/b/") and "ort-gpu" not in path for _, path, _ in site.requests)


@slow
@pytest.mark.parametrize("headers", [{}, ISOLATED], ids=["no headers", "isolated"])
def test_the_package_may_be_on_another_origin(offline_browser, app, site, tmp_path, tokens, headers):
    site.headers |= headers
    with Site({"Access-Control-Allow-Origin": "*"}) as other, watched(offline_browser, site.url, other.url) as page:
        other.mounts["/dist"] = app / "node_modules/inlaid/dist"
        (tmp_path / "main.js").write_text(script(f"{other.url}/dist/browser.js"))
        assert printed(page, f"{site.url}/a/b/")["tokens"] == tokens


ASSETS = ["worker.js", "python.wasm", "python-libraries.bin", "python-core.bin", "ort.js", "ort.wasm"]
QUICK = [("worker.js", "html"), ("python.wasm", "missing"), ("python-core.bin", "html"), ("ort.wasm", "html")]
FAULTS = [(name, fault) for name in ASSETS for fault in ("missing", "html", "cut")]


@pytest.mark.parametrize(
    ("name", "fault"), [pytest.param(*case, marks=() if case in QUICK else slow) for case in FAULTS]
)
def test_a_bad_asset_is_named(offline_browser, app, site, tmp_path, name, fault):
    path, data = f"/a/b/inlaid/assets/{name}", (app / "node_modules/inlaid/dist/assets" / name).read_bytes()
    answer = {
        "missing": (404,),
        "html": (200, b"<!doctype html><p>An app", {"Content-Type": "text/html"}),
        "cut": (200, data[: len(data) // 2], {"Content-Type": "text/javascript"}),
    }[fault]
    site.routes[path] = lambda request: request.answer(*answer)
    catch = "} catch ({ name, message }) { console.log(JSON.stringify({ name, message })); }"
    (tmp_path / "main.js").write_text(script("./inlaid/browser.js").replace("\n", "\ntry {\n", 1) + catch)
    with watched(offline_browser, site.url) as page:
        error = printed(page, f"{site.url}/a/b/")
    assert error["name"] == "InlaidError"
    assert site.url + path in error["message"]
