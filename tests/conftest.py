import os

import pytest
from hypothesis import HealthCheck, settings

from inlaid.export import export
from support import runtimes as engines
from support.checkpoints import tiny_smolvlm
from support.real_model import exported_smolvlm

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # also for the peers that tests run
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def playwright():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="session")
def browser(playwright):
    return playwright.chromium.launch(**engines.chromium_options(playwright))


@pytest.fixture(scope="session")
def python():
    return engines.Python()


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    started = engines.Node({"INLAID_CACHE": str(tmp_path_factory.mktemp("downloads"))})
    yield started
    started.close()


@pytest.fixture(scope="session")
def chromium(playwright, tmp_path_factory):
    # With a profile on disk, as people have: a private window has too little room for a real model.
    profile = tmp_path_factory.mktemp("profile")
    context = playwright.chromium.launch_persistent_context(profile, **engines.chromium_options(playwright))
    started = engines.Browser(context)
    yield started
    started.close()
    context.close()


@pytest.fixture(scope="session")
def runtimes(python, node, chromium):
    return {"python": python, "node": node, "chromium": chromium}


@pytest.fixture(scope="session", params=engines.NAMES)
def runtime(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session", params=engines.NAMES[1:])
def javascript(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    return tiny_smolvlm(tmp_path_factory.mktemp("checkpoint"))


@pytest.fixture(scope="session")
def tiny_folder(tiny_checkpoint, tmp_path_factory):
    """A random SmolVLM with 64-pixel tiles of 4 tokens, exported."""
    return export(tiny_checkpoint, tmp_path_factory.mktemp("exported") / "tiny", progress=False)


@pytest.fixture(scope="session")
def real_model_folder():
    return exported_smolvlm()
