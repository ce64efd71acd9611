"""The settings that transformers.js needs in order to run an export with no options."""

from pathlib import Path
from typing import Any

from inlaid.export.checkpoint import read_json
from inlaid.export.folder import write_json


def js_config(dtypes: list[str], data_files: dict[str, int]) -> dict[str, Any]:
    """Say what is in the folder. Left alone, it asks for files that are not, such as q8 on WASM."""

    def best(*order: str) -> dict[str, str]:
        return {"dtype": next(dtype for dtype in order if dtype in dtypes)}

    # fp16 is never WebGPU's first choice, because transformers.js fails on an adapter that lacks it.
    return best("fp32", "int8", "fp16") | {
        "device_config": {
            "wasm": best("int8", "fp32", "fp16"),
            "webgpu": best("fp32", "fp16", "int8"),
            "cuda": best("fp16", "fp32", "int8"),
        },
        "kv_cache_dtype": {"fp16": "float16"},
        "use_external_data_format": data_files,
    }


def restate_token_count(path: Path) -> None:
    """Reword LLaVA's processor config so that transformers.js counts image tokens as transformers does.

    It adds the class token, and overlooks that the "default" strategy takes it away again. One token fewer, with
    none taken away, is the same count for both.
    """
    settings = read_json(path) if path.exists() else {}
    if settings.get("vision_feature_select_strategy") == "default" and settings.get("num_additional_image_tokens") == 1:
        write_json(path, settings | {"vision_feature_select_strategy": "full", "num_additional_image_tokens": 0})
