"""Turns a safetensors checkpoint into a folder of ONNX graphs, without torch."""

import codecs
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from inlaid.core.generation.loading import graph_path
from inlaid.errors import InputError
from inlaid.export.checkpoint import Weights, read_json, refuse_lfs_pointer
from inlaid.export.folder import building, write_json
from inlaid.export.graph import Graph
from inlaid.export.layers import Layers
from inlaid.export.precision import PRECISIONS
from inlaid.export.settings import Network, read_network
from inlaid.export.storage import ModelFile
from inlaid.export.text import decoder, embed_tokens
from inlaid.export.transformers_js import js_config, restate_token_count
from inlaid.export.vision import vision_encoder

__all__ = ["can_export", "export"]

_GRAPHS = {"vision_encoder": vision_encoder, "embed_tokens": embed_tokens, "decoder_model_merged": decoder}
_COPIED = (
    "added_tokens.json",
    "additional_chat_templates/*.jinja",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "merges.txt",
    "preprocessor_config.json",
    "processor_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "video_preprocessor_config.json",
    "vocab.json",
)


def can_export(config: Mapping[str, Any]) -> bool:
    """Whether `export` accepts a model with this config.json."""
    try:
        read_network(config)
    except InputError:
        return False
    return True


def export(
    checkpoint: Path,
    out: Path,
    *,
    dtypes: Sequence[str] = ("fp32", "int8"),
    progress: bool = True,
    max_file_bytes: int = 2_000_000_000,
) -> Path:
    """Write a complete model folder to `out`, replacing an earlier export there, and return `out`.

    A graph larger than `max_file_bytes` keeps its weights in external data files of at most that size.
    """
    checkpoint, out, dtypes = Path(checkpoint), Path(out), list(dict.fromkeys(dtypes))
    if not dtypes or not set(dtypes) <= set(PRECISIONS):
        raise InputError("invalid_option", f"Cannot export dtypes {dtypes}: choose from {', '.join(PRECISIONS)}.")
    config = read_json(checkpoint / "config.json")
    network, weights = read_network(config), Weights(checkpoint)

    total = weights.count * len(dtypes)
    with (
        building(out, dtypes) as folder,
        tqdm(desc="Exporting", total=total, unit=" weights", unit_scale=True, disable=not progress) as bar,
    ):
        # The total is an estimate: tied weights are read twice, and layers past the chosen features never.
        weights.on_read = lambda count: bar.update(min(count, total - bar.n))
        _copy_files(checkpoint, folder)
        restate_token_count(folder / "processor_config.json")
        data_files = _write_graphs(network, weights, folder, dtypes, max_file_bytes)
        write_json(folder / "config.json", config | {"transformers.js_config": js_config(dtypes, data_files)})
        bar.update(total - bar.n)
    return out


def _copy_files(checkpoint: Path, folder: Path) -> None:
    for source in (path for pattern in _COPIED for path in checkpoint.glob(pattern)):
        refuse_lfs_pointer(source)
        target = folder / source.relative_to(checkpoint)
        target.parent.mkdir(exist_ok=True)
        # By content: a cache's links and modes must not come along, and not every JSON reader skips the mark.
        target.write_bytes(source.read_bytes().removeprefix(codecs.BOM_UTF8))


def _write_graphs(network: Network, weights: Weights, folder: Path, dtypes: list[str], limit: int) -> dict[str, int]:
    """Returns the number of external data files of each graph that has any."""
    (folder / "onnx").mkdir()
    data_files = {}
    for dtype in dtypes:
        precision = PRECISIONS[dtype]
        for name, build in _GRAPHS.items():
            path = folder / graph_path(name, dtype)
            graph = Graph(name, ModelFile(path, limit), precision.opset)
            build(Layers(precision(graph), weights), network)
            if count := graph.save():
                data_files[path.name] = count
    return data_files
