import pytest

from inlaid.export import export
from inlaid.export.precision import PRECISIONS
from support.checkpoints import tiny_llava, tiny_smolvlm


@pytest.fixture(scope="session")
def exports(tmp_path_factory):
    """Both families in every dtype, by name. Tests must not change them."""
    root = tmp_path_factory.mktemp("exports")
    return {
        name: export(make(root / f"{name}-checkpoint"), root / name, dtypes=list(PRECISIONS), progress=False)
        for name, make in {"smolvlm": tiny_smolvlm, "llava": tiny_llava}.items()
    }


@pytest.fixture
def checkpoint(tmp_path):
    return tiny_smolvlm(tmp_path / "checkpoint")
