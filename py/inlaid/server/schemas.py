"""The bodies of requests and answers.

A request's fields are all the options that a client can set: any other is refused, so none reaches the core's
`trusted`, `allowed_hosts` or size settings. Messages and ranges are left for the core to check, so that a mistake
gets the same error here as on a device.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, WithJsonSchema, field_validator
from pydantic_core import CoreSchema, PydanticCustomError, core_schema

from inlaid.server.errors import dump

SALT_CHARACTERS = 22  # 128 bits in base64
MOST_SAMPLES = 16

_PICTURE = {
    "type": "object",
    "properties": {
        "type": {"enum": ["image_url"]},
        "image_url": {
            "type": "object",
            "properties": {"url": {"type": "string"}, "detail": {"enum": ["auto", "low", "high", "original"]}},
        },
        "uuid": {"type": "string"},
    },
    "required": ["type"],
}
_TEXT = {
    "type": "object",
    "properties": {"type": {"enum": ["text"]}, "text": {"type": "string"}},
    "required": ["type", "text"],
}
_PARTS = {"type": "array", "items": {"anyOf": [_TEXT, _PICTURE, {"type": "object", "title": "Any other part"}]}}
_PICTURES = {"type": "array", "items": {"anyOf": [{"type": "string", "title": "A data: URL"}, _PICTURE]}}
_MESSAGE = {
    "type": "object",
    "properties": {
        "role": {"enum": ["system", "developer", "user", "assistant", "tool"]},
        "content": {"anyOf": [{"type": "string"}, _PARTS]},
        "images": _PICTURES,
    },
    "required": ["role", "content"],
}
Messages = Annotated[Any, WithJsonSchema({"type": "array", "items": _MESSAGE, "minItems": 1})]
Pictures = Annotated[Any, WithJsonSchema(_PICTURES)]
Tokens = Annotated[int, Field(ge=1)]


class Only:
    """Marks one of OpenAI's options that is not implemented. The values that ask for nothing are accepted."""

    def __init__(self, *harmless: Any) -> None:
        self.harmless = harmless

    def check(self, value: Any) -> Any:
        if value is not None and value not in self.harmless:
            choices = "".join(f", or send {dump(choice)}" for choice in self.harmless)
            raise PydanticCustomError("unsupported_option", "not supported: leave it out{or}", {"or": choices})
        return value

    def __get_pydantic_core_schema__(self, *_: Any) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self.check)

    def __get_pydantic_json_schema__(self, *_: Any) -> dict[str, Any]:
        return {"enum": [None, *self.harmless]}


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    def of(self, *groups: type["Body"]) -> dict[str, Any]:
        """The given fields that these base classes declare."""
        values = {name: getattr(self, name) for group in groups for name in group.model_fields}
        return {name: value for name, value in values.items() if value is not None}


class Common(Body):
    model: str | None = None
    cache_salt: str | None = Field(
        default=None,
        min_length=SALT_CHARACTERS,
        max_length=1024,
        description="A random secret. Only requests with the same API key and the same salt share cached work.",
    )


class PictureOptions(Body):
    max_image_tokens: Tokens | None = None
    do_image_splitting: bool | None = None


class TemplateOptions(PictureOptions):
    max_length: Tokens | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None
    chat_template_kwargs: dict[str, Any] | None = None


class PromptOptions(TemplateOptions):
    truncation: bool | None = None


class Conversation(Body):
    messages: Messages
    images: Pictures = None


class SamplingOptions(Body):
    do_sample: bool | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    typical_p: float | None = None
    no_repeat_ngram_size: int | None = None
    repetition_penalty: float | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    min_new_tokens: int | None = None
    seed: int | None = None
    # Each stop string is looked for after every token.
    stop: Annotated[list[Annotated[str, Field(max_length=1024)]], Field(max_length=64)] | None = None
    stop_token_ids: list[int] | None = Field(default=None, max_length=1024)
    logit_bias: dict[str, float] | None = None
    skip_special_tokens: bool | None = None

    @field_validator("top_k")
    @classmethod
    def _unbounded(cls, top_k: int | None) -> int | None:
        return 0 if top_k == -1 else top_k  # vLLM's way to say that there is no bound

    @field_validator("stop", mode="before", json_schema_input_type=str | list[str] | None)
    @classmethod
    def _listed(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop


class ReplyOptions(Body):
    """The core checks what is inside these, and bounds their sizes."""

    choices: list[str] | None = None
    regex: str | None = None
    top_logprobs: int | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: Annotated[Any, WithJsonSchema({"type": ["string", "object", "null"]})] = None
    parallel_tool_calls: bool | None = None


class ChatOptions(Body):
    """The options that Chat Completions spells as the core does, and Responses does not."""

    logprobs: bool | None = None
    reasoning_effort: str | None = None
    response_format: dict[str, Any] | None = None


class Labelled(Common):
    """What both of OpenAI's protocols take, and what has no bearing on the answer."""

    metadata: dict[str, str] | None = None
    prompt_cache_key: str | None = None
    safety_identifier: str | None = None
    user: str | None = None

    moderation: Annotated[Any, Only()] = None
    prompt_cache_options: Annotated[Any, Only()] = None
    prompt_cache_retention: Annotated[Any, Only("in_memory")] = None
    service_tier: Annotated[Any, Only("auto", "default")] = None


class StreamOptions(Body):
    include_usage: bool | None = None
    include_obfuscation: Annotated[Any, Only(False)] = None


class ChatRequest(Conversation, Labelled, PromptOptions, SamplingOptions, ReplyOptions, ChatOptions):
    max_completion_tokens: Tokens | None = None
    max_tokens: Tokens | None = None
    n: Annotated[int, Field(ge=1, le=MOST_SAMPLES)] | None = None
    return_token_ids: bool | None = Field(default=None, description="Gives each choice its `token_ids`.")
    stream: bool | None = None
    stream_options: StreamOptions | None = None

    audio: Annotated[Any, Only()] = None
    function_call: Annotated[Any, Only("none", "auto")] = None
    functions: Annotated[Any, Only([])] = None
    modalities: Annotated[Any, Only(["text"])] = None
    prediction: Annotated[Any, Only()] = None
    store: Annotated[Any, Only(False)] = None
    verbosity: Annotated[Any, Only("medium")] = None
    web_search_options: Annotated[Any, Only()] = None


class FeaturesRequest(Common, PictureOptions):
    images: Pictures


class TensorsRequest(Conversation, Common, PromptOptions):
    pixels: bool | None = Field(default=None, description="With false, the pixel tensors are left out.")


class Instance(Body):
    model_config = ConfigDict(extra="ignore")  # as the handler does

    prompt: Annotated[Any, WithJsonSchema({"type": "string"})]
    base64_image: Annotated[Any, WithJsonSchema({"type": "string"})]


class ChatInstance(ChatRequest):
    request_format: Literal["chatCompletions"] = Field(alias="@requestFormat")


def _format(instance: Any) -> str:
    return "chat" if isinstance(instance, dict) and "@requestFormat" in instance else "prompt"


AnyInstance = Annotated[
    Annotated[Instance, Tag("prompt")] | Annotated[ChatInstance, Tag("chat")], Discriminator(_format)
]


class Parameters(Common, PictureOptions, SamplingOptions):
    max_new_tokens: Tokens | None = None


class PredictRequest(Body):
    instances: list[AnyInstance] = Field(min_length=1, max_length=64)
    parameters: Parameters | None = None


class Predictions(BaseModel):
    predictions: list[str] | dict[str, Any]


class Problem(BaseModel):
    message: str
    type: str
    param: str | None
    code: str
    details: dict[str, Any]


class ErrorBody(BaseModel):
    error: Problem


class ModelCard(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "inlaid"
    max_model_len: int | None
    max_image_tokens: int | None
    device: str


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelCard]
