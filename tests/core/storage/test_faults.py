"""One fault at each request of a load in turn. Every load ends in one whole version, or in an error with the cause."""

import random
import shutil

import pytest

from inlaid import InlaidError
from support.conversations import variant
from support.loads import QUICK, WEIGHTS, behaviour

FAULTS = (429, 500, 403, "stall", "cut", "republish")
CAUSES = {429: "HTTP 429", 500: "HTTP 500", 403: "HTTP 403", "stall": "timed out", "cut": "connection failed"}
# Which version the cache has, and which the server has. A republish changes the server's to the other.
CACHES = {"cold": (None, 0), "warm": (0, 0), "outdated": (0, 1)}
STALL_SECONDS = 0.5


class Sweep:
    def __init__(self, load, folders, monkeypatch):
        self.load, self.hub, self.folders, self.monkeypatch = load, load.hub, folders, monkeypatch

    def prepare(self, cache):
        cached, current = CACHES[cache]
        self.hub.reset()
        name = self.hub.publish(self.folders[0])
        if cached is not None:
            self.load(name)
        self.hub.publish(self.folders[current], name)
        self.hub.reset()
        return name

    def requests(self, cache):
        self.load(self.prepare(cache))
        return sorted(self.hub.seen)

    def run(self, cache, target, fault, lasting):
        """A `lasting` fault also meets every retry of its request."""
        name, (cached, current), versions = self.prepare(cache), CACHES[cache], self.load.versions
        action = (lambda: self.hub.publish(self.folders[1 - current], name)) if fault == "republish" else fault
        self.hub.fault = lambda r: action if r == target or (lasting and r[:2] == target[:2] and r > target) else None
        # On a busy machine, a deadline as short as the stall's may pass for other requests too.
        network = QUICK | ({"timeout": STALL_SECONDS, "retries": 20} if fault == "stall" else {"timeout": 30})
        self.monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DOWNLOAD_TIMEOUT", network["timeout"])
        self.monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", network["timeout"])
        self.monkeypatch.setattr("huggingface_hub.file_download._ETAG_RETRY_TIMEOUT", network["timeout"])
        case = (cache, target, fault, lasting)
        try:
            found = self.load(name, network=network)
        except InlaidError as error:
            assert lasting and fault in CAUSES and CAUSES[fault] in error.message, (case, error)
            assert cached is None or fault == 403, (case, error)  # only a refusal keeps the cache from being used
            found = None if cached is None else versions[cached]
        else:
            assert found in versions, case
            assert found == versions[current] or lasting or fault in ("republish", "stall"), case
        self.monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DOWNLOAD_TIMEOUT", 30)
        self.monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 30)
        assert target in self.hub.seen, case
        if found and (lasting or fault == "republish"):
            assert self.load(name, offline=True) == found, case


def test_any_mixture_of_the_two_versions_would_show(python, published, behaviours, tmp_path):
    for number, name in enumerate(
        [*WEIGHTS, "preprocessor_config.json", "generation_config.json", "chat_template.json"]
    ):
        mixed = variant(published[0], tmp_path / str(number))
        shutil.copy(published[1] / name, mixed / name)
        assert behaviour(python.model(mixed)) not in behaviours(python), name


def test_a_sample_of_faults(load, exported, published, monkeypatch):
    draw = random.Random(f"{load.runtime.name} {load.static}")
    caches = draw.sample(sorted(CACHES), 3)
    for cache, faults in zip(caches, zip(*[iter(draw.sample(FAULTS, 6))] * 2, strict=True), strict=True):
        sweep = Sweep(load, draw.choice([exported, published]), monkeypatch)
        requests = sweep.requests(cache)
        for fault in faults:
            sweep.run(
                cache, draw.choice(requests), fault, lasting=fault not in ("stall", "republish") and draw.random() < 0.5
            )


@pytest.mark.slow
@pytest.mark.parametrize("cache", CACHES)
def test_every_fault_at_every_request(load, exported, published, monkeypatch, cache):
    """Our own folder on a static host, and another's on the hub. A static host's has a sweep for republishing too."""
    plans = [(exported, FAULTS), (published, ["republish"])] if load.static else [(published, FAULTS)]
    for folders, faults in plans:
        sweep = Sweep(load, folders, monkeypatch)
        requests = sweep.requests(cache)
        print(f"{len(requests)} requests, {len(faults)} faults")
        for target in requests:
            if load.runtime.name == "chromium":  # which lists a large cache slowly
                load.runtime.run("() => caches.delete('inlaid-1')")
            for fault in faults:
                sweep.run(cache, target, fault, lasting=False)
