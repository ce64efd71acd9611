"""ONNX Runtime's CUDA build lives in a folder of its own, and is the one that Inlaid imports."""

import subprocess
import sys

import pytest

from inlaid.cli import main
from inlaid.native import cuda_install

IMPORTS = """
import sys
sys.prefix, before = sys.argv[1], list(sys.path)
import inlaid.native, numpy, onnxruntime
print(getattr(onnxruntime, "build", "usual"), hasattr(numpy, "ndarray"), sys.path == before)
"""


@pytest.mark.parametrize("build", ["usual", "cuda"])
def test_it_wins_over_the_usual_build_and_hides_nothing_else(build, tmp_path):
    for package in ("onnxruntime", "numpy") if build == "cuda" else ():
        (folder := tmp_path / "inlaid-cuda" / package).mkdir(parents=True)
        (folder / "__init__.py").write_text("import numpy\nbuild = 'cuda'")
    assert subprocess.check_output([sys.executable, "-c", IMPORTS, tmp_path], text=True) == f"{build} True True\n"


def test_the_command_installs_into_that_folder_and_reports_a_failure(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(cuda_install, "FOLDER", tmp_path / "inlaid-cuda")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    assert main(["install-cuda"]) == 1
    assert f"could not be installed in {tmp_path / 'inlaid-cuda'}" in capfd.readouterr().err
