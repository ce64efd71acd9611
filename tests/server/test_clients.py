"""Popular clients work against `inlaid serve` with their defaults: pictures, streams, schemas and tools."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from server.harness import ask, command, data_url, picture, png
from server.scripts import OUTCOMES, SCRIPTS
from support.paths import ROOT
from support.site import Site

CLIENTS = Path(__file__).with_name("clients")


@pytest.fixture(scope="module")
def server(scripted_folder, tmp_path_factory):
    with command(tmp_path_factory.mktemp("server") / "log", scripted_folder, "--port=0", "--name=scripted") as running:
        yield running[1]


@pytest.fixture(scope="module")
def talk(server):
    """Runs a script of clients, and gives what each of them got. A proxy notes any request for another host."""
    with Site() as proxy:
        given = {
            "baseURL": f"{server.url}/v1",
            "model": "scripted",
            "picture": data_url(png(1, (9, 9))),
            "scripts": SCRIPTS,
        }
        environment = {"http_proxy": proxy.url, "https_proxy": proxy.url, "no_proxy": "127.0.0.1"}
        environment |= {"PATH": os.environ["PATH"], "LITELLM_LOCAL_MODEL_COST_MAP": "True"}

        def run(program, script, *more):
            line = [program, CLIENTS / script, json.dumps(given), *more]
            printed = subprocess.run(line, env=environment, stdout=subprocess.PIPE, check=True).stdout
            assert proxy.requests == []
            return json.loads(printed.splitlines()[-1])

        yield run


def test_a_follow_up_is_fast_with_no_option(server):
    question = ask(picture(1), text=SCRIPTS["result"])
    first = server.chat(question, max_tokens=None).json()
    second = server.chat([*question, first["choices"][0]["message"], *ask()]).json()
    assert second["usage"]["prompt_tokens_details"]["cached_tokens"] > first["usage"]["prompt_tokens"]


def test_openais_python_client(talk):
    assert talk(sys.executable, "in_python.py", "openai") == [OUTCOMES] * 2


def test_openais_node_client_and_the_ai_sdk(talk):
    assert talk("node", "in_node.mjs") == [OUTCOMES] * 4


@pytest.mark.slow
@pytest.mark.parametrize("client", ["langchain", "litellm"])
def test_the_frameworks(talk, client):
    assert talk(ROOT / ".cache/clients/bin/python", "in_python.py", client) == [OUTCOMES] * 2
