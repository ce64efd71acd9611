"""OpenAI's Python and Node clients talk about a photo with the real model."""

import json
import os
import subprocess
from pathlib import Path

import openai
import pytest

from inlaid import Model
from inlaid.server import LIMITS
from server.harness import ask, data_url, serving
from support.paths import PHOTOS

PHOTO = PHOTOS / "coffee.png"
FIRST, SECOND = "What drink is this?", "What is next to the cup on the saucer?"


@pytest.fixture(scope="module")
def real(real_model_folder):
    with serving(Model.from_pretrained(real_model_folder, limits=LIMITS), api_keys=["python", "node"]) as client:
        yield f"{client.url}/v1"


def in_python(url):
    with openai.OpenAI(base_url=url, api_key="python") as client:
        part = {"type": "image_url", "image_url": {"url": data_url(PHOTO.read_bytes()), "detail": "low"}}
        messages = ask(part, text=FIRST)
        model = client.models.list().data[0].id
        options = {"model": model, "max_completion_tokens": 16, "extra_body": {"max_image_tokens": 64}}
        whole = client.chat.completions.create(messages=messages, **options)
        messages += [whole.choices[0].message, {"role": "user", "content": SECOND}]
        with client.chat.completions.stream(
            messages=messages, stream_options={"include_usage": True}, **options
        ) as stream:
            for _ in stream:
                pass
            return whole.model_dump(), stream.current_completion_snapshot.model_dump()


def in_node(url):
    line = ["node", Path(__file__).with_name("two_turns.mjs"), PHOTO, FIRST, SECOND]
    environment = os.environ | {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "node"}
    return json.loads(subprocess.run(line, env=environment, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("chat", [in_python, in_node])
def test_two_turns_about_a_photo(real, chat):
    first, second = chat(real)
    assert any(word in first["choices"][0]["message"]["content"].lower() for word in ("coffee", "espresso"))
    assert "spoon" in second["choices"][0]["message"]["content"].lower()
    assert first["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    assert second["usage"]["prompt_tokens_details"]["cached_tokens"] >= first["usage"]["prompt_tokens"]
