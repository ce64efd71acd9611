import pytest

from support.hub import Hub, use_hub
from support.loads import Loader, behaviour, without_manifest, write_version


@pytest.fixture(scope="session")
def started_hub():
    with Hub() as hub:
        yield hub


@pytest.fixture
def hub(started_hub, monkeypatch, tmp_path):
    started_hub.reset()
    use_hub(monkeypatch, started_hub, tmp_path / "home")
    return started_hub


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """Two versions of a model."""
    return [write_version(tmp_path_factory.mktemp("version"), number) for number in (0, 1)]


@pytest.fixture(scope="session")
def published(exported, tmp_path_factory):
    return [without_manifest(folder, tmp_path_factory.mktemp("published") / "model") for folder in exported]


@pytest.fixture(scope="session")
def behaviours(exported):
    """What each version does in a runtime, when it is loaded from a plain folder."""
    known = {}

    def of(runtime):
        if runtime.name not in known:
            runtime.processor(exported[0])  # never disposed, so that a page's worker lives on
            known[runtime.name] = [behaviour(runtime.model(folder)) for folder in exported]
        return known[runtime.name]

    return of


_SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("node static", "chromium hub")]


@pytest.fixture(params=["python hub", "node hub", "chromium static", *_SLOW])
def load(request, hub, behaviours):
    """Each runtime with each kind of server that it loads from. `load.versions` is what the two versions do."""
    name, server = request.param.split()
    loader = Loader(request.getfixturevalue(name), hub, server == "static")
    loader.versions = behaviours(loader.runtime)
    return loader
