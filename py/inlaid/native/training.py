"""What a torch training loop needs: torch tensors, and batches from a data set's rows. Torch is imported on use."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from itertools import count
from typing import Any, Self

from inlaid.core.outputs.inputs import Inputs, moved
from inlaid.core.validation import show
from inlaid.errors import InlaidError, InputError


def to_torch(inputs: Inputs) -> Inputs:
    """The tensors share their memory with the arrays that they replace."""
    try:
        torch = import_module("torch")
    except ImportError:
        raise InlaidError("unavailable", 'return_tensors="pt" needs torch: pip install torch') from None
    inputs.tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
    return inputs


class TrainingBatch(dict[str, Any]):
    """A plain dictionary, which trainers may copy and change, that can also be moved to a device."""

    def to(self, *target: Any, **options: Any) -> Self:
        self.update(moved(self, *target, **options))
        return self


class Collator:
    """Makes a batch from rows as Hugging Face datasets and TRL give them. It can be pickled for a loader's workers."""

    def __init__(self, batch: Callable[..., Inputs], options: Mapping[str, Any]) -> None:
        # A training run sees each picture once in an epoch, so a cache would only take memory.
        self._batch, self._options = batch, {"labels": True, "return_tensors": "pt", "cache": False, **options}

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> TrainingBatch:
        conversations = [_conversation(row, f"row {number}") for number, row in enumerate(rows)]
        return TrainingBatch(self._batch(conversations, **self._options))


def _conversation(row: Any, where: str) -> list[dict[str, Any]]:
    if not isinstance(row, Mapping) or not (row.get("messages") or row.get("completion")):
        raise InputError(
            "invalid_message", f"{where} needs `messages`, or `prompt` and `completion`: it is {show(row)}"
        )
    if row.get("tools"):
        raise InputError("invalid_message", f"{where} has `tools`: give them to the collator, for all rows")
    messages = row.get("messages")
    if not messages:
        prompt, completion = _turns(row.get("prompt"), "user"), _turns(row["completion"], "assistant")
        if any(message.get("role") == "assistant" for message in prompt):
            raise InputError(
                "invalid_message", f"{where} has a reply in its prompt, which would be learnt: use `messages`"
            )
        messages = [*prompt, *completion]
    listed = row.get("images") if row.get("images") is not None else row.get("image")
    images = [] if listed is None else listed if isinstance(listed, list | tuple) else [listed]
    return _with_pictures(messages, list(map(_picture, images)), where)


def _turns(given: Any, role: str) -> list[Mapping[str, Any]]:
    return list(given) if isinstance(given, list | tuple) else [{"role": role, "content": given}]


def _picture(value: Any) -> Any:
    """An undecoded `Image` of the datasets library has its file's bytes, or else a path."""
    return value["bytes"] or value["path"] if isinstance(value, Mapping) and {"bytes", "path"} <= set(value) else value


def _with_pictures(messages: Sequence[Mapping[str, Any]], images: list[Any], where: str) -> list[dict[str, Any]]:
    """Fill each empty image part with the picture at its `index`, or else with the next."""
    order, used = count(), set()

    def filled(part: Any) -> Any:
        if not isinstance(part, Mapping) or part.get("type") != "image":
            return part
        # A data set's parts all have the same keys, so a picture has a `text` too, which is empty.
        own = {
            key: _picture(value) for key, value in part.items() if value is not None and (key, value) != ("text", "")
        }
        if own.keys() & {"image", "url", "path", "base64"}:
            return own
        index = own.pop("index", next(order))
        if index not in range(len(images)):
            raise InputError("placeholder_count", f"{where} asks for picture {index}, and has {len(images)}")
        used.add(index)
        return own | {"image": images[index]}

    made = [
        {**message, "content": list(map(filled, content)) if isinstance(content, list | tuple) else content}
        for message in messages
        for content in [message.get("content")]
    ]
    if images and not used:
        # With no parts for them, they go at the first question's image tags, or else before its text.
        next((message for message in made if message.get("role") == "user"), made[0])["images"] = images
    elif len(used) < len(images):
        raise InputError("placeholder_count", f"{where} has {len(images)} pictures, and its messages use {len(used)}")
    return made
