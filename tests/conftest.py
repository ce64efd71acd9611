import os

import pytest
from hypothesis import HealthCheck, settings

from inlaid.export import export
from support import runtimes as engines
from support.checkpoints import tiny_smolvlm
from support.conversations import variant
from support.paths import ROOT
from support.real_model import exported_smolvlm, smolvlm_configs

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # also for the peers that tests run
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

JAVASCRIPT_FIXTURES = {"playwright", "node", "javascript"}
JAVASCRIPT_FOLDERS = [ROOT / "tests" / name for name in ("demo", "js", "package")]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        given = getattr(item, "callspec", None) and item.callspec.params.values()
        if (
            JAVASCRIPT_FIXTURES & set(item.fixturenames)
            or any(isinstance(value, str) and value in ("node", "chromium") for value in given or ())
            or any(map(item.path.is_relative_to, JAVASCRIPT_FOLDERS))
        ):
            item.add_marker("javascript")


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
    return export(
        tiny_checkpoint, tmp_path_factory.mktemp("exported") / "tiny", dtypes=["fp32", "int8"], progress=False
    )


@pytest.fixture(scope="session")
def real_model_folder():
    return exported_smolvlm()


@pytest.fixture(scope="session")
def smolvlm_settings():
    return smolvlm_configs()


@pytest.fixture(scope="session")
def smolvlm(runtime, smolvlm_settings):
    return runtime.processor(smolvlm_settings)


@pytest.fixture(scope="session")
def tiny(runtime, tiny_folder):
    return runtime.processor(tiny_folder)


@pytest.fixture(scope="session")
def recipe_folder(tiny_checkpoint, tmp_path_factory):
    settings = {"do_rescale": False, "do_normalize": False, "do_pad": False}
    copy = tmp_path_factory.mktemp("recipe") / "model"
    return variant(tiny_checkpoint, copy, config={"model_type": "recipe"}, preprocessor_config=settings)


@pytest.fixture(scope="session")
def levels(runtime, recipe_folder):
    """Gives the (height, width, 3) levels that a part's picture has after some steps."""
    processor = runtime.processor(recipe_folder, families=[ROOT / "tests/support/recipe_family.py"], cache_bytes=0)

    def read(part, *steps, **options):
        inputs = processor([{"role": "user", "content": [part]}], steps=steps, **options)
        return inputs["levels_0"].transpose(1, 2, 0).astype(int)

    return read
