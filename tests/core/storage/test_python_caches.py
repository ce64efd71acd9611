"""huggingface_hub's cache, which other programs use too, and the exports that are kept beside it."""

import errno
import json
import pickle
import shutil
from hashlib import sha256
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download, scan_cache_dir, snapshot_download

import inlaid
from inlaid.cli import main
from inlaid.export import export
from inlaid.native import exports
from inlaid.native.host import NativeHost
from support.conversations import variant
from support.hub import commit_of
from support.loads import MESSAGES, WEIGHTS, behaviour, failure

pytestmark = pytest.mark.parametrize("load", ["python hub"], indirect=True)


@pytest.fixture
def checkpoints(exported):
    return [folder.parent / "checkpoint" for folder in exported]


def kept_exports():
    return sorted(path.parent for path in Path(constants.HF_ASSETS_CACHE).glob("inlaid/exports/*/inlaid.json"))


def test_the_cache_stays_huggingface_hubs(hub, load, exported):
    name = hub.publish(exported[0])
    load(name)
    hub.publish(exported[1], name)
    hub.fault = lambda r: 500 if r.file == WEIGHTS[0] else None
    load(name)
    assert not scan_cache_dir().warnings
    assert Path(hf_hub_download(name, "config.json", local_files_only=True)).parent.name == commit_of(exported[0])
    shutil.rmtree(constants.HF_ASSETS_CACHE)  # as when the hub's cache alone is taken to another machine
    assert load(name, offline=True) == load.versions[0]


def test_a_cache_that_another_program_half_filled(hub, load, published):
    name = hub.publish(published[0])
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "preprocessor_config.json"):
        hf_hub_download(name, file)
    hub.fault = lambda request: 429
    assert "HTTP 429" in failure("model_offline", load.open, name, "processor")
    assert "processor_config.json" in failure("model_offline", load.open, name, "processor", offline=True)


def test_a_snapshot_opens_offline(hub, load, published):
    """`snapshot_download` notes no absent file, but keeps the list of those that there are."""
    name, commit = hub.publish(published[0]), commit_of(published[0])
    files = [path.relative_to(published[0]).as_posix() for path in published[0].rglob("*") if path.is_file()]
    listing = [{"type": "file", "path": f, "size": (published[0] / f).stat().st_size, "oid": commit} for f in files]

    def api(request):
        request.answer(200, json.dumps(listing if "/tree/" in request.path else {"id": name, "sha": commit}).encode())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hub, "routes", {"/api/": api, **hub.routes})
        snapshot_download(name, endpoint=hub.url)
    assert load(name, offline=True) == load.versions[0]


def test_a_pickled_processor_keeps_its_version_and_no_token(hub, load, exported):
    name, hub.token = hub.publish(exported[0]), "secret"
    processor = load.open(name, "processor", token="secret")
    hub.publish(exported[1], name)
    load.open(name, "processor", token="secret")
    assert b"secret" not in (pickled := pickle.dumps(processor))
    assert (pickle.loads(pickled)(MESSAGES)["input_ids"] == processor(MESSAGES)["input_ids"]).all()


def test_each_copy_is_read_for_its_digest_once(hub, load, exported, monkeypatch):
    read, digest_file = [], NativeHost.digest_file
    monkeypatch.setattr(NativeHost, "digest_file", lambda host, file: read.append(file) or digest_file(host, file))
    name = hub.publish(exported[0])
    assert load(name) == load(name) == load(name, offline=True)
    assert len(read) == len(set(read)) == 2 * len(WEIGHTS)  # each with its direct graph

    with read[1].open("r+b") as file:
        file.seek(10_000)
        file.write(bytes(4096))
    hub.reset()
    assert load(name) == load.versions[0]
    assert len(hub.downloaded()) == 1


def test_a_full_disk_is_named(hub, load, exported, monkeypatch):
    def full(url, file, **_):
        raise OSError(errno.ENOSPC, "No space left on device", file.name)

    monkeypatch.setattr("huggingface_hub.file_download.http_get", full)
    message = failure("download_failed", load, hub.publish(exported[0]))
    assert "No space left on device" in message and constants.HF_HUB_CACHE in message


def test_external_data_whose_blobs_lie_in_different_folders(hub, load, checkpoints, tmp_path):
    name = hub.publish(
        export(checkpoints[0], tmp_path / "split", dtypes=["fp32"], progress=False, max_file_bytes=10**5)
    )
    load(name)
    blobs = list(Path(constants.HF_HUB_CACHE).glob("*/blobs/*"))
    for blob in blobs:  # as Xet's blobs do
        (shared := Path(constants.HF_HUB_CACHE, "blobs", blob.name[:2], blob.name)).parent.mkdir(
            parents=True, exist_ok=True
        )
        blob.rename(shared)
        blob.symlink_to(shared)
    assert any(".onnx_data" in file for file in hub.downloaded())
    assert load(name, offline=True) == load.versions[0]


def test_an_unsupported_model_is_refused_before_its_weights_download(hub, load, checkpoints, tmp_path, capsys):
    name = hub.publish(variant(checkpoints[0], tmp_path / "model", config={"model_type": "mystery"}))
    assert main(["export", name, str(tmp_path / "out")]) == 2
    assert "mystery" in capsys.readouterr().err
    assert not any("safetensors" in request.file for request in hub.seen)


def test_a_checkpoint_on_the_hub_is_exported_once_for_each_commit(hub, load, checkpoints):
    name = hub.publish(checkpoints[0])
    assert load(name, dtype="fp32") == load.versions[0]
    (first,) = kept_exports()
    written = (first / "inlaid.json").stat().st_mtime_ns
    hub.publish(checkpoints[1], name)
    hub.fault = lambda r: 500 if "safetensors" in r.file else None
    assert load(name, dtype="fp32") == load(name, dtype="fp32", offline=True) == load.versions[0]
    assert (first / "inlaid.json").stat().st_mtime_ns == written
    hub.reset()
    assert load(name, dtype="fp32") == load.versions[1]
    assert len(kept_exports()) == 1 and kept_exports() != [first]


def test_only_a_change_to_the_model_exports_a_folder_again(load, checkpoints, tmp_path):
    folder = variant(checkpoints[0], tmp_path / "run")
    before, first = behaviour(inlaid.Model.from_pretrained(folder)), kept_exports()
    for name in ("train.log", "trainer_state.json", "optimizer.pt", "training_args.bin"):
        (folder / name).write_text("{}")
    assert (behaviour(inlaid.Model.from_pretrained(folder)), kept_exports()) == (before, first)
    shutil.copy(checkpoints[1] / "model.safetensors", folder)
    assert behaviour(inlaid.Model.from_pretrained(folder)) != before
    assert len(kept_exports()) == 1


@pytest.mark.parametrize("at_hand", [True, False], ids=["with the checkpoint", "without"])
@pytest.mark.parametrize("by", ["another exporter", "release 0.1.0"])
def test_a_newer_exporter(hub, load, checkpoints, monkeypatch, at_hand, by):
    name = hub.publish(checkpoints[0])
    load(name, dtype="fp32")
    (old,) = kept_exports()
    if by == "release 0.1.0":
        key = repr((1, f"{name}@{commit_of(checkpoints[0])}", ["fp32"]))
        old = old.rename(old.with_name(sha256(key.encode()).hexdigest()[:24]))
    if not at_hand:
        next(Path(constants.HF_HUB_CACHE).glob("*/snapshots/*/model.safetensors")).resolve().unlink()
    monkeypatch.setattr(exports, "_exporter", lambda: "newer")
    hub.reset()
    assert load(name, dtype="fp32") == load(name, dtype="fp32", offline=True) == load.versions[0]
    (now,) = kept_exports()
    assert (now != old, hub.downloaded()) == (at_hand, [])
