"""What a stranger cannot make the server do. Every host and file here is the test's own."""

import logging
import struct
import zlib

import pytest

from inlaid import InlaidError, InputError, Model
from inlaid.server import LIMITS, Settings
from server.harness import (
    CHAT,
    Brake,
    MediaSite,
    ask,
    data_url,
    events,
    picture,
    png,
    refusal,
    serving,
    status_of,
    until,
)

ORIGIN = "https://app.example"
BODIES = {
    CHAT: lambda part: {"messages": ask(part), "max_tokens": 2},
    "/v1/responses": lambda part: {"input": ask(part), "max_output_tokens": 2},
    "/v1/tensors": lambda part: {"messages": ask(part)},
    "/v1/features": lambda part: {"images": [part]},
}


def spellings(source):
    return [picture(source), *({"type": "image", key: source} for key in ("image", "url", "path"))]


@pytest.mark.parametrize("route", BODIES)
def test_no_url_is_fetched_by_default(client, site, route):
    site.pages["/a.png"] = png(1)
    for part in spellings(f"{site.url}/a.png"):
        assert refusal(client.post(route, json=BODIES[route](part))) == (400, "source_refused")
    assert site.requests == []


@pytest.mark.parametrize("route", BODIES)
def test_a_local_file_is_refused_just_as_one_that_is_not_there(client, tmp_path, route):
    (tmp_path / "a.png").write_bytes(png(1))
    answers = []
    for path in (tmp_path / "a.png", tmp_path / "absent.png"):
        responses = [
            client.post(route, json=BODIES[route](p)) for s in (str(path), path.as_uri()) for p in spellings(s)
        ]
        assert {refusal(response) for response in responses} == {(400, "source_refused")}
        answers.append([response.text for response in responses])
    assert answers[0] == answers[1]


def test_a_named_host_is_fetched_and_every_redirect_is_checked(served, direct, site, tmp_path):
    (file := tmp_path / "a.png").write_bytes(png(1))
    with MediaSite() as other, serving(served, media_hosts=[site.host]) as client:
        other.pages["/a.png"] = png(1)
        site.pages |= {"/a.png": png(1), "/near": "/a.png", "/far": f"{other.url}/a.png", "/then-far": "/far"}
        site.pages |= {"/file": file.as_uri(), "/loop": "/loop"}
        expected = direct.generate(ask(picture(1)), max_new_tokens=8).token_ids
        for path in ("/a.png", "/near"):
            assert client.chat(ask(picture(site.url + path))).json()["inlaid"]["token_ids"] == expected
        refused = [site.url + path for path in ("/far", "/then-far", "/file")]
        for url in (*refused, f"{other.url}/a.png", f"http://{site.host}@{other.host}/a.png"):
            assert refusal(client.chat(ask(picture(url)))) == (400, "source_refused")
        for path in ("/loop", "/absent"):
            assert refusal(client.chat(ask(picture(site.url + path)))) == (400, "download_failed")
        assert other.requests == []


def declaring(width, height):
    """A small PNG whose header claims another size. Decoding it would fail with another error."""
    data = bytearray(png(1))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return picture(data_url(data))


@pytest.mark.parametrize(
    ("parts", "limit"),
    [
        ([declaring(16_000, 16_000)], "image_pixels"),
        ([declaring(7_000, 7_000 + n) for n in range(6)], "request_pixels"),
        ([picture(data_url(png(1, (2, 2))))] * 65, "items"),
        ([{"type": "text", "text": "x" * 400_001}], "prompt_characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_request_that_is_too_large_is_refused_before_decoding(client, parts, limit):
    response = client.chat(ask(*parts))
    assert refusal(response) == (400, "limit") and response.json()["error"]["details"]["limit"] == limit


def test_a_download_is_held_to_the_limit_on_bytes(served_folder, site):
    site.pages["/a.png"] = png(1)
    model = Model.from_pretrained(served_folder, limits={**LIMITS, "file_bytes": 1000})
    with serving(model, media_hosts=[site.host]) as client:
        assert client.chat(ask(picture(f"{site.url}/a.png"))).json()["error"]["details"]["limit"] == "file_bytes"


@pytest.mark.parametrize("route", BODIES)
@pytest.mark.parametrize(
    "name", ["trusted", "allowed_hosts", "limits", "size", "images_kwargs", "chat_template", "cache", "share_uuids"]
)
def test_a_client_cannot_set_the_operators_options(client, route, name):
    assert refusal(client.post(route, json=BODIES[route](picture(1)) | {name: True})) == (400, "unknown_option")


def test_max_length_cannot_go_past_the_context(client):
    response = client.chat(ask(text="x" * 5000), max_length=10**9)
    assert refusal(response) == (400, "too_long") and response.json()["error"]["details"]["max_length"] == 4096


def test_a_body_is_refused_before_it_has_all_arrived(served):
    with serving(served, body_bytes=1000) as client:
        assert status_of(client.begin(b"", "content-length: 1001")) == 413
        assert status_of(client.begin((b"1f4\r\n" + b" " * 500 + b"\r\n") * 3, "transfer-encoding: chunked")) == 413
        assert refusal(client.chat(ask(text="x" * 5_000_000))) == (413, "body_too_large")
        assert client.chat(ask()).status_code == 200


def test_a_body_of_very_many_values_is_not_parsed(client):
    assert refusal(client.chat([[]] * 150_000)) == (413, "body_too_large")


def test_a_body_that_stalls_loses_its_place(served):
    with serving(served, body_seconds=0.05) as client:
        assert status_of(client.begin(b"{", "content-length: 100")) == 408
        assert client.metric("inlaid_waiting_requests") == 0


def test_a_key_guards_all_but_health_and_docs(served):
    with serving(served, api_keys=["first", "second"]) as client:
        for given in (None, b"Bearer", b"Bearer firs", b"Basic first", b"first", b"Bearer \xe9"):
            headers = {"authorization": given} if given else {}
            responses = [client.post(route, json={}, headers=headers) for route in (*BODIES, "/predict")]
            responses += [client.get(route, headers=headers) for route in ("/v1/models", "/metrics")]
            assert {refusal(response) for response in responses} == {(401, "invalid_api_key")}
            assert responses[0].headers["www-authenticate"] == "Bearer"
        assert status_of(client.begin(b"", "content-length: 100")) == 401
        assert {client.get(route).status_code for route in ("/health", "/ready", "/docs", "/openapi.json")} == {200}
        assert client.chat(ask(), headers={"authorization": "bearer second"}).status_code == 200


def test_only_the_servers_own_names_are_answered(served):
    with serving(served, host_names=["proxy.example"]) as client:
        for host in ("localhost:1", "LOCALHOST", "127.0.0.1", "[::1]:8000", "proxy.example:443"):
            assert client.get("/v1/models", headers={"host": host}).status_code == 200
        for host in ("rebound.example", "localhost.rebound.example", "127.0.0.1.rebound.example:80", ""):
            headers = {"host": host, "origin": f"http://{host}"}
            assert refusal(client.chat(ask(), headers=headers)) == (403, "host_refused")


@pytest.mark.parametrize("kind", [None, "text/plain", "application/x-www-form-urlencoded", "multipart/form-data"])
def test_a_form_cannot_post(client, kind):
    response = client.post(CHAT, content='{"messages": []}', headers={"content-type": kind} if kind else {})
    assert refusal(response) == (415, "unsupported_media_type")


def preflight(client, route, origin):
    asked = {"method": "POST", "headers": "authorization,content-type,x-stainless-os", "private-network": "true"}
    headers = {f"access-control-request-{name}": value for name, value in asked.items()}
    return client.options(route, headers=headers | {"origin": origin})


def test_no_other_origin_is_served_by_default(client):
    for origin in (ORIGIN, "null", "http://127.0.0.1:1"):
        assert "access-control-allow-origin" not in preflight(client, CHAT, origin).headers
        assert refusal(client.chat(ask(), headers={"origin": origin})) == (403, "origin_refused")
    assert client.chat(ask(), headers={"origin": client.url}).status_code == 200


def test_a_named_origin_can_read_answers_and_refusals(served):
    with serving(served, allowed_origins=[ORIGIN], api_keys=["key"]) as client:
        page = {"origin": ORIGIN, "authorization": "Bearer key"}
        responses = [preflight(client, route, ORIGIN) for route in BODIES]
        responses += [client.chat(ask(), page, stream=True), client.get("/ready", headers={"origin": ORIGIN})]
        responses += [client.chat([], page), client.chat(ask(), {"origin": ORIGIN})]
        assert [response.status_code for response in responses] == [200] * 6 + [400, 401]
        assert {response.headers["access-control-allow-origin"] for response in responses} == {ORIGIN}
        assert responses[-1].headers["access-control-expose-headers"] == "retry-after"
        assert refusal(client.chat(ask(), page | {"origin": ORIGIN + ".other.example"})) == (403, "origin_refused")


class Failing(Brake):
    """Raises `error` where the brake would hold."""

    def __init__(self, model, after, error):
        super().__init__(model, after)
        self.error = error

    def samples(self, messages, n, *, cancel, **options):
        self.checks = 0
        return self._model.samples(messages, n, cancel=self, **options)

    def is_set(self):
        self.checks += 1
        if self.checks > self.after:
            raise self.error


@pytest.mark.parametrize(("kind", "code"), [(KeyError, "internal"), (InlaidError, "runtime")])
def test_a_failure_is_told_to_the_client_and_logged_without_its_message(served, caplog, kind, code):
    error = kind("runtime", "private words")
    with caplog.at_level(logging.DEBUG, "inlaid.server"):
        with serving(Failing(served, 0, error)) as client:
            assert refusal(client.chat(ask(), stream=True)) == (500, code)
        with serving(Failing(served, 30, error)) as client:
            first, *_, last = events(client.chat(ask(), stream=True, max_tokens=100))
            assert "choices" in first and (last["error"]["code"], last["error"]["type"]) == (code, "server_error")
            until(lambda: client.metric("inlaid_requests_total", status="500") == 1)
    assert "in is_set" in caplog.text and "private" not in caplog.text


@pytest.mark.parametrize(
    "settings",
    [
        {"api_keys": "one-key"},
        {"api_keys": [""]},
        {"allowed_origins": ["*"]},
        {"allowed_origins": [f"{ORIGIN}/page"]},
        {"media_hosts": ["https://cdn.example"]},
        {"concurrency": 0},
        {"predict_route": "predict"},
    ],
    ids=str,
)
def test_settings_that_would_not_do_what_they_seem_to_are_refused(settings):
    with pytest.raises(InputError):
        Settings(**settings)
