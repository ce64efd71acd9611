"""Where the tests find things."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[2]
PHOTOS = ROOT / "tests/data/photos"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"

# Published configs and tokenizers that may not be redistributed, one folder a model. Their tests skip without them.
EXTRA_MODELS = Path(os.environ.get("INLAID_TEST_MODELS") or ROOT.parent / "shared" / "models")
