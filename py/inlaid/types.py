"""The types of messages and options, for editors and type checkers. At run time the core checks the values itself.

A model's settings beyond the common ones go in `images_kwargs` or `videos_kwargs`, and its template's arguments in
`chat_template_kwargs`, where any name passes the type check.
"""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import IO, Any, Literal, Protocol, Required, TypeAlias, TypedDict


class _ArrayLike(Protocol):
    def __array__(self) -> Any: ...


class _PillowImage(Protocol):
    def getbands(self) -> tuple[str, ...]: ...


class Cancellation(Protocol):
    """Such as a `threading.Event`."""

    def is_set(self) -> bool: ...


File: TypeAlias = str | PathLike[str] | bytes | bytearray | memoryview | IO[bytes]
Picture: TypeAlias = File | _PillowImage | _ArrayLike
Detail: TypeAlias = Literal["auto", "low", "high", "original"]


class ModelSettings(TypedDict, total=False):
    """The most used of the settings that models' config files have."""

    size: int | Mapping[str, int]
    do_image_splitting: bool
    do_pan_and_scan: bool
    min_pixels: int
    max_pixels: int
    total_pixels: int
    fps: float
    num_frames: int
    max_frames: int
    do_sample_frames: bool


class TextPart(TypedDict):
    type: Literal["text", "input_text", "output_text"]
    text: str


class _FilePart(ModelSettings, total=False):
    url: str
    path: str | PathLike[str]
    base64: str
    uuid: str
    layout: Literal["HWC", "CHW"]


class ImagePart(_FilePart, total=False):
    type: Required[Literal["image"]]
    image: Picture | None
    detail: Detail


class VideoPart(_FilePart, total=False):
    type: Required[Literal["video"]]
    video: File | Sequence[Picture] | _ArrayLike
    times: Sequence[float]


class UrlPart(TypedDict, total=False):
    type: Required[Literal["image_url", "input_image", "video_url"]]
    image_url: str | Mapping[str, str] | None
    video_url: str | Mapping[str, str] | None
    detail: Detail
    uuid: str


class EmbeddingsPart(TypedDict, total=False):
    type: Required[Literal["image_embeds"]]
    image_embeds: Required[_ArrayLike]
    width: int
    height: int
    uuid: str


Part: TypeAlias = str | TextPart | ImagePart | VideoPart | UrlPart | EmbeddingsPart


class Message(TypedDict, total=False):
    role: Required[Literal["system", "developer", "user", "assistant", "tool"]]
    content: str | Sequence[Part] | None
    images: Sequence[Picture | ImagePart]
    name: str
    tool_calls: Sequence[Mapping[str, Any]]
    tool_call_id: str
    reasoning_content: str | None


class VertexInstance(TypedDict):
    """For LLaVA, one instance as Vertex AI's `/predict` takes it."""

    prompt: str
    base64_image: str


Messages: TypeAlias = Sequence[Message] | VertexInstance


class LoadOptions(TypedDict, total=False):
    cache_bytes: int
    limits: Mapping[str, Any]


class ModelOptions(LoadOptions, total=False):
    device: Literal["auto", "cpu", "cuda", "webgpu"]
    dtype: str | Mapping[str, str]
    kv_cache_bytes: int | None
    max_batch_size: int
    batch_bytes: int | None
    prefill_tokens: int


class MediaOptions(ModelSettings, total=False):
    max_image_tokens: int | None
    max_length: int | None
    add_special_tokens: bool
    padding_side: Literal["left", "right"] | None
    padding: bool | Literal["longest", "max_length"]
    pad_to_multiple_of: int | None
    pixels: bool
    trusted: bool
    allowed_hosts: Sequence[str]
    cache: bool | Literal["exchange"]
    cache_salt: str
    share_uuids: bool
    images_kwargs: Mapping[str, Any]
    videos_kwargs: Mapping[str, Any]
    on_progress: Callable[[dict[str, Any]], object] | None
    cancel: Cancellation | None


class ChatOptions(MediaOptions, total=False):
    add_generation_prompt: bool | None
    continue_final_message: bool
    truncation: bool
    images: Picture | Sequence[Picture | ImagePart] | None
    chat_template: str
    chat_template_kwargs: Mapping[str, Any]
    tools: Sequence[Mapping[str, Any]]
    enable_thinking: bool


class _TensorOptions(TypedDict, total=False):
    return_tensors: Literal["np", "pt"] | None
    suffix: str | Sequence[str]


class ProcessOptions(ChatOptions, _TensorOptions, total=False):
    labels: bool
    return_assistant_tokens_mask: bool


class ApplyOptions(MediaOptions, _TensorOptions, total=False):
    uuids: Mapping[str, Sequence[str | None]]


class DummyOptions(MediaOptions, _TensorOptions, total=False):
    width: int
    height: int
    frames: int


class GenerateOptions(ChatOptions, total=False):
    max_new_tokens: int | None
    min_new_tokens: int
    min_length: int
    stop: str | Sequence[str]
    stop_token_ids: Sequence[int]
    skip_special_tokens: bool
    logprobs: bool
    top_logprobs: int
    do_sample: bool
    num_beams: int
    seed: int | None
    temperature: float | None
    top_k: int
    top_p: float
    min_p: float
    typical_p: float
    epsilon_cutoff: float
    eta_cutoff: float
    logit_bias: Mapping[int, float] | Mapping[str, float]
    sequence_bias: Sequence[tuple[Sequence[int], float]]
    repetition_penalty: float
    frequency_penalty: float
    presence_penalty: float
    no_repeat_ngram_size: int
    bad_words_ids: Sequence[Sequence[int]]
    suppress_tokens: Sequence[int]
    begin_suppress_tokens: Sequence[int]
    forced_bos_token_id: int | None
    forced_eos_token_id: int | Sequence[int] | None
    response_format: Mapping[str, Any] | type | None
    choices: Sequence[str] | None
    regex: str | None
    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any]
    parallel_tool_calls: bool
    reasoning_effort: str | None
