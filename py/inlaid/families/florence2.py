"""Florence-2, an encoder-decoder: the encoder reads the picture and then a task, written out as a sentence."""

from collections.abc import Mapping, Sequence
from typing import Any

from inlaid.families import Batch, Folder, InputError, Media, Output, Plan, Side, Whole, register
from inlaid.families.florence2_answers import BINS, Kind, parse
from inlaid.families.steps import CLIP_COLOURS, Resized, one_message, stacked
from inlaid.prompt import PromptIndex, PromptIndexTargets

IMAGE = "<image>"

# Each task's sentence, as the model was trained on it, and its kind of answer. {input} takes the rest of the prompt.
TASKS: Mapping[str, tuple[str, Kind]] = {
    "<OCR>": ("What is the text in the image?", "pure_text"),
    "<OCR_WITH_REGION>": ("What is the text in the image, with regions?", "ocr"),
    "<CAPTION>": ("What does the image describe?", "pure_text"),
    "<DETAILED_CAPTION>": ("Describe in detail what is shown in the image.", "pure_text"),
    "<MORE_DETAILED_CAPTION>": ("Describe with a paragraph what is shown in the image.", "pure_text"),
    "<OD>": ("Locate the objects with category name in the image.", "description_with_bboxes"),
    "<DENSE_REGION_CAPTION>": ("Locate the objects in the image, with their descriptions.", "description_with_bboxes"),
    "<REGION_PROPOSAL>": ("Locate the region proposals in the image.", "bboxes"),
    "<CAPTION_TO_PHRASE_GROUNDING>": ("Locate the phrases in the caption: {input}", "phrase_grounding"),
    "<REFERRING_EXPRESSION_SEGMENTATION>": ("Locate {input} in the image with mask", "polygons"),
    "<REGION_TO_SEGMENTATION>": ("What is the polygon mask of region {input}", "polygons"),
    "<OPEN_VOCABULARY_DETECTION>": ("Locate {input} in the image.", "description_with_bboxes_or_polygons"),
    "<REGION_TO_CATEGORY>": ("What is the region {input}?", "pure_text"),
    "<REGION_TO_DESCRIPTION>": ("What does the region {input} describe?", "pure_text"),
    "<REGION_TO_OCR>": ("What text is in the region {input}?", "pure_text"),
}


def _pairs(names: str) -> list[str]:
    return [tag for name in names.split() for tag in (f"<{name}>", f"</{name}>")]


# The tokens that Microsoft's processor adds to BART's vocabulary, in its order and with its spelling.
MARKUP = (
    *_pairs("od ocr"),
    *(f"<loc_{n}>" for n in range(BINS)),
    *_pairs("cap ncap dcap grounding seg"),
    "<sep>",
    *_pairs("region_cap region_to_desciption proposal poly"),
    "<and>",
)


@register
class Florence2(Resized):
    model_types = ("florence2",)
    processor_classes = ("Florence2Processor",)
    tokenizer_class = "BartTokenizer"
    tags = {"image": IMAGE}
    most = {"image": 1}
    words = MARKUP
    per_call = (
        "decoder_start_token_id",
        "task_prompts_without_inputs",
        "task_prompts_with_input",
        "tasks_answer_post_processing_type",
        "post_processor_config",
    )
    published = {**Resized.published, "encoder_model": "text_encoder"}
    frame = ("<s>", "</s>")
    reply_apart = True
    template = one_message("it takes one user message")

    image_seq_length: Side = 577
    decoder_start_token_id: Whole = 2
    # ONNX folders list their tasks, and a fine-tuned one may have more than the usual.
    task_prompts_without_inputs: Mapping[str, str] = {}
    task_prompts_with_input: Mapping[str, str] = {}
    tasks_answer_post_processing_type: Mapping[str, Kind] = {}
    post_processor_config: Mapping[str, Mapping[str, Any]] = {}

    @classmethod
    def read(cls, folder: Folder) -> Mapping[str, Any]:
        configs = folder.text_config | folder.config | folder.generation
        clip = {**CLIP_COLOURS, "size": {"shortest_edge": 224}, "do_center_crop": True}
        return {**clip, "decoder_start_token_id": configs.get("decoder_start_token_id"), **super().read(folder)}

    @classmethod
    def added_tokens(cls, folder: Folder, size: int) -> Sequence[str]:
        """Microsoft's files lack the markup, which has rows in the model, and an image token, which needs none."""
        return (*MARKUP, IMAGE) if size + len(MARKUP) <= folder.text_config.get("vocab_size", 0) else (IMAGE,)

    def plan(self, media: Media) -> Plan:
        return Plan(IMAGE * self.image_seq_length, IMAGE, [self.fit(media.picture).whole()])

    def targets(self, modality: str) -> Sequence[str | PromptIndex]:
        return IMAGE, PromptIndexTargets.start()

    def expand(self, text: str) -> str:
        tag = IMAGE if text.startswith(IMAGE) else ""
        usual = {task: sentence for task, (sentence, _) in TASKS.items()}
        for task, sentence in {**usual, **self.task_prompts_without_inputs, **self.task_prompts_with_input}.items():
            if task in text:
                if "{input}" not in sentence and text != tag + task:
                    raise InputError("invalid_message", f"the task {task} must be the whole prompt")
                return tag + sentence.replace("{input}", text.removeprefix(tag).replace(task, "").strip())
        return text

    def wrap(self, prompt: str, chat: bool) -> str:
        """The picture always goes first, before BOS, wherever a tag has put it."""
        return prompt.replace(IMAGE, "", 1)

    def decoder_prompt(self, prompt: str | Sequence[int]) -> Sequence[int]:
        return [self.decoder_start_token_id]

    def parse(self, text: str, task: str, size: tuple[int, int] | None) -> Mapping[str, Any]:
        kind = self.tasks_answer_post_processing_type.get(task) or (TASKS[task][1] if task in TASKS else "pure_text")
        if not size and kind != "pure_text":
            raise InputError("invalid_option", f"the answer to {task} has regions: give the picture's `size`")
        return {task: parse(text, kind, size or (0, 0), self.post_processor_config.get(kind, {}))}

    def tensors(self, batch: Batch) -> Mapping[str, Output]:
        return {"pixel_values": stacked(batch.of("image"))}
