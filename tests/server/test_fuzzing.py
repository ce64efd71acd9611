"""Requests that nobody thought of never give a 5xx."""

import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from server.harness import RESPONSES, ask, data_url, picture, png, refusal, serving

# schemathesis seldom gets a message past the first check, so this builds near misses from the words that matter.
WORDS = ["text", "image", "image_url", "image_embeds", "video", "video_url", "url", "base64", "uuid", "detail", "low"]
WORDS += ["layout", "CHW", "width", "fps", "times", "<image>", "\ud800", "\0", "data:,", data_url(png(1, (3, 2)))]
words = st.sampled_from(WORDS)
values = st.recursive(
    words | st.none() | st.booleans() | st.integers() | st.floats(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=2),
    max_leaves=4,
)
parts = st.builds(
    lambda kind, value, more: {"type": kind, kind: value} | more,
    st.sampled_from(WORDS[:6]),
    values,
    st.dictionaries(words, values, max_size=1),
)
extras = st.dictionaries(st.sampled_from(["images", "name", "tool_calls", "role", "content"]), values, max_size=1)


@settings(max_examples=150)
@given(st.lists(parts | st.just(picture(WORDS[-1])), max_size=2), extras)
def test_odd_messages_are_answered_or_refused(client, content, more):
    response = client.chat([ask(*content)[0] | more], max_tokens=1)
    assert response.status_code == 200 or refusal(response)[0] == 400, response.text
    body = json.dumps({"images": content or more.get("images")})
    response = client.post("/v1/features", content=body, headers={"content-type": "application/json"})
    assert response.status_code == 200 or refusal(response)[0] == 400, response.text


KEYS = ["type", "id", "role", "content", "name", "arguments", "call_id", "output", "summary", "text", "function"]
KEYS += ["parameters", "strict", "json_schema", "schema", "properties", "required", "$ref", "enum", "tool_calls"]
KINDS = ["message", "function_call", "function_call_output", "reasoning", "item_reference", "function", "json_schema"]
leaves = st.sampled_from([*KINDS, "assistant", "user", "object", "{}", "#", "\ud800", "", None, True, -1, 1.5])
trees = st.recursive(
    leaves,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=5,
)


def near(*good):
    """Well-formed objects, with a member or two changed."""
    changes = st.dictionaries(st.sampled_from(KEYS), trees, max_size=2)
    return st.builds(lambda fields, changed: fields | changed, st.sampled_from(good), changes)


items = near(
    {"role": "assistant", "content": "a"},
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "a"}]},
    {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "1", "output": "a"},
    {"type": "item_reference", "id": "1"},
)
tools = st.lists(near({"type": "function", "name": "f", "parameters": {"type": "object"}}), min_size=1, max_size=2)
fields = st.one_of(
    st.fixed_dictionaries({"input": st.lists(items, max_size=3).map(lambda rest: [*ask(), *rest])}),
    st.fixed_dictionaries(
        {"tools": tools, "tool_choice": st.just("required") | near({"type": "function", "name": "f"})}
    ),
    st.fixed_dictionaries({"text": st.fixed_dictionaries({"format": near({"type": "json_schema", "schema": {}})})}),
)


@settings(max_examples=200)
@given(fields)
def test_odd_items_tools_and_formats_are_answered_or_refused(scripted, more):
    body = json.dumps({"input": "Hi", "max_output_tokens": 2} | more)
    response = scripted.post(RESPONSES, content=body, headers={"content-type": "application/json"})
    assert response.status_code == 200 or refusal(response)[0] == 400, response.text


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(served, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    with serving(served) as client:
        line = [sys.executable, "-m", "schemathesis.cli", "run", f"{client.url}/openapi.json", "--checks", checks]
        result = subprocess.run([*line, "--max-examples", "100"], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        assert client.metric("inlaid_requests_total", status="500") == 0
        assert client.metric("inlaid_tokens_total", kind="completion") > 0  # some requests reached the model
