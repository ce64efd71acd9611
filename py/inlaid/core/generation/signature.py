"""What each of a model's graphs is for, and what state its decoder keeps.

Our exports declare this in their manifest. For other folders the family names the graphs, and the state follows from
the names that transformers.js gives to a decoder's inputs.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from inlaid.core.family.family import Family
from inlaid.core.folder import Folder
from inlaid.core.host.graphs import Port


class StatePort(NamedTuple):
    """A tensor that the decoder takes as `input`, and gives back for the next step as `output`.

    A "kv" has an axis of positions, so it can be cut to any prefix. A "snapshot", such as convolution or recurrent
    state, holds for one length only. A "cross" is made by the first step and never changes.
    """

    kind: str
    input: str
    output: str


class Signature(NamedTuple):
    name: str  # the stem of its files
    state: Sequence[StatePort] | None = None  # None where the inputs' names have to tell
    row_lengths: bool = False  # whether the rows of a batch may have different lengths
    in_place: bool = False  # whether keys and values may be written over their own input
    replayable: bool = False  # whether a GPU can record a step, and replay it with other values


def read_signatures(folder: Folder, family: Family) -> dict[str, Signature]:
    """The folder's graphs by role. Where it has no image encoder apart, its embeddings graph is that too."""
    signatures = _declared(folder, family)
    if "embeddings" in signatures:
        signatures.setdefault("vision_encoder", signatures["embeddings"])
    return signatures


def _declared(folder: Folder, family: Family) -> dict[str, Signature]:
    if "graphs" not in folder.manifest:
        # Format 1 declared nothing. It had the usual three graphs, and always wrote in place.
        roles = Family.published if folder.manifest else family.published
        return {role: Signature(name, in_place=bool(folder.manifest)) for name, role in roles.items()}
    return {
        graph["role"]: Signature(
            name,
            [StatePort(port["kind"], port["input"], port["output"]) for port in graph.get("state", ())],
            graph.get("row_lengths", False),
            graph.get("in_place", False),
            graph.get("replayable", False),
        )
        for name, graph in folder.manifest["graphs"].items()
    }


def state_by_name(inputs: Sequence[Port]) -> Iterator[StatePort]:
    for name in (port["name"] for port in inputs):
        if name.startswith("past_key_values"):
            yield StatePort("cross" if ".encoder." in name else "kv", name, name.replace("past_key_values", "present"))
        elif name.startswith(("past_conv", "past_recurrent")):
            yield StatePort("snapshot", name, name.replace("past", "present", 1))
