"""The options that every family shares. JavaScript spells them in camelCase."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from inlaid.core.validation import Count, Positive, Settings, Whole
from inlaid.errors import InputError


class Limits(Settings):
    """What one request may hold. Sizes are read from headers, before anything is decoded."""

    image_pixels: Count = 250_000_000
    image_side: Count = 100_000
    request_pixels: Count = 2_000_000_000
    output_bytes: Count = 4 << 30
    file_bytes: Count = 512 << 20
    items: Count = 1_000
    frames: Count = 4_096
    prompt_characters: Count = 4_000_000
    download_seconds: Positive = 60.0
    per_modality: Mapping[str, Whole] = {}

    def check(self, name: str, amount: int, what: str) -> None:
        """Refuse an `amount` above the limit `name`. `what` says what came, with the amount in it."""
        limit = getattr(self, name)
        if amount > limit:
            details = {"limit": name, "allowed": limit, "found": amount}
            raise InputError("limit", f"{what}, above the limit of {limit:,}; limits.{name} sets it", details)


class Loading(Settings):
    """Options of `from_pretrained` that the core reads."""

    cache_bytes: Whole = 256 << 20
    limits: Mapping[str, Any] = {}


class Running(Loading):
    """The same for `Encoder` and `Model`."""

    device: Literal["auto", "cpu", "cuda", "wasm", "webgpu"] = "auto"
    dtype: str | Mapping[str, str] = "auto"
    kv_cache_bytes: Whole | None = None
    max_batch_size: Count = 32
    batch_bytes: Count | None = None  # The default depends on the device.
    prefill_tokens: Count | None = None  # in one run, which bounds attention's memory and how long other chats wait

    def dtype_of(self, graph: str) -> str:
        return self.dtype if isinstance(self.dtype, str) else self.dtype.get(graph, "auto")


class Request(Settings):
    """Options of any call that takes media."""

    max_image_tokens: Count | None = None
    max_length: Count | None = None
    add_special_tokens: bool = True
    padding_side: Literal["left", "right"] | None = None
    padding: bool | Literal["longest", "max_length"] = True
    pad_to_multiple_of: Count = 1
    pixels: bool = True
    trusted: bool = True
    allowed_hosts: Sequence[str] = ()
    cache: bool | Literal["exchange"] = True
    cache_salt: str = ""
    share_uuids: bool = True  # with False, a uuid names content only within its own call
    images_kwargs: Mapping[str, Any] = {}
    videos_kwargs: Mapping[str, Any] = {}

    @property
    def scope(self) -> str | None:
        """Whose cache entries the call may use. With None it uses and leaves none."""
        return self.cache_salt if self.cache is True else None


class Chat(Settings):
    """Options of the calls that take messages."""

    add_generation_prompt: bool | None = None
    continue_final_message: bool = False
    truncation: bool = False
    images: Any = None
    chat_template: str = "default"
    chat_template_kwargs: Mapping[str, Any] = {}
    labels: bool = False
    return_assistant_tokens_mask: bool = False

    @property
    def finds_replies(self) -> bool:
        return self.labels or self.return_assistant_tokens_mask
