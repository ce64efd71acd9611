"""The Python API: the core's calls, made synchronous. docs/api.md lists the options."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any, ClassVar, Literal, Self, TypeVar, Unpack

from PIL import Image

from inlaid import families
from inlaid.core import processor
from inlaid.core.folder import Folder
from inlaid.core.generation import encoder, model
from inlaid.core.generation.sequence import Sequence as CoreSequence
from inlaid.core.host.values import Array
from inlaid.core.options import Loading, Running
from inlaid.core.outputs.dummy import dummy_inputs
from inlaid.core.outputs.inputs import Inputs
from inlaid.core.outputs.inspection import inspect
from inlaid.core.progress import Progress
from inlaid.core.reply.results import Reply, TokenEvent
from inlaid.core.validation import Count, conform, refuse_unknown
from inlaid.errors import InlaidError, InputError
from inlaid.native.checkpoints import runnable
from inlaid.native.loading import address, load
from inlaid.native.sync import run_sync
from inlaid.native.training import Collator, to_torch
from inlaid.types import (
    ApplyOptions,
    ChatOptions,
    DummyOptions,
    GenerateOptions,
    LoadOptions,
    MediaOptions,
    Messages,
    ModelOptions,
    ProcessOptions,
)

_T = TypeVar("_T")


def _call(method: Callable[..., Awaitable[_T]], *arguments: Any, options: Mapping[str, Any]) -> _T:
    options = dict(options)
    on_progress = options.pop("on_progress", None)
    cancel: Event | None = options.pop("cancel", None)
    if not (on_progress is None or callable(on_progress)) or not (cancel is None or hasattr(cancel, "is_set")):
        raise InputError("invalid_option", "on_progress must be a function, and cancel a threading.Event")
    return run_sync(method(*arguments, options, Progress(on_progress, cancel.is_set if cancel else None)))


def _tensors(method: Callable[..., Awaitable[Inputs]], *arguments: Any, options: Mapping[str, Any]) -> Inputs:
    options = dict(options)
    kind = conform(options.pop("return_tensors", None), Literal["np", "pt"] | None, "return_tensors")
    inputs = _call(method, *arguments, options=options)
    return to_torch(inputs) if kind == "pt" else inputs


class Processor:
    """Turns conversations into a model's input tensors. Threads may share one.

    Every call takes `on_progress`, a function, and `cancel`, a `threading.Event`, beside its own options.
    """

    def __init__(self, core: processor.Processor) -> None:
        self._core = core

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        *,
        revision: str | None = None,
        token: str | None = None,
        offline: bool = False,
        network: Mapping[str, float] | None = None,
        **options: Unpack[LoadOptions],
    ) -> Self:
        """Load from a folder or a hub id. The options are `cache_bytes` and `limits`."""
        refuse_unknown(options, Loading.names(), "option")
        loading = Loading().updated(options)

        async def use(folder: Folder) -> processor.Processor:
            return await processor.Processor.load(folder, families.choose(folder), loading)

        return cls(load(name, use, revision, token, offline, network))

    def __reduce__(self) -> tuple[Callable[[], Self], tuple[()]]:
        """A copy, such as a data loader sends to its workers, loads the same files and starts with an empty cache."""
        core = self._core
        options: dict[str, Any] = address(core.folder) | {
            "cache_bytes": core.cache.capacity,
            "limits": core.limits.values(),
        }
        return partial(type(self).from_pretrained, **options), ()

    def __call__(self, messages: Messages, **options: Unpack[ProcessOptions]) -> Inputs:
        """The tensors for one conversation, with the generation prompt added."""
        return _tensors(self._core.process, messages, options=options)

    def batch(self, conversations: Sequence[Messages], **options: Unpack[ProcessOptions]) -> Inputs:
        """The tensors for several conversations, padded."""
        return _tensors(self._core.batch, conversations, options=options)

    def collator(self, **options: Unpack[ProcessOptions]) -> Collator:
        """A data loader's `collate_fn`. It takes `batch`'s options, and by default gives torch tensors with labels."""
        return Collator(self.batch, options)

    def count(self, messages: Messages, **options: Unpack[ChatOptions]) -> int:
        """The prompt's length in tokens. No pixel is decoded."""
        return _call(self._core.count, messages, options=options)

    def apply(self, prompt: Any, items: Mapping[str, Any] | None = None, **options: Unpack[ApplyOptions]) -> Inputs:
        """The tensors for a raw prompt (text, ids, a list of either, or None) and its items by modality."""
        return _tensors(self._core.apply, prompt, items, options=options)

    def dummy_inputs(self, counts: Mapping[str, int] | None = None, **options: Unpack[DummyOptions]) -> Inputs:
        """The tensors for the largest request with this many items of each modality."""
        return _tensors(dummy_inputs, self._core, counts, options=options)

    def inspect(self, messages: Messages, **options: Unpack[ChatOptions]) -> dict[str, Any]:
        """What the model sees: tiles, resized pixels, tokens, timings and cache hits."""
        return _call(inspect, self._core, messages, options=options)

    def decode(self, ids: Sequence[int] | Array, *, skip_special_tokens: bool = False) -> str:
        return run_sync(self._core.decode(ids.tolist() if hasattr(ids, "tolist") else ids, skip_special_tokens))

    def parse(self, text: str, *, task: str, size: tuple[int, int] | None = None) -> Mapping[str, Any]:
        """A reply to a task as boxes, polygons and labels, in the pixels of a picture of this width and height."""
        return self._core.parse(text, task, size)

    @property
    def context(self) -> int | None:
        """The most tokens that the model takes, where its config says."""
        return self._core.context

    @property
    def cache_size(self) -> int:
        """Bytes that the cache of pixels, features and tokens holds now."""
        return self._core.cache.size


class Encoder:
    """A model's image encoder alone, for callers with a decoder of their own."""

    _kind: ClassVar[type[encoder.Encoder]] = encoder.Encoder

    def __init__(self, core: Any) -> None:
        self._core = core
        self.processor = Processor(core.processor)  # shares this object's cache
        self.device: str = core.device
        self.dtypes: dict[str, str] = core.dtypes
        self.device_notes: list[str] = core.notes  # why each better device, or a faster way on this one, is not in use

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        *,
        revision: str | None = None,
        token: str | None = None,
        offline: bool = False,
        network: Mapping[str, float] | None = None,
        **options: Unpack[ModelOptions],
    ) -> Self:
        """Load an ONNX folder, or export a checkpoint and keep the export for next time.

        Beside `Processor`'s options there are `device`, `dtype`, `kv_cache_bytes`, `max_batch_size`, `batch_bytes`
        and `prefill_tokens`.
        """
        refuse_unknown(options, Running.names(), "option")
        running = Running().updated(options)

        async def use(folder: Folder) -> encoder.Encoder:
            core = await processor.Processor.load(folder, families.choose(folder), running)
            core.folder = await runnable(folder, running, core.family)
            return await cls._kind.load(core, running)

        return cls(load(name, use, revision, token, offline, network))

    def encode(self, images: Any, **options: Unpack[MediaOptions]) -> list[Array]:
        """Each picture's (tokens, hidden) features. They are kept for later calls."""
        features: list[Array] = _call(self._core.encode, images, options=options)
        return features


class Stream(Iterator[str]):
    """A reply's text, piece by piece. It is written whether or not it is read. Closing the stream cancels the rest."""

    def __init__(self, sequence: CoreSequence) -> None:
        self._sequence, self._closed = sequence, False

    def __next__(self) -> str:
        return next(event.text for event in self.events() if event.text)

    def events(self) -> Iterator[TokenEvent]:
        """The tokens that have not been read yet, each with the text that it adds."""
        while not self._closed and (event := run_sync(self._sequence.next_event())):
            yield event

    @property
    def reply(self) -> Reply:
        """The whole reply. Asking for it waits for its end."""
        if self._closed and not self._sequence.completion.finish_reason:
            raise InlaidError("cancelled", "the stream was closed before its reply ended")
        run_sync(self._sequence.wait())
        return self._sequence.reply()

    def close(self) -> None:
        self._closed = True
        self._sequence.abandon()

    __del__ = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Model(Encoder):
    """Answers conversations. Send the whole of one each time: what has not changed is not computed again.

    Threads may share a model, and their calls then run as one batch.
    """

    _kind = model.Model

    def stream(self, messages: Messages, **options: Unpack[GenerateOptions]) -> Stream:
        """Check the request, encode its pictures, and start on the reply."""
        return self.samples(messages, 1, **options)[0]

    def samples(self, messages: Messages, n: int, **options: Unpack[GenerateOptions]) -> list[Stream]:
        """`n` replies to one conversation, which share one prefill. With a `seed`, each adds its index to it."""
        sequences = _call(partial(self._core.start, samples=conform(n, Count, "n")), messages, options=options)
        streams = list(map(Stream, sequences))
        run_sync(sequences[0].wait(lambda: sequences[0].encoded))
        return streams

    def generate(self, messages: Messages, **options: Unpack[GenerateOptions]) -> Reply:
        return self.stream(messages, **options).reply

    def batch(self, conversations: Sequence[Messages], **options: Unpack[GenerateOptions]) -> list[Reply]:
        """A reply to each conversation, as `generate` would give it, but sooner."""
        replies: list[Reply] = _call(self._core.batch, conversations, options=options)
        return replies

    def draw(self, prompt: str, **options: Any) -> Image.Image:
        """A picture of what `prompt` describes, from a model that can draw."""
        return Image.fromarray(_call(self._core.draw, prompt, options=options))
