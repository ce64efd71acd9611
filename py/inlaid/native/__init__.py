"""The CPython host: files, decoders, tokenizers and ONNX Runtime, and the synchronous API over the core."""

import os

from inlaid.native import cuda_install

# ONNX Runtime would otherwise report its use to its makers. It reads this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
cuda_install.prefer()
