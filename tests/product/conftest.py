import pytest

from support.conversations import variant
from support.paths import ROOT
from support.real_model import smolvlm_configs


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
