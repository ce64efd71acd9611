"""The calls of the JavaScript API: their options, which may be in camelCase, and their results as plain data."""

import gc
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from hashlib import sha256
from types import ModuleType
from typing import Any, cast

from inlaid.bridge import wire
from inlaid.bridge.tasks import JavaScriptHost
from inlaid.core.folder import Folder
from inlaid.core.generation.loading import warm_up
from inlaid.core.host import Host
from inlaid.core.host.values import Part
from inlaid.core.options import Chat, Limits, Loading, Request, Running
from inlaid.core.outputs.inputs import Inputs, merge
from inlaid.core.processor import Processor
from inlaid.core.progress import Progress
from inlaid.core.reply.options import Sampling
from inlaid.core.validation import UnknownName, refuse_unknown
from inlaid.errors import InlaidError
from inlaid.families import choose
from inlaid.prompt import PlaceholderRange

Emit = Callable[[Any], None]
_objects: dict[int, Any] = {}


async def run(call: dict[str, Any], emit: Emit) -> Any:
    try:
        return await _run(call, emit)
    except UnknownName as error:
        raise error.among(_camel(dict.fromkeys(error.known))) if error.what in ("option", "limit") else error from None


async def _run(call: dict[str, Any], emit: Emit) -> Any:
    method, number, arguments = call["method"], call["target"], call["arguments"]
    if method == "load":
        _objects[number], description = await _load(call["options"], *arguments)
        return description
    if method == "dispose":
        if scheduler := getattr(_objects.pop(number, None), "scheduler", None):
            await scheduler.idle()
        del scheduler
        return gc.collect()
    if method == "merge":
        shape, spans, *rest = arguments
        return merge(shape, [PlaceholderRange(s["offset"], s["length"], s["isEmbed"]) for s in spans], *rest)

    if number not in _objects:
        raise InlaidError("disposed", "this object has been disposed")
    target = _objects[number]
    processor: Processor = getattr(target, "processor", target)
    known = (*Request.names(), *Chat.names(), *Sampling.names(), *processor.family.names(), "skip_special_tokens")
    options, progress = _snake(call["options"], known), Progress(lambda event: emit({"progress": event}))
    match method:
        case "generate":
            (sequence,) = await target.start(*arguments, options, progress)
            while event := await sequence.next_event():
                emit({"token": _plain_record(event)})
            return _plain_reply(sequence.reply())
        case "generateBatch":
            return list(map(_plain_reply, await target.batch(*arguments, options, progress)))
        case "draw":
            from inlaid.core.generation.drawing import OPTIONS

            return await target.draw(*arguments, _snake(call["options"], OPTIONS), progress)
        case "encode":
            return await target.encode(*arguments, options, progress)
        case "decode":
            return await processor.decode(arguments[0], bool(options.get("skip_special_tokens")))
        case "parse":
            refuse_unknown(options, ("task", "size"), "option")
            return processor.parse(arguments[0], options.get("task"), options.get("size"))
        case "inspect":
            from inlaid.core.outputs.inspection import inspect

            return await inspect(processor, arguments[0], options, progress)
        case "dummyInputs":
            from inlaid.core.outputs.dummy import dummy_inputs

            return _plain(await dummy_inputs(processor, arguments[0], options, progress))
        case "cacheSize":
            return processor.cache.size
    result = await getattr(processor, method)(*arguments, options, progress)
    return _plain(result) if isinstance(result, Inputs) else result


async def _load(
    given: dict[str, Any], kind: str, ref: Any, name: str, families: list[str], pixel_workers: int
) -> tuple[Any, Any]:
    settings = Loading() if kind == "Processor" else Running()
    options = _snake(given, settings.names())
    if isinstance(options.get("limits"), dict):
        options["limits"] = _snake(options["limits"], Limits.names())
    refuse_unknown(options, settings.names(), "option")
    for source in families:
        _import_family(source)
    host, settings = cast(Host, JavaScriptHost(pixel_workers)), settings.updated(options)
    if isinstance(settings, Running):
        await warm_up(host, settings.device)
    return await Folder.open(host, ref, name, partial(_use, kind, settings))


async def _use(kind: str, settings: Loading, folder: Folder) -> tuple[Any, Any]:
    processor = await Processor.load(folder, choose(folder), settings)
    if not isinstance(settings, Running):
        return processor, {}

    from inlaid.core.generation.encoder import Encoder
    from inlaid.core.generation.model import Model

    loaded = await (Model if kind == "Model" else Encoder).load(processor, settings)
    return loaded, {"device": loaded.device, "dtypes": loaded.dtypes, "deviceNotes": loaded.notes}


def _import_family(source: str) -> None:
    name = "family_" + sha256(source.encode()).hexdigest()[:16]
    sys.modules[name] = module = ModuleType(name)
    exec(compile(source.removeprefix("\ufeff"), name, "exec"), vars(module))


def _snake(options: Mapping[str, Any], known: Iterable[str]) -> dict[str, Any]:
    """Only names that we know are respelled: a template's own arguments may be in camelCase."""
    names = set(known)
    respelled = {name: re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name) for name in options}
    return {respelled[name] if respelled[name] in names else name: value for name, value in options.items()}


def _camel(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {re.sub("_(.)", lambda letter: letter[1].upper(), name): value for name, value in fields.items()}


def _plain_record(value: Any) -> Any:
    """Named tuples become objects, at any depth. A mapping is a caller's or a model's data, and stays as it is."""
    if hasattr(value, "_asdict"):
        return _camel({name: _plain_record(field) for name, field in value._asdict().items()})
    return list(map(_plain_record, value)) if isinstance(value, list) else value


def _plain_reply(reply: Any) -> Any:
    return _plain_record(reply._replace(timings=_camel(reply.timings)))


def _plain(inputs: Inputs) -> dict[str, Any]:
    fields = {name: value for name, value in vars(inputs).items() if name != "parts"}
    fields["placeholders"] = {
        modality: [{"offset": span.offset, "length": span.length, "isEmbed": span.is_embed} for span in spans]
        for modality, spans in inputs.placeholders.items()
    }
    fields["per_item"] = {
        modality: [{name: wire.view(v) if isinstance(v, Part) else v for name, v in item.items()} for item in items]
        for modality, items in inputs.parts.items()
    }
    return _camel(fields)
