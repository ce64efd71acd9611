"""ONNX Runtime's CUDA build, in a folder of its own.

It has the same files as the `onnxruntime` that Inlaid depends on, so in site-packages whichever came last would win.
"""

import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from inlaid.errors import InlaidError

FOLDER = Path(sys.prefix, "inlaid-cuda")
REQUIREMENT = "onnxruntime-gpu[cuda,cudnn]>=1.30"


def install() -> None:
    """With pip, or with uv in an environment that has no pip."""
    installer = [sys.executable, "-m", "pip", "install"] if find_spec("pip") else ["uv", "pip", "install"]
    if subprocess.run([*installer, "--upgrade", "--target", FOLDER, REQUIREMENT]).returncode:
        raise InlaidError("missing_dependency", f"{REQUIREMENT} could not be installed in {FOLDER}")


def prefer() -> None:
    """Import that build, if it is there. The other packages in its folder must not hide the environment's own."""
    if (FOLDER / "onnxruntime").is_dir():
        import_module("numpy")
        sys.path.insert(0, str(FOLDER))
        try:
            import_module("onnxruntime")
        finally:
            sys.path.remove(str(FOLDER))
