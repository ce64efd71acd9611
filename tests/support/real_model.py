"""The real model."""

import shutil
from hashlib import sha256
from pathlib import Path

from filelock import FileLock
from huggingface_hub import snapshot_download

from inlaid.cli import main
from support.paths import ROOT, SMOLVLM


def smolvlm_configs():
    """Its folder, which need not hold its weights."""
    return Path(snapshot_download(SMOLVLM, allow_patterns=["*.json"]))


def exported_smolvlm(dtypes=("fp32", "int8")):
    """Kept in the checkout's cache until the exporter changes."""
    sources = b"".join(path.read_bytes() for path in sorted((ROOT / "py/inlaid/export").rglob("*.py")))
    home = ROOT / ".cache/models"
    exporter = f"smolvlm-{sha256(sources).hexdigest()[:12]}"
    folder = home / "-".join([exporter, *dtypes])
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / "lock"):
        if not folder.exists():
            for old in {*home.glob("smolvlm-*")} - {*home.glob(f"{exporter}-*")}:
                shutil.rmtree(old)
            assert main(["export", SMOLVLM, str(folder), "--dtype", *dtypes]) == 0
    return folder
