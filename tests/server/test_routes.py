"""Vertex AI's route, the routes that answer with arrays, and those for monitoring."""

import base64
import json

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load

from inlaid.families.vertex import Instance
from server.harness import CHAT, ask, data_url, events, picture, png, refusal, serving


def instance(seed, prompt="What is this?"):
    return {"prompt": prompt, "base64_image": base64.b64encode(png(seed)).decode()}


def test_predict_answers_each_instance_in_order(client, direct):
    instances = [instance(1), instance(2, "Is <image-placeholder> like <image-placeholder>?") | {"key": "b"}]
    response = client.post("/predict", json={"instances": instances, "parameters": {"max_new_tokens": 12}})
    expected = [direct.generate(Instance(each), max_new_tokens=12).text.strip() for each in instances]
    assert response.json() == {"predictions": expected} and expected[0] != expected[1]


def test_predict_needs_no_parameters(client, direct):
    expected = direct.generate(ask(picture(1)), max_new_tokens=512).text.strip()
    assert client.post("/predict", json={"instances": [instance(1)]}).json() == {"predictions": [expected]}


@pytest.mark.parametrize(
    ("body", "code", "names"),
    [
        ({"instances": []}, "invalid_option", "instances"),
        ({"instances": [{"prompt": "x"}]}, "invalid_option", "base64_image"),
        ({"instances": [instance(1) | {"base64_image": "!"}]}, "invalid_source", "instances[0]"),
        ({"instances": [instance(1)], "parameters": {"trusted": True}}, "unknown_option", "parameters.trusted"),
    ],
)
def test_predict_says_what_is_wrong_and_where(client, body, code, names):
    response = client.post("/predict", json=body)
    assert refusal(response) == (400, code) and names in response.json()["error"]["message"]


def test_an_instance_may_be_a_whole_chat_request(client):
    request = {"messages": ask(picture(1)), "max_tokens": 8}
    chat, expected = request | {"@requestFormat": "chatCompletions"}, client.post(CHAT, json=request).json()
    completion = client.post("/predict", json={"instances": [chat]}).json()["predictions"]
    assert (completion["choices"], completion["usage"]) == (expected["choices"], expected["usage"])
    streamed = events(client.post("/predict", json={"instances": [chat | {"stream": True}]}))
    assert streamed[-2]["inlaid"]["token_ids"] == expected["inlaid"]["token_ids"]
    for instances in ([chat, instance(1)], [chat | {"@requestFormat": "other"}]):
        assert refusal(client.post("/predict", json={"instances": instances})) == (400, "invalid_option")
    assert refusal(client.post("/predict", json={"instances": [chat | {"trusted": True}]})) == (400, "unknown_option")


def test_vertex_may_be_pointed_at_the_chat_route(served):
    with serving(served, predict_route=CHAT) as client:
        assert client.chat(ask()).json()["object"] == "chat.completion"


@pytest.mark.parametrize("options", [{}, {"max_image_tokens": 4}, {"do_image_splitting": False}])
def test_features_are_the_encoders(client, direct, options):
    images = [data_url(png(1)), picture(2), {"type": "image", "image": data_url(png(3, (30, 200)))}]
    features = load(client.post("/v1/features", json={"images": images, **options}).content)
    assert sorted(features) == ["0", "1", "2"]
    for number, expected in enumerate(direct.encode(images, **options)):
        np.testing.assert_array_equal(features[str(number)], expected, strict=True)


@pytest.mark.parametrize("options", [{}, {"pixels": False}, {"max_image_tokens": 4}])
def test_tensors_are_the_processors(client, direct, tmp_path, options):
    messages = ask(picture(1), picture(data_url(png(2, (30, 200)))))
    expected = direct.processor(messages, **options)
    (path := tmp_path / "answer").write_bytes(
        client.post("/v1/tensors", json={"messages": messages, **options}).content
    )
    with safe_open(path, "numpy") as file:
        assert set(file.keys()) == set(expected)
        for name, tensor in expected.items():
            np.testing.assert_array_equal(file.get_tensor(name), tensor, strict=True)
        notes = {name: json.loads(text) for name, text in file.metadata().items()}
    assert notes["hashes"] == expected.hashes
    assert notes["placeholders"]["image"] == [
        {"offset": span.offset, "length": span.length, "is_embed": span.is_embed.tolist()}
        for span in expected.placeholders["image"]
    ]


def test_metrics_count_requests_and_tokens(served):
    with serving(served) as client:
        usages = [client.chat(ask(picture(1)), cache_salt="metrics" * 4).json()["usage"] for _ in range(2)]
        client.chat([])
        client.get("/a-path-of-the-clients-own")
        assert client.metric("inlaid_requests_total", route=CHAT, status="200") == 2
        assert client.metric("inlaid_requests_total", route=CHAT, status="400") == 1
        assert client.metric("inlaid_tokens_total", kind="completion") == 16
        assert client.metric("inlaid_tokens_total", kind="prompt") == 2 * usages[0]["prompt_tokens"]
        assert client.metric("inlaid_tokens_total", kind="cached") == usages[0]["prompt_tokens"] - 1
        assert client.metric("inlaid_encoded_tiles_total") == 5
        assert client.metric("inlaid_first_token_seconds_count") == 2
        assert client.metric("inlaid_cache_bytes") == served.processor.cache_size
        assert "clients-own" not in client.get("/metrics").text


def test_the_openapi_document_has_every_route(client):
    posted = {CHAT, "/v1/responses", "/predict", "/v1/features", "/v1/tensors"}
    read = {"/v1/models", "/v1/models/{name}", "/health", "/ready", "/metrics"}
    assert set(client.get("/openapi.json").json()["paths"]) == posted | read
    assert "/openapi.json" in client.get("/docs").text
