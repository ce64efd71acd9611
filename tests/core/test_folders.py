"""Model folders as people have them: in every layout, and with each kind of bad file."""

import codecs
import json

import pytest

from support.conversations import assert_same, png, user, variant
from support.hub import PAGE
from support.loads import edit, failure

MESSAGES = [user(png(), "Hi\nthere")]
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


def take(path):
    text = path.read_text()
    path.unlink()
    return text


def template_in_json(folder):
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": take(folder / "chat_template.jinja")}))
    edit(folder / "tokenizer_config.json", chat_template="the tokenizer's own, for text alone")


def template_in_the_tokenizer(folder):
    edit(folder / "tokenizer_config.json", chat_template=take(folder / "chat_template.jinja"))


def named_templates(folder):
    named = [{"name": "rag", "template": "x"}, {"name": "default", "template": take(folder / "chat_template.jinja")}]
    edit(folder / "tokenizer_config.json", chat_template=named)


def nested_image_settings(folder):
    edit(folder / "processor_config.json", image_processor=json.loads(take(folder / "preprocessor_config.json")))


def whole_numbers_with_a_point(folder):
    for path in folder.glob("*processor_config.json"):
        path.write_text(json.dumps(json.loads(path.read_text(), parse_int=float)))


def saved_on_windows(folder):
    template = folder / "chat_template.jinja"
    template.write_text("{# a comment #}\n" + template.read_text().replace("\\n", "\n") + "\n")
    for path in [*folder.glob("*.json"), template]:
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))


@pytest.mark.parametrize(
    "change",
    [
        template_in_json,
        template_in_the_tokenizer,
        named_templates,
        nested_image_settings,
        whole_numbers_with_a_point,
        saved_on_windows,
    ],
)
def test_every_layout_gives_the_same_tensors(runtime, tiny, tiny_checkpoint, tmp_path, change):
    folder = variant(tiny_checkpoint, tmp_path / "a model #1")
    (folder / "chat_template.jinja").write_text(json.loads(take(folder / "chat_template.json"))["chat_template"])
    change(folder)
    ours, expected = runtime.processor(folder)(MESSAGES), tiny(MESSAGES)
    assert_same(ours, expected)
    assert ours.hashes == expected.hashes


@pytest.mark.parametrize(
    ("name", "content", "code", "words"),
    [
        ("tokenizer.json", LFS, "model_file_lfs", "git lfs pull"),
        ("onnx/embed_tokens_int8.onnx", LFS, "model_file_lfs", "embed_tokens_int8.onnx"),
        ("processor_config.json", PAGE, "model_file_html", "processor_config.json is an HTML page"),
        ("config.json", b'{"model_type": ', "model_file_damaged", "config.json"),
        ("tokenizer.json", b'{"model": ', "model_file_damaged", "tokenizer.json"),
        ("onnx/vision_encoder_int8.onnx", b"cut short", "model_file_damaged", "has 9 bytes"),
        ("tokenizer.json", None, "model_file_missing", "tokenizer.json"),
        ("preprocessor_config.json", None, "model_file_missing", "preprocessor_config.json"),
        ("inlaid.json", b'{"format": 99}', "model_format", "upgrade"),
        ("config.json", b'{"model_type": "mystery"}', "unknown_model", "'mystery', and the supported types are"),
        ("preprocessor_config.json", b'{"do_center_crop": true}', "unsupported_setting", "do_center_crop"),
    ],
)
def test_each_bad_file_has_its_own_error(runtime, tiny_folder, tmp_path, name, content, code, words):
    path = variant(tiny_folder, tmp_path / "model") / name
    path.unlink() if content is None else path.write_bytes(content)
    assert words in failure(code, runtime.model, tmp_path / "model")


def test_javascript_says_how_to_export_a_checkpoint(javascript, tiny_checkpoint):
    assert "inlaid export" in failure("model_file_missing", javascript.model, tiny_checkpoint)
