"""The installed package in Node. Every script here has to exit by itself."""

import json
import shutil

import pytest

from support.consumers import FIVE_LINES, install, node, run
from support.site import Site


@pytest.fixture(scope="module")
def five_lines(public):
    return FIVE_LINES % {"package": "inlaid", "model": public / "model", "photo": public / "cup.png"}


@pytest.fixture
def copied(app, tmp_path):
    """An app with the package and sharp, whose files a test may damage."""
    shutil.copytree(app / "node_modules/inlaid", tmp_path / "node_modules/inlaid")
    (tmp_path / "node_modules/sharp").symlink_to(app / "node_modules/sharp")
    (tmp_path / "package.json").write_text('{"type": "module"}')
    return tmp_path


def test_five_lines_answer_and_print_nothing_else(app, five_lines, tokens):
    done = node(app, five_lines)
    assert json.loads(done.stdout) == {"tokens": tokens, "device": "cpu", "notes": []}
    assert done.stderr == ""


def test_an_uncaught_error_ends_the_script(app, five_lines):
    done = node(app, five_lines.replace("cup.png", "absent.png"), check=False)
    assert done.returncode == 1
    assert "InputError" in done.stderr and "absent.png" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "ending",
    [
        "await model.dispose();",
        "await Model.fromPretrained('./absent/').catch(() => {});",
        "for await (const piece of model.stream([{ role: 'user', content }], { minNewTokens: 400 })) break;",
    ],
    ids=["disposed", "failed load", "abandoned stream"],
)
def test_other_endings_are_clean(app, five_lines, ending):
    assert node(app, five_lines + ending).stderr == ""


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["start", "pixels", "encode", "prefill"])
def test_a_script_can_exit_while_the_real_model_is_working(app, public, real_model_folder, stage):
    source = f"""
        import {{ Model }} from "inlaid";
        const onProgress = ({{ stage }}) => stage === "{stage}" && setTimeout(process.exit, 20, 3);
        const model = await Model.fromPretrained("{real_model_folder}", {{ onProgress }});
        const content = [{{ type: "image", image: "{public / "cup.png"}" }}, "Describe it at length."];
        await model.generate([{{ role: "user", content }}], {{ onProgress, maxImageTokens: 64, minNewTokens: 200 }});
    """
    done = node(app, source, check=False)
    assert (done.returncode, done.stderr) == (3, "")


@pytest.mark.parametrize("entry", ["inlaid", "./node_modules/inlaid/dist/browser.js"])
def test_importing_does_nothing(app, entry):
    """The browser's entry too, which a server renders pages with when its bundler picks that one."""
    source = f"""
        const state = () => JSON.stringify([Reflect.ownKeys(globalThis).map(String), process.eventNames().map(String),
            process.report.getReport().workers, process.report.getReport().sharedObjects]);
        const before = state();
        const {{ Model }} = await import("{entry}");
        console.log(typeof Model, state() === before);
    """
    assert node(app, source).stdout == "function true\n"


def test_without_onnxruntime_node_it_runs_on_wasm(copied, five_lines, tokens):
    done = node(copied, five_lines)
    result = json.loads(done.stdout)
    assert (result["tokens"], result["device"], done.stderr) == (tokens, "wasm", "")
    assert "onnxruntime-node could not be loaded" in result["notes"][0]


@pytest.mark.slow
def test_it_installs_when_the_install_of_onnxruntime_node_fails(tarball, tmp_path, five_lines, tokens):
    # Its install script throws at a name that it does not know, as it does when a download fails.
    app = install(tmp_path, tarball, ONNXRUNTIME_NODE_INSTALL="nonsense", npm_config_ignore_scripts="false")
    assert not (app / "node_modules/onnxruntime-node").exists()
    result = json.loads(node(app, five_lines).stdout)
    assert (result["tokens"], result["device"]) == (tokens, "wasm")


@pytest.mark.slow
def test_without_sharp_the_error_says_what_to_install(copied, five_lines):
    (copied / "node_modules/sharp").unlink()
    assert "npm install sharp" in node(copied, five_lines, check=False).stderr


@pytest.mark.parametrize(
    "name",
    [
        "node-worker.js",
        "python.wasm",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("python-core.bin", "node-ort.mjs", "ort.wasm")),
    ],
)
def test_a_missing_asset_is_named(copied, five_lines, name):
    (copied / "node_modules/inlaid/dist/assets" / name).unlink()
    source = five_lines.replace("\n", "\ntry {\n", 1) + "} catch (error) { console.log(error.name, error.message); }"
    said = node(copied, source).stdout
    assert said.startswith("InlaidError") and f"{copied}/node_modules/inlaid/dist/assets/{name}" in said


def test_the_stored_login_token_goes_to_the_hub(app, public, tmp_path):
    (tmp_path / "token").write_text("made-up\n")
    with Site() as hub:
        hub.mounts["/owner/model/resolve/main"] = public / "model"
        source = 'import { Processor } from "inlaid"; await Processor.fromPretrained("owner/model");'
        places = {"HF_HOME": str(tmp_path), "INLAID_CACHE": str(tmp_path), "HF_ENDPOINT": hub.url}
        node(app, source, **places, HF_TOKEN="", HF_TOKEN_PATH="", HF_HUB_OFFLINE="0")
        assert {headers["Authorization"] for _, _, headers in hub.requests} == {"Bearer made-up"}


@pytest.mark.slow
def test_a_commonjs_script_can_import_it(app, public):
    source = f"""import("inlaid").then((inlaid) => inlaid.Processor.fromPretrained("{public / "model"}"))
        .then((processor) => processor.count([{{ role: "user", content: "Hi" }}])).then(console.log)"""
    assert int(run("node", "--input-type=commonjs", "--eval", source, cwd=app, NO_COLOR="1").stdout) > 0


@pytest.mark.slow
@pytest.mark.parametrize("ours_first", [True, False])
def test_it_shares_onnxruntime_node_with_transformers_js(transformers_app, public, five_lines, tokens, ours_first):
    """A process can hold only one version of the native library."""
    theirs = f"""
        const {{ AutoModelForImageTextToText, env }} = await import("inlaid/transformers");
        env.allowRemoteModels = false;
        await AutoModelForImageTextToText.from_pretrained("{public / "model"}");
    """
    done = node(transformers_app, five_lines + theirs if ours_first else theirs + five_lines)
    assert json.loads(done.stdout) == {"tokens": tokens, "device": "cpu", "notes": []}
