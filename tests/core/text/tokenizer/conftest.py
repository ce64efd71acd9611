"""Each host is a function: it takes a tokenizer file and a list of calls, and gives the calls' results."""

import json
import subprocess
from pathlib import Path

import pytest

from inlaid.core.host.values import HostFailure
from inlaid.native.tokenizer import Tokenizer
from support.paths import EXTRA_MODELS, ROOT
from support.real_model import smolvlm_configs


class Node:
    def __init__(self, folder):
        self.script, self.file = folder / "driver.mjs", folder / "tokenizer"
        options = ["--bundle", "--platform=node", "--format=esm", "--log-level=error", f"--outfile={self.script}"]
        subprocess.run(
            [ROOT / "node_modules/.bin/esbuild", Path(__file__).with_name("driver.ts"), *options], check=True
        )

    def __call__(self, data, calls, overrides=None, tiktoken=None):
        self.file.write_bytes(data)
        job = json.dumps({"file": str(self.file), "overrides": overrides or {}, "tiktoken": tiktoken, "calls": calls})
        done = subprocess.run(
            ["node", self.script], input=job.encode(), stdout=subprocess.PIPE, check=True, timeout=120
        )
        answer = json.loads(done.stdout)
        if "failure" in answer:
            raise HostFailure(*answer["failure"])
        return answer["results"]


def in_python(data, calls, overrides=None, tiktoken=None):
    tokenizer = Tokenizer(data, overrides or {}, tiktoken)
    members = [(getattr(tokenizer, name), args) for name, *args in calls]
    return [member(*args) if callable(member) else member for member, args in members]


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    return Node(tmp_path_factory.mktemp("tokenizer"))


@pytest.fixture(scope="session")
def python():
    return in_python


@pytest.fixture(params=["python", "node"])
def host(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def published():
    """Gives the folder of a published tokenizer, by name."""

    def find(name):
        if name == "smolvlm":
            return smolvlm_configs()
        if not (EXTRA_MODELS / name).is_dir():
            pytest.skip(f"INLAID_TEST_MODELS has no {name}")
        return EXTRA_MODELS / name

    return find
