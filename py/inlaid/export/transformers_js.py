"""The settings that transformers.js needs in order to run an export with no options."""

from typing import Any


def js_config(dtypes: list[str], data_files: dict[str, int]) -> dict[str, Any]:
    """Say what is in the folder. Left alone, it asks for files that are not, such as q8 on WASM."""

    def best(*order: str) -> dict[str, str]:
        return {"dtype": next((dtype for dtype in order if dtype in dtypes), dtypes[0])}

    # Half precision is never WebGPU's first choice, because transformers.js fails on an adapter that lacks it.
    return best("fp32", "int8", "q4", "q8") | {
        "device_config": {
            "wasm": best("int8", "fp32", "q4", "q8"),
            "webgpu": best("q8", "fp32", "q4", "fp16", "q4f16"),
            "cuda": best("fp16", "q4f16", "fp32"),
        },
        "kv_cache_dtype": {"fp16": "float16", "q4f16": "float16"},
        "use_external_data_format": data_files,
    }
