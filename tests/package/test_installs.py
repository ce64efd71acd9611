"""Installing from a git URL, and with pip."""

import json
import shutil
import sys

import pytest

from support.consumers import FIVE_LINES, install, node, run
from support.paths import ROOT

pytestmark = pytest.mark.slow

SCRIPT = """\
import shutil, sys
from inlaid import Model
assert shutil.which("node") is None
content = [{"type": "image", "image": sys.argv[1] + "/cup.png"}, {"type": "text", "text": "What is this?"}]
reply = Model.from_pretrained(sys.argv[1] + "/model").generate([{"role": "user", "content": content}], max_new_tokens=6)
print(list(reply.token_ids))
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the working tree's sources, with nothing built."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout.splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=Test", "-c", "user.email=test@example.test", "commit", "-m", "Sources", cwd=folder)
    return folder


def test_npm_installs_from_a_git_url(repository, tmp_path, public, tokens):
    app = install(tmp_path, f"git+{repository.as_uri()}", npm_config_allow_git="all")
    done = node(app, FIVE_LINES % {"package": "inlaid", "model": public / "model", "photo": public / "cup.png"})
    assert json.loads(done.stdout)["tokens"] == tokens


def test_pip_installs_from_a_git_url_and_a_wheel_with_no_node(repository, tmp_path, public, tokens):
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    programs = tmp_path / "venv/bin"
    (programs / "git").symlink_to(shutil.which("git"))

    def there(program, *arguments):
        return run(programs / program, *arguments, cwd=tmp_path, PATH=str(programs), PYTHONPATH="").stdout

    there("pip", "wheel", "--no-deps", repository)
    for source in (*tmp_path.glob("*.whl"), f"git+{repository.as_uri()}"):
        there("pip", "install", "--no-compile", source)
        assert json.loads(there("python", "-c", SCRIPT, public)) == tokens
        assert "export" in there("inlaid", "--help")
        there("pip", "uninstall", "--yes", "inlaid")
