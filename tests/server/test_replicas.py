"""Two Ray Serve replicas on this machine."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from server.harness import Client, ask, events, free_port, picture, refusal, until
from support.site import Site

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def replicas(served_folder):
    pytest.importorskip("ray.serve", reason="needs the `ray` extra")
    port = free_port()
    # Not tmp_path: Ray's sockets need a short path.
    with TemporaryDirectory() as home, Site() as proxy:
        # Without this file Ray asks the clouds' metadata services where it is, even with usage stats off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        local = {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        local["ORT_DISABLE_TELEMETRY"] = "1"
        # Any request for another host would come to this proxy, and go no further.
        local |= {"http_proxy": proxy.url, "https_proxy": proxy.url, "no_proxy": "127.0.0.1,localhost"}
        line = [sys.executable, Path(__file__).with_name("two_replicas.py"), served_folder, str(port), home]
        with subprocess.Popen(line, env=os.environ | local, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert b"serving\n" in process.stdout
            with Client(f"http://127.0.0.1:{port}") as client:
                client.headers["authorization"] = "Bearer key"
                yield client
            process.communicate()
        assert proxy.requests == []


def test_both_replicas_give_the_direct_answer(replicas, direct, background):
    question = ask(picture(1))
    expected, encoded = direct.generate(question, max_new_tokens=8).token_ids, 0
    for _ in range(40):  # one at a time, so that each replica encodes the picture exactly once
        reply = events(replicas.chat(question, stream=True))[-2]["inlaid"]
        assert reply["token_ids"] == expected
        encoded += reply["encoded_tiles"]
    assert encoded == 2 * 5
    calls = [background(replicas.chat, question) for _ in range(16)]
    assert [call.result().json()["inlaid"]["token_ids"] for call in calls] == [expected] * 16


def test_the_rules_hold_behind_rays_proxy(replicas, site):
    assert replicas.get("/ready").status_code == 200
    assert refusal(replicas.chat(ask(), headers={"authorization": "Bearer other"})) == (401, "invalid_api_key")
    assert refusal(replicas.chat(ask(picture(site.url)), stream=True)) == (400, "source_refused")
    assert refusal(replicas.chat(ask(text="x" * 400_001))) == (400, "limit")


def test_a_disconnect_reaches_the_replica(replicas):
    body = {"messages": ask(), "stream": True, "max_tokens": 4000, "min_new_tokens": 4000}
    with replicas.stream("POST", "/v1/chat/completions", json=body) as response:
        next(response.iter_lines())
    until(lambda: replicas.metric("inlaid_requests_total", status="499") == 1)
