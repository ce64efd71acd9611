"""What a model family describes. The core does the rest: matching, count checks, masks, caching and pixels."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from inlaid.core.family.batch import Batch, Output
from inlaid.core.family.markup import CallSyntax, Reasoning
from inlaid.core.family.plan import Media, Plan
from inlaid.core.folder import Folder
from inlaid.core.host.tokenizers import Tiktoken
from inlaid.core.host.values import Array
from inlaid.core.pixels.packing import Normal
from inlaid.core.validation import Positive, Settings, show
from inlaid.errors import InputError
from inlaid.prompt import PromptIndex

Filter = Literal[1, 2, 3]
Level = Annotated[float, -1e6, 1e6]


class EncoderRun(NamedTuple):
    """One run of the image encoder. A feed that the graph does not declare is left out, and the others are cast."""

    units: range  # of the plan's, which are packed into `pixel_values`
    shape: tuple[int, ...]  # of `pixel_values`, which is zero after the units
    feeds: Mapping[str, Array] = {}
    # Where units are independent and give as many features each: the axis, of the pixels and of every feed, along which
    # another item's units may follow in the same run.
    axis: int | None = None


class DrawingRecipe(NamedTuple):
    """How a model draws."""

    options: Mapping[str, Any]  # With these, the processor gives two rows: the prompt, and its unconditional twin.
    tokens: int  # in a picture


class Family(Settings):
    """Annotated attributes are settings. The folder's config files override them, and a call's options override those.

    A family needs `tags`, `plan` and `tensors`. Everything else has a default.
    """

    model_types: ClassVar[Sequence[str]] = ()
    processor_classes: ClassVar[Sequence[str]] = ()  # for folders that have no config.json

    tags: ClassVar[Mapping[str, str]] = {}  # for each modality, what stands for one item in a raw prompt
    markers: ClassVar[Sequence[str]] = ()  # other tokens that the family writes, which message text must not spell
    sentinels: ClassVar[Mapping[str, int]] = {}  # markers with ids of their own. Text after one starts afresh
    words: ClassVar[
        Sequence[str]
    ] = ()  # markup, such as location tokens: matched whole in any text, and kept in replies
    frame: ClassVar[tuple[str, str] | None] = None  # the tokens around a text prompt, if not the tokenizer's
    # Modalities that only `apply` takes, each with its kinds of item and their own keys. An item of any kind but
    # "image" is a list of frames.
    mixed: ClassVar[Mapping[str, Mapping[str, Mapping[str, Any]]]] = {}
    per_call: ClassVar[Sequence[str]] = ()  # settings of the whole prompt, which a part cannot set for itself
    most: ClassVar[Mapping[str, int]] = {}  # items that the model takes in one prompt, where it has a limit
    template: ClassVar[str | None] = None  # the chat template for folders without one; it sees `settings`
    roles: ClassVar[Mapping[str, str]] = {}  # the family's own role names, and the usual role that each stands for
    reply_apart: ClassVar[bool] = False  # whether a reply to train on is tokenized by itself, and not by the template
    after_tag: ClassVar[str] = ""  # follows each tag for a template that takes strings in place of parts
    padding: ClassVar[str | None] = None  # the side that batches are padded on, if not the tokenizer's
    reasoning: ClassVar[Reasoning | None] = None  # how a reply marks its reasoning
    call_syntax: ClassVar[CallSyntax | None] = None  # how a reply calls a tool
    usual_padding: ClassVar[str] = "right"  # the tokenizer's, where its config does not say
    tokenizer_class: ClassVar[str] = ""  # the one that transformers takes where the tokenizer's config names none
    tokenizer_as_written: ClassVar[bool] = False  # whether transformers ignores the class that the config names
    tokenizer_class_wins: ClassVar[bool] = False  # whether it takes `tokenizer_class` whatever the config names
    # The role of each graph in an ONNX folder that has no manifest, by its file's stem.
    published: ClassVar[Mapping[str, str]] = {
        "vision_encoder": "vision_encoder",
        "embed_tokens": "embeddings",
        "decoder_model_merged": "decoder",
    }

    # The weights that apps are known to run such a folder with on a GPU, by stem.
    published_dtypes: ClassVar[Mapping[str, str]] = {}
    # Settings of the reference that would change the tensors. Unless the family declares one, only this value passes.
    fixed: ClassVar[Mapping[str, Any]] = {
        "do_resize": True,
        "do_center_crop": False,
        "do_pad": False,
        "pad_size": None,
        "data_format": "channels_first",
    }

    resample: Filter = 3
    do_convert_rgb: bool = True  # either way a picture is what a person sees
    do_rescale: bool = True
    rescale_factor: Positive = 1 / 255
    do_normalize: bool = True
    image_mean: tuple[Level, Level, Level] | Level = 0.5
    image_std: tuple[Positive, Positive, Positive] | Positive = 0.5

    def plan(self, media: Media) -> Plan:
        raise NotImplementedError

    def tensors(self, batch: Batch) -> Mapping[str, Output]:
        """The outputs besides `input_ids` and `attention_mask`. None takes one of those two away."""
        raise NotImplementedError

    def detail_levels(self, media: Media) -> int:
        """How many coarser plans `plan_at` can make, for a token budget."""
        return 0

    def plan_at(self, media: Media, level: int) -> Plan:
        """The plan at a level from 1, the coarsest. Tokens never fall as the level rises."""
        raise NotImplementedError

    def costliest(self, modality: str) -> Iterable[Media]:
        """Items among which is the one that takes the most tokens."""
        for long in (512, 1024, 2048, 4096, 8192):
            for short in range(long, long // 8, -long // 16):
                yield Media("image", long, short)
                yield Media("image", short, long)

    def targets(self, modality: str) -> Sequence[str | PromptIndex]:
        """Where an item goes. It replaces any of the texts; in a prompt with none, it is inserted at a final index."""
        return (self.tags[modality],)

    def conversation(self, given: Any) -> tuple[Any, Self]:
        """The messages that a request stands for, and the settings that the template sees with them."""
        return given, self

    def template_arguments(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """What the template gets for the caller's arguments, such as `tools`. All text in it stays text."""
        return arguments

    def expand(self, text: str) -> str:
        """Rewrite the caller's own text, a message's or a raw prompt."""
        return text

    def wrap(self, prompt: str, chat: bool) -> str:
        """Rewrite a whole text prompt, after the template if it is a `chat`. With an encoder, this is its prompt."""
        return prompt

    def with_items(self, prompts: Sequence[str], items: Mapping[str, Sequence[Mapping[str, Any]]]) -> Sequence[str]:
        """Rewrite the text prompts of `apply` in view of its items. `items` has the other keys of each one's part."""
        return prompts

    def decoder_prompt(self, prompt: str | Sequence[int]) -> str | Sequence[int] | None:
        """For an encoder-decoder model, what the decoder starts from."""
        return None

    def answers(self, rows: int) -> Sequence[str] | None:
        """For training, each row's expected reply. It is tokenized by itself, and follows with the end token."""
        return None

    def parse(self, text: str, task: str, size: tuple[int, int] | None) -> Mapping[str, Any]:
        """A reply to a task as plain data, in the pixels of a picture of this width and height."""
        raise InputError("invalid_option", f"{type(self).__name__} has no tasks whose replies can be parsed")

    def encoder_runs(self, plan: Plan, most: int) -> Iterable[EncoderRun]:
        """How an item goes through the image encoder. Where its units are independent, a run has at most `most`."""
        sheet = plan.sheets[0]
        for first in range(0, plan.units, most):
            units = range(first, min(first + most, plan.units))
            yield EncoderRun(units, (len(units), 3, sheet.unit_height, sheet.unit_width), axis=0)

    def feature_rows(self, plan: Plan) -> Array | None:
        """For each of an item's places, the row of the encoder's output that it takes. None means each in turn."""
        return None

    def embedding_feeds(self, ids: Array) -> Mapping[str, Array]:
        """What an embeddings graph that also encodes pictures takes beside (rows, tokens) ids, when there are none."""
        return {}

    @property
    def drawing(self) -> DrawingRecipe | None:
        return None

    def token_inputs(self, batch: Batch) -> Mapping[str, Array]:
        """The decoder's inputs that have a value for each token of a one-row prompt, shaped (…, 1, tokens).

        In the reply, `position_ids` count on from the greatest so far, and the others are zero.
        """
        return {}

    def whole_spans(self, batch: Batch) -> Sequence[range]:
        """The parts of a one-row prompt where attention goes both ways, and which therefore run in one piece."""
        return ()

    @property
    def stop(self) -> Sequence[str]:
        """Strings that end a reply, besides the model's end tokens."""
        return ()

    @classmethod
    def recognises(cls, folder: Folder) -> bool:
        if folder.model_type:
            return folder.model_type in cls.model_types
        return folder.processor_class in cls.processor_classes

    @classmethod
    def read(cls, folder: Folder) -> Mapping[str, Any]:
        """The folder's values for the settings."""
        if not folder.image:
            raise folder.error("model_file_missing", "it has no preprocessor_config.json")
        return folder.processor | folder.image

    @classmethod
    def read_video(cls, folder: Folder) -> Mapping[str, Any]:
        """The settings that differ for video."""
        return folder.video

    @classmethod
    def read_generation(cls, folder: Folder) -> Mapping[str, Any]:
        """The folder's defaults for a reply. Older checkpoints keep them with the language model's settings."""
        return folder.generation or folder.text_config

    @classmethod
    def templates(cls, folder: Folder) -> Mapping[str, str]:
        """The chat templates by name."""
        return ({"default": cls.template} if cls.template else {}) | folder.templates

    @classmethod
    def tokenizer_files(cls, folder: Folder) -> Sequence[str]:
        """The files that can hold the vocabulary. The first that the folder has is read."""
        return "tokenizer.json", "tiktoken.model" if cls.tiktoken(folder) else "tokenizer.model"

    @classmethod
    def added_tokens(cls, folder: Folder, size: int) -> Sequence[str]:
        """Special tokens that the makers' code adds to a vocabulary of `size`. Those that it lacks get the next ids."""
        return ()

    @classmethod
    def tiktoken(cls, folder: Folder) -> Tiktoken | None:
        """How to read a `tiktoken.model`, for a family that has one."""
        return None

    def updated(self, values: Mapping[str, Any], where: str = "") -> Self:
        for name, only in self.fixed.items():
            if values.get(name) is not None and name not in self.names() and values[name] != only:
                problem = f"{where}{name} is {show(values[name])}, and {type(self).__name__} supports only {show(only)}"
                raise InputError("invalid_option", problem)
        return super().updated(values, where)

    def for_part(self, kind: str, values: Mapping[str, Any], where: str) -> Self:
        """The settings for one item, whose part gives `values`."""
        return self.updated(values, where)

    @property
    def normal(self) -> Normal:
        mean, deviation = (self.image_mean, self.image_std) if self.do_normalize else (0.0, 1.0)
        return Normal(1 / self.rescale_factor if self.do_rescale else 1.0, _three(mean), _three(deviation))

    @property
    def mean_colour(self) -> tuple[int, ...]:
        return tuple(int(255 * mean) for mean in _three(self.image_mean))


def _three(value: tuple[float, ...] | float) -> tuple[float, ...]:
    return value if isinstance(value, tuple) else (value,) * 3
