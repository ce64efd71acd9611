"""`inlaid serve` as a process."""

import base64
import signal
import socket
import subprocess
import sys
from argparse import ArgumentParser

import psutil
import pytest

from inlaid import InputError
from inlaid.families.vertex import Instance
from inlaid.server.command import add_arguments, read_settings
from server.harness import ask, command, command_line, data_url, events, free_port, picture, png, refusal, until


def parse(*arguments):
    parser = ArgumentParser()
    parser.add_argument("model")
    add_arguments(parser)
    return parser.parse_args(["team/tiny", *arguments])


def test_only_a_loopback_server_without_keys_reuses_exchanges(monkeypatch):
    monkeypatch.delenv("INLAID_API_KEY", raising=False)
    cases = [((), True), ((), False), (("--api-key=a",), True)]
    assert [read_settings(parse(*flags), loopback).reuse_exchanges for flags, loopback in cases] == [True, False, False]


def test_sigterm_lets_a_request_finish(served_folder, direct, site, tmp_path, background):
    site.pages["/a.png"] = png(1)
    site.answering.clear()
    flags = "--port", 0, "--allow-media-host", site.host
    with command(tmp_path / "log", served_folder, *flags) as (process, client):
        begun = background(client.chat, ask(picture(f"{site.url}/a.png")), stream=True)
        until(lambda: site.requests)
        process.send_signal(signal.SIGTERM)
        until(lambda: client.get("/ready").status_code == 503)
        assert client.get("/health").status_code == 200
        assert refusal(client.chat(ask())) == (503, "shutting_down")
        site.answering.set()
        expected = direct.generate(ask(picture(1)), max_new_tokens=8).token_ids
        assert events(begun.result())[-2]["inlaid"]["token_ids"] == expected
        assert process.wait() == 0


def test_it_keeps_to_loopback_and_logs_nothing_that_a_client_wrote(served_folder, site, tmp_path):
    log, flags = tmp_path / "log", ("--port", 0, "--allow-media-host", site.host, "--limit", "items=1")
    with command(log, served_folder, *flags, INLAID_API_KEY="private-key") as (process, client):
        listening = [each.laddr.ip for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        assert client.chat(ask()).status_code == 401
        client.headers["authorization"] = "Bearer private-key"
        responses = [
            client.chat(ask(picture(1, uuid="private"), text="private"), cache_salt="private" * 4, stream=True),
            client.chat(ask(picture(f"{site.url}/private"))),
            client.chat(ask(picture(1), picture(2))),
            client.chat([{"role": "private", "content": "private"}], private="private"),
            client.post("/private?private", json={}),
        ]
        assert [response.status_code for response in responses] == [200, 400, 400, 400, 404]
        process.terminate()
        process.wait()
    text = log.read_text()
    assert "/v1/chat/completions 200" in text and "private" not in text and data_url(png(1))[22:60] not in text


def test_vertex_gives_the_port_and_the_routes(served_folder, direct, tmp_path):
    port = free_port()
    route = "/v1/endpoints/12/deployedModels/34"
    variables = {"AIP_HTTP_PORT": str(port), "AIP_HEALTH_ROUTE": route, "AIP_PREDICT_ROUTE": f"{route}:predict"}
    instance = {"prompt": "What is this?", "base64_image": base64.b64encode(png(1)).decode()}
    with command(tmp_path / "log", served_folder, **variables) as (_, client):
        assert client.base_url.port == port and client.get(route).status_code == 200
        response = client.post(f"{route}:predict", json={"instances": [instance], "parameters": {"max_new_tokens": 8}})
    assert response.json() == {"predictions": [direct.generate(Instance(instance), max_new_tokens=8).text.strip()]}


def test_a_taken_port_fails_before_the_model_is_looked_for(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = command_line(tmp_path / "absent", "--port", taken.getsockname()[1])
        result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode and "cannot listen" in result.stderr and "Traceback" not in result.stderr


def test_without_the_extra_the_error_names_it():
    script = (
        "import sys; sys.modules.update(fastapi=None, uvicorn=None, starlette=None, pydantic=None)\n"
        "from inlaid.server import command; command.run(None, None)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "InlaidError: the server needs fastapi, uvicorn: install the `server` extra" in result.stderr


def test_keys_come_from_flags_or_else_the_environment(monkeypatch):
    monkeypatch.setenv("INLAID_API_KEY", "a, b")
    assert read_settings(parse(), True).api_keys == ["a", "b"]
    assert read_settings(parse("--api-key", "c", "--api-key", "d"), True).api_keys == ["c", "d"]
    monkeypatch.setenv("INLAID_API_KEY", "")
    with pytest.raises(InputError, match="api_keys"):
        read_settings(parse(), True)


def test_names_are_checked_on_loopback_or_when_some_are_given():
    assert read_settings(parse(), True).host_names == []
    assert read_settings(parse(), False).host_names == ["*"]
    assert read_settings(parse("--allow-host", "API.example"), False).host_names == ["api.example"]
