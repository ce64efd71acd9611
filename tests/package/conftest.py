import json

import pytest

from inlaid import Model
from inlaid.export import export
from support.consumers import install, launch, locked, run
from support.paths import PHOTOS, ROOT


@pytest.fixture(scope="session")
def tarball(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed")
    run("npm", "pack", "--ignore-scripts", "--pack-destination", folder, cwd=ROOT)
    (path,) = folder.glob("*.tgz")
    return path


@pytest.fixture(scope="session")
def app(tarball, tmp_path_factory):
    tools = "vite@8", "webpack@5", "webpack-cli@6", locked("@types/node")
    return install(tmp_path_factory.mktemp("app"), tarball, *tools)


@pytest.fixture(scope="session")
def transformers_app(tarball, tmp_path_factory):
    tools = "vite@8", "webpack@5", "webpack-cli@6", locked("@huggingface/transformers")
    return install(tmp_path_factory.mktemp("app"), tarball, *tools)


@pytest.fixture(scope="session")
def offline_browser(playwright):
    browser = launch(playwright)
    yield browser
    browser.close()


@pytest.fixture(scope="session")
def public(tiny_checkpoint, tmp_path_factory):
    """What an app serves beside its code. The model is float32, whose tokens are the same in every runtime."""
    folder = tmp_path_factory.mktemp("public")
    export(tiny_checkpoint, folder / "model", dtypes=["fp32"], progress=False)
    # transformers.js reads the template from here, where published models also have it.
    path = folder / "model/tokenizer_config.json"
    template = json.loads((folder / "model/chat_template.json").read_text())["chat_template"]
    path.write_text(json.dumps(json.loads(path.read_text()) | {"chat_template": template}))
    (folder / "cup.png").write_bytes((PHOTOS / "coffee.png").read_bytes())
    return folder


@pytest.fixture(scope="session")
def tokens(public):
    """Python's answer to the five lines."""
    content = [{"type": "image", "image": public / "cup.png"}, {"type": "text", "text": "What is this?"}]
    model = Model.from_pretrained(public / "model", device="cpu")
    return list(model.generate([{"role": "user", "content": content}], max_new_tokens=6).token_ids)
