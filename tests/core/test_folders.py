"""Model folders as people have them: on disk, on a static host, and on a hub (a stand-in, on loopback)."""

import codecs
import json
import os
import shutil
import subprocess
import sys
from hashlib import sha1

import pytest

from inlaid import InlaidError
from support.conversations import assert_same, png, user, variant
from support.site import Site

MESSAGES = [user(png(), "Hi\nthere")]
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
PAGE = b"\n<!DOCTYPE html><html><title>Sign in</title>"
CORS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Headers": "authorization",
    "Access-Control-Expose-Headers": "*",
}


def failure(code, call, *arguments, **options):
    with pytest.raises(InlaidError) as caught:
        call(*arguments, **options)
    assert caught.value.code == code, caught.value
    return caught.value.message


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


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


def test_a_static_host_that_answers_everything_with_its_index_page(javascript, tiny_folder):
    def answer(request):
        path = tiny_folder / request.path.removeprefix("/model/")
        request.send_file(path) if path.is_file() else request.answer(200, PAGE, {"Content-Type": "text/html"})

    with Site(CORS) as site:
        site.routes["/"] = answer
        assert javascript.model(f"{site.url}/model").generate(MESSAGES, max_new_tokens=2).token_ids
        assert "config.json is an HTML page" in failure("model_file_html", javascript.model, f"{site.url}/wrong")


def test_a_hosted_file_downloads_once_until_it_changes(javascript, tiny_folder, tmp_path):
    folder = variant(tiny_folder, tmp_path / "model")
    with Site(CORS) as site:
        url = site.mount(folder)
        source = "(url) => Promise.all([1, 2].map(() => inlaid.Model.fromPretrained(url, { token: 'secret' })))"
        length = javascript.run(source, url)[0].processor.count(MESSAGES)
        edit(folder / "processor_config.json", image_seq_len=1)
        assert javascript.model(url).processor.count(MESSAGES) < length
        assert (site.downloads("vision_encoder_int8.onnx"), site.downloads("/processor_config.json")) == (1, 2)
        assert not any("authorization" in headers for _, _, headers in site.requests)
    assert javascript.model(url).processor.count(MESSAGES) < length  # with the host gone


class Hub(Site):
    """One repository, whose large files are behind a redirect to another host."""

    def __init__(self, revisions):
        super().__init__(CORS)
        self.revisions, self.token, self.spoil = revisions, None, {}
        self.storage = Site(CORS | {"Access-Control-Allow-Headers": "*"})
        self.routes["/"] = self.resolve

    def resolve(self, request):
        if request.command == "OPTIONS":
            return request.answer(204)
        _, owner, _, _, revision, name = request.path.split("/", 5)
        commits = {sha1(key.encode()).hexdigest(): key for key in self.revisions}
        revision = commits.get(revision, revision)
        if owner != "someone" or revision not in self.revisions:
            return request.answer(
                404, b"", {"X-Error-Code": "RevisionNotFound" if owner == "someone" else "RepoNotFound"}
            )
        if self.token and request.headers["authorization"] != f"Bearer {self.token}":
            return request.answer(401, b"", {"X-Error-Code": "GatedRepo"})
        path, headers = self.revisions[revision] / name, {"X-Repo-Commit": sha1(revision.encode()).hexdigest()}
        if not path.is_file():
            return request.answer(404, b"", headers | {"X-Error-Code": "EntryNotFound"})
        data = path.read_bytes()
        headers["ETag"] = f'"{sha1(data).hexdigest()}"'
        if name in self.spoil:
            body, length = self.spoil[name]
            return request.answer(200, body, headers, length)
        if name.endswith((".onnx", ".safetensors")):
            location = self.storage.mount(path).replace("127.0.0.1", "localhost")
            linked = {"Location": location, "X-Linked-ETag": headers["ETag"], "X-Linked-Size": str(len(data))}
            return request.answer(302, b"", headers | linked)
        return request.answer(200, data, headers)

    def close(self):
        super().close()
        self.storage.close()


SERVE_LOADS = """
import json, pickle, sys
import huggingface_hub.file_download, inlaid
huggingface_hub.file_download.time.sleep = lambda seconds: None  # between its retries
for line in sys.stdin:
    name, options = json.loads(line)
    try:
        processor = inlaid.Model.from_pretrained(name, **options).processor
        messages, pickled = [{"role": "user", "content": "x"}], pickle.dumps(processor)
        assert b"secret" not in pickled  # the token
        assert pickle.loads(pickled).count(messages) == processor.count(messages)
        print(processor.count(messages))
    except inlaid.InlaidError as error:
        print(json.dumps([error.code, error.message]))
    sys.stdout.flush()
"""


@pytest.fixture
def hub(tiny_folder, tiny_checkpoint, tmp_path):
    other = variant(tiny_folder, tmp_path / "other")
    (other / "chat_template.jinja").write_text("{{ messages[0].content }}")
    with Hub({"main": tiny_folder, "v2": other, "raw": tiny_checkpoint}) as started:
        yield started


@pytest.fixture
def load(runtime, hub, tmp_path):
    """Loads a model from the hub, and gives a short prompt's length."""
    if runtime.name != "python":
        yield lambda name="someone/tiny", **options: runtime.model(name, endpoint=hub.url, **options).processor.count(
            [user("x")]
        )
        return
    # huggingface_hub reads its environment once, so it gets a process of its own.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
    environment |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "HF_HUB_DISABLE_TELEMETRY": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SERVE_LOADS], env=environment, **pipes) as process:

        def ask(name="someone/tiny", **options):
            print(json.dumps([name, options]), file=process.stdin, flush=True)
            answer = json.loads(process.stdout.readline())
            if isinstance(answer, list):
                raise InlaidError(*answer)
            return answer

        yield ask


def test_revisions_tokens_and_offline_use(hub, load):
    failure("model_offline", load, offline=True)
    failure("model_not_found", load, "nobody/tiny")
    failure("model_not_found", load, revision="v9")
    hub.token = "secret"
    assert "token" in failure("model_denied", load)
    length = load(token="secret")
    assert load(token="secret") == length
    assert hub.storage.downloads("embed_tokens_int8.onnx") == 1
    assert load(token="secret", revision="v2") == 1
    assert hub.storage.requests and not any("authorization" in headers for _, _, headers in hub.storage.requests)

    hub.requests.clear()
    assert (load(offline=True), load(offline=True, revision="v2")) == (length, 1)
    assert hub.requests == []
    hub.routes["/"] = lambda request: request.answer(503)
    assert load() == length


def test_nothing_partial_or_wrong_is_cached(hub, load, tiny_folder):
    whole = (tiny_folder / "tokenizer.json").read_bytes()
    hub.spoil["tokenizer.json"] = whole[:0], len(whole)
    failure("download_failed", load)
    hub.spoil["tokenizer.json"] = PAGE.ljust(len(whole)), None
    failure("model_file_html", load)
    hub.spoil.clear()
    assert load() > 1


@pytest.mark.parametrize("runtime", ["python"], indirect=True)
def test_python_exports_a_checkpoint_once(hub, load, tmp_path):
    length = load(revision="raw")
    (manifest,) = (tmp_path / "home").glob("assets/inlaid/exports/*/inlaid.json")
    written = manifest.stat().st_mtime_ns
    assert load(revision="raw") == load(revision="raw", offline=True) == length
    assert manifest.stat().st_mtime_ns == written
    assert hub.storage.downloads("model.safetensors") == 1


def test_a_changed_checkpoint_is_exported_again(python, tiny_checkpoint, tmp_path, monkeypatch):
    from support.checkpoints import tiny_smolvlm

    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    folder = variant(tiny_checkpoint, tmp_path / "model")
    before = python.model(folder).generate(MESSAGES, max_new_tokens=8).token_ids
    shutil.copy(tiny_smolvlm(tmp_path / "other", seed=1) / "model.safetensors", folder)
    assert python.model(folder).generate(MESSAGES, max_new_tokens=8).token_ids != before
