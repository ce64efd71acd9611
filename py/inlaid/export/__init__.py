"""Turns a checkpoint into a folder of ONNX graphs, without torch."""

import codecs
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from inlaid.core.generation.weights import graph_path
from inlaid.errors import InputError
from inlaid.export.architectures import Architecture, read_architecture
from inlaid.export.blocks.layers import Layers
from inlaid.export.checkpoint import Weights, has_weights, read_json
from inlaid.export.folder import building, write_json, write_manifest
from inlaid.export.graph import Graph
from inlaid.export.precision import PRECISIONS
from inlaid.export.settings import Section
from inlaid.export.storage import ModelFile
from inlaid.export.transformers_js import js_config
from inlaid.native.checkpoints import Checkpoint, open_checkpoint

__all__ = ["can_export", "export", "has_weights"]

_COPIED = (
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "merges.txt",
    "preprocessor_config.json",
    "processor_config.json",
    "special_tokens_map.json",
    "tiktoken.model",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "video_preprocessor_config.json",
    "vocab.json",
)


def can_export(config: Mapping[str, Any]) -> bool:
    """Whether `export` accepts a model with this config.json."""
    try:
        read_architecture(config)
    except InputError:
        return False
    return True


def export(
    checkpoint: Checkpoint | Path | str,
    out: Path,
    *,
    dtypes: Sequence[str] | None = None,
    progress: bool = True,
    max_file_bytes: int = 2_000_000_000,
) -> Path:
    """Write a complete model folder to `out`, replacing an earlier export there, and return `out`.

    `checkpoint` is a folder or a hub id, of which only the needed files are fetched. A graph larger than
    `max_file_bytes` keeps its weights in external data files of at most that size.
    """
    if dtypes is not None and not (dtypes and set(dtypes) <= set(PRECISIONS)):
        raise InputError("invalid_option", f"Cannot export dtypes {dtypes}: choose from {', '.join(PRECISIONS)}.")
    if not isinstance(checkpoint, Checkpoint):
        checkpoint = open_checkpoint(checkpoint)
    config = read_json(checkpoint.file("config.json"))
    architecture, sources = read_architecture(config), {"": checkpoint}
    copied = {name: checkpoint.file(name) for name in _COPIED if checkpoint.has(name)}
    copied |= {
        f"{path.parent.name}/{path.name}": path for path in checkpoint.path.glob("additional_chat_templates/*.jinja")
    }
    if borrowed := architecture.borrowed_tower(Section(config)):
        tower = checkpoint.other(borrowed.name)
        settings = read_json(tower.file("config.json"))
        architecture = read_architecture(config | {"vision_config": settings.get("vision_config", settings)})
        if pixels := tower.optional("preprocessor_config.json"):
            copied.setdefault("preprocessor_config.json", pixels)
        if borrowed.weights:
            sources["borrowed."] = tower
    weights = Weights(sources, architecture)

    out, dtypes = Path(out), list(dict.fromkeys(dtypes or default_dtypes(weights.count)))
    total = weights.count * len(dtypes)
    with (
        building(out) as folder,
        tqdm(desc="Exporting", total=total, unit=" weights", unit_scale=True, disable=not progress) as bar,
    ):
        # The total is an estimate: tied weights are read twice.
        weights.on_read = lambda count: bar.update(min(count, total - bar.n))
        _copy_files(copied, folder)
        write_json(folder / "config.json", config)
        architecture.restate(folder)
        config = read_json(folder / "config.json")
        graphs, data_files = _write_graphs(architecture, weights, folder, dtypes, max_file_bytes)
        write_json(folder / "config.json", config | {"transformers.js_config": js_config(dtypes, data_files)})
        write_manifest(folder, dtypes, graphs)
        bar.update(total - bar.n)
    return out


def default_dtypes(weights: int) -> Sequence[str]:
    """One for a CPU, one for CUDA, and small ones for WebGPU. Only a small model is of use in float32."""
    return ("fp32", "int8", "fp16", "q8") if weights <= 10**9 else ("int8", "fp16", "q4", "q4f16")


def _copy_files(sources: Mapping[str, Path], folder: Path) -> None:
    for name, source in sources.items():
        target = folder / name
        target.parent.mkdir(exist_ok=True)
        # By content: a cache's links and modes must not come along, and not every JSON reader skips the mark.
        target.write_bytes(source.read_bytes().removeprefix(codecs.BOM_UTF8))


def _write_graphs(
    architecture: Architecture, weights: Weights, folder: Path, dtypes: list[str], limit: int
) -> tuple[dict[str, Any], dict[str, int]]:
    """Returns each graph's entry in the manifest, and the number of external data files of each that has any."""
    (folder / "onnx").mkdir()
    graphs, data_files = {}, {}
    for dtype in dtypes:
        precision = PRECISIONS[dtype]
        for role, build in architecture.graphs().items():
            stem = architecture.stems.get(role, role)
            path = folder / graph_path(stem, dtype)
            graph = Graph(stem, ModelFile(path, limit), precision.opset)
            build(Layers(precision(graph, role), weights))
            graphs[stem] = {"role": role} | graph.declared
            if count := graph.save():
                data_files[path.name] = count
        weights.refuse_leftovers()
    return graphs, data_files
