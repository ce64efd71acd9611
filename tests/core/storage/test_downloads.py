"""What counts as absent, what is tried again, and what the download cache keeps."""

import itertools
import shutil
import threading

import pytest

from support.conversations import variant
from support.hub import PAGE
from support.loads import MESSAGES, QUICK, WEIGHTS, behaviour, edit, failure

DECODER = WEIGHTS[0]
hub_only = pytest.mark.parametrize("load", ["python hub", "node hub", "chromium hub"], indirect=True)
static_only = pytest.mark.parametrize("load", ["node static", "chromium static"], indirect=True)


def at(file, fault, method=None):
    return lambda r: fault if r.file.removeprefix("storage:") == file and method in (None, r.method) else None


@hub_only
def test_revisions_tokens_and_offline_use(hub, load, exported):
    name = hub.publish(exported[0])
    hub.publish(exported[1], name, "v2")
    failure("model_offline", load, name, offline=True)
    failure("model_not_found", load, "nobody/tiny")
    failure("model_not_found", load, name, revision="v9")
    hub.token = "secret"
    assert "token" in failure("model_denied", load, name)
    assert [load(name, token="secret", revision=revision) for revision in ("main", "v2")] == load.versions
    assert hub.storage.requests and not any("authorization" in headers for _, _, headers in hub.storage.requests)

    hub.reset()
    assert [load(name, offline=True, revision=revision) for revision in ("main", "v2")] == load.versions
    assert hub.seen == []
    assert load(name) == load.versions[0]
    assert hub.seen == [("HEAD", "config.json", 0)]


def test_the_cache_stands_in_for_a_server_that_fails_or_never_answers(hub, load, published):
    name = hub.publish(published[0])
    hub.fault = lambda request: 503
    assert "HTTP 503" in failure("model_offline", load, name)
    hub.reset()
    load(name)
    for fault in (503, "stall"):
        hub.fault = lambda request, fault=fault: fault
        assert load(name, network={"timeout": 0.2, "retries": 0}) == load.versions[0]


def test_a_busy_server_never_makes_a_file_absent(hub, load, published, tmp_path):
    folder = variant(published[0], tmp_path / "model")
    shutil.copy(published[1] / DECODER, folder / "onnx/decoder_model_merged_q4.onnx")
    for file in ("processor_config.json", DECODER):
        hub.fault = at(file, 429)
        message = failure("download_failed", load, name := hub.publish(folder))
        assert file in message and "HTTP 429" in message
        failure("model_offline", load, name, offline=True)


def test_an_update_that_is_cut_leaves_the_earlier_version(hub, load, exported):
    name = hub.publish(exported[0])
    load(name)
    hub.publish(exported[1], name)
    load.open(name, "processor")  # which is whole without the new weights
    hub.fault = at(DECODER, 500, "GET")
    assert load(name) == load(name, offline=True) == load.versions[0]
    hub.reset()
    assert load(name) == load.versions[1]
    assert hub.downloaded() == [DECODER]


def test_only_what_has_changed_downloads_again(hub, load, exported, tmp_path):
    name = hub.publish(exported[0])
    before = load.open(name).processor.count(MESSAGES)
    hub.publish(variant(exported[0], tmp_path / "edited", processor_config={"image_seq_len": 1}), name)
    hub.reset()
    assert load.open(name).processor.count(MESSAGES) == before - 3
    assert hub.downloaded() == ["processor_config.json"]


def test_nothing_wrong_stays_in_the_cache(hub, load, exported):
    name = hub.publish(exported[0])
    hub.fault = at("tokenizer.json", PAGE, "GET")
    assert "tokenizer.json" in failure("model_file_html", load, name)
    weights = (exported[0] / DECODER).read_bytes()
    spoilt = weights[:50_000] + bytes(4096) + weights[54_096:]
    hub.fault = lambda r: spoilt if r.file == (DECODER if load.static else f"storage:{DECODER}") else None
    assert "SHA-256" in failure("model_file_damaged", load, name)
    hub.reset()
    assert load(name) == load.versions[0]


@hub_only
def test_a_commit_that_vanishes_during_a_load(hub, load, published, tmp_path):
    name = hub.publish(variant(published[0], tmp_path / "squashed", config={"soon": "gone"}))

    def squash():
        del hub.commits[hub.branches[name, "main"]]
        hub.publish(published[1], name)

    hub.fault = lambda r: squash if r == ("HEAD", "processor_config.json", 0) else None
    assert load(name) == load.versions[1]


@pytest.mark.parametrize("load", ["node hub", "chromium static"], indirect=True)
@pytest.mark.parametrize("ranges", [True, False], ids=["with ranges", "without"])
def test_a_cut_download_goes_on_where_it_stopped(hub, load, exported, ranges, monkeypatch):
    """A download that gets further each time has more tries than one that fails."""
    file, site = (DECODER, hub) if load.static else (f"storage:{DECODER}", hub.storage)
    hub.ranges, hub.fault = ranges, lambda r: "cut" if r[:2] == ("GET", file) and r.nth < (4 if ranges else 1) else None
    # Chromium drops what a page has not yet read of a response that fails, so the page says when it has begun.
    begun = threading.Semaphore(0)
    hub.before_cut = begun.acquire
    monkeypatch.setattr(site, "routes", {"/begun": lambda r: begun.release() or r.answer(), **site.routes})
    source = """(name, options, cut, begun) => inlaid.Model.fromPretrained(name, {
        ...options,
        onProgress: ({ file, done, total }) => file === cut && done < total && fetch(begun),
    })"""
    name, options = load.address(hub.publish(exported[0]))
    assert behaviour(load.runtime.run(source, name, options, DECODER, f"{site.url}/begun")) == load.versions[0]
    asked = [headers["range"] for method, path, headers in site.requests if method == "GET" and path.endswith(DECODER)]
    starts = [int(wanted[6:-1]) if wanted else 0 for wanted in asked]
    assert starts == sorted(starts) and starts[-1] > 0


@static_only
def test_a_refusal_is_an_absence_only_where_the_manifest_agrees(hub, load, exported, published, tmp_path):
    hub.fault = at("processor_config.json", 403)
    assert "HTTP 403" in failure("model_denied", load, hub.publish(published[0]))
    added = variant(exported[0], tmp_path / "added")
    (added / "chat_template.jinja").write_text("{{ messages[0].content }}")
    hub.fault = at("chat_template.jinja", 403)
    assert "chat_template.jinja" in failure("model_denied", load, hub.publish(added))

    hub.reset()
    hub.absent = 403  # as a bucket does
    assert load(hub.publish(exported[0])) == load.versions[0]
    assert "404" in failure("model_denied", load, hub.publish(published[0]))
    hub.fault = at("processor_config.json", 403)
    assert "processor_config.json" in failure("model_denied", load, hub.publish(exported[0]))


@static_only
def test_a_host_that_answers_everything_with_its_index_page(hub, load, published):
    hub.absent = PAGE
    assert load(name := hub.publish(published[0])) == load(name, offline=True) == load.versions[0]
    assert "config.json is an HTML page" in failure("model_file_html", load, "wrong/address")


@static_only
@pytest.mark.parametrize("tags", ["none", "never the same"])
def test_a_host_whose_tags_say_nothing(hub, load, exported, tags):
    name, numbers = hub.publish(exported[0]), itertools.count()
    hub.tags = lambda data: {} if tags == "none" else {"ETag": f'"{next(numbers)}"'}
    hub.fault = lambda r: (lambda: hub.publish(exported[1], name)) if r == ("GET", "inlaid.json", 1) else None
    assert load(name) == load.versions[1]
    hub.seen.clear()
    assert load(name) == load.versions[1]
    assert not set(WEIGHTS) & set(hub.downloaded())  # the manifest says that they are the same


@static_only
def test_a_host_without_head_requests(hub, load, published):
    hub.fault = lambda r: 405 if r.method == "HEAD" else None
    assert load(hub.publish(published[0])) == load.versions[0]


@static_only
def test_a_host_between_two_versions_costs_the_cache_nothing(hub, load, exported, tmp_path):
    name = hub.publish(exported[0])
    load(name)
    shutil.copy(exported[1] / "inlaid.json", variant(exported[0], tmp_path / "half"))
    hub.publish(tmp_path / "half", name)
    failure("model_file_damaged", load, name)
    assert load(name, offline=True) == load.versions[0]


@static_only
def test_loads_at_once_download_once_and_send_no_token(hub, load, exported):
    source = """(url) => Promise.all(
        ["Model", "Processor", "Model"].map((kind) => inlaid[kind].fromPretrained(url, { token: "secret" }))
    )"""
    name = hub.publish(exported[0])
    load.runtime.run(source, f"{hub.url}/static/{name}")
    assert hub.downloaded() == sorted(set(hub.downloaded()))
    assert not any("authorization" in headers for _, _, headers in hub.requests)
    assert load(name, offline=True) == load.versions[0]


def test_a_file_that_the_manifest_lists_must_be_there(runtime, exported, tmp_path):
    (variant(exported[0], tmp_path / "model") / "processor_config.json").unlink()
    assert "processor_config.json" in failure("model_file_missing", runtime.processor, tmp_path / "model")


def test_weights_are_held_to_their_digests_and_settings_are_not(runtime, exported, tmp_path):
    folder = variant(exported[0], tmp_path / "model")
    edit(folder / "generation_config.json", max_new_tokens=1)
    assert len(runtime.model(folder).generate(MESSAGES).token_ids) == 1
    with (variant(folder, tmp_path / "spoilt") / DECODER).open("r+b") as file:
        file.seek(50_000)
        file.write(bytes(4096))
    assert DECODER in failure("model_file_damaged", runtime.model, tmp_path / "spoilt")


def test_the_network_option_is_checked(runtime, exported):
    assert "retries" in failure("unknown_option", runtime.processor, exported[0], network=QUICK | {"retry": 1})
    assert "network.timeout" in failure("invalid_option", runtime.processor, exported[0], network={"timeout": 0})
