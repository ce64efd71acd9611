from concurrent.futures import ThreadPoolExecutor

import pytest

from inlaid import Model
from inlaid.export import export
from inlaid.server import LIMITS
from server.harness import MediaSite, serving
from support.checkpoints import tiny_smolvlm
from support.scripted import scripted_model


@pytest.fixture(scope="session")
def served_folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    return export(tiny_smolvlm(root / "checkpoint"), root / "onnx", dtypes=["fp32"], progress=False)


@pytest.fixture(scope="session")
def served(served_folder):
    return Model.from_pretrained(served_folder, limits=LIMITS)


@pytest.fixture(scope="session")
def direct(served_folder):
    """The same model with no server and no cache, whose answers are the right ones."""
    return Model.from_pretrained(served_folder, cache_bytes=0)


@pytest.fixture(scope="module")
def client(served):
    with serving(served, name="team/tiny") as client:
        yield client


@pytest.fixture(scope="session")
def scripted_folder(tmp_path_factory):
    return scripted_model(tmp_path_factory.mktemp("scripted") / "model")


@pytest.fixture(scope="session")
def scripted_direct(scripted_folder):
    return Model.from_pretrained(scripted_folder, cache_bytes=0)


@pytest.fixture(scope="module")
def scripted(scripted_folder):
    """A client of a model that writes what a message tells it to `say`, and that knows tools and reasoning."""
    with serving(Model.from_pretrained(scripted_folder, limits=LIMITS), name="scripted") as client:
        yield client


@pytest.fixture
def site():
    with MediaSite() as site:
        yield site


@pytest.fixture
def background():
    with ThreadPoolExecutor(16) as pool:
        yield pool.submit
