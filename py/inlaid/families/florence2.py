"""Florence-2, an encoder-decoder: the encoder reads the picture and then a task, written out as a sentence."""

from collections.abc import Mapping, Sequence
from typing import Any

from inlaid.families import Batch, Folder, InputError, Media, Output, Plan, Side, Whole, register
from inlaid.families.steps import CLIP_COLOURS, Resized, one_message, stacked
from inlaid.prompt import PromptIndex, PromptIndexTargets

IMAGE = "<image>"

# The sentences that the model was trained on. One with {} takes the rest of the prompt.
TASKS = {
    "<OCR>": "What is the text in the image?",
    "<OCR_WITH_REGION>": "What is the text in the image, with regions?",
    "<CAPTION>": "What does the image describe?",
    "<DETAILED_CAPTION>": "Describe in detail what is shown in the image.",
    "<MORE_DETAILED_CAPTION>": "Describe with a paragraph what is shown in the image.",
    "<OD>": "Locate the objects with category name in the image.",
    "<DENSE_REGION_CAPTION>": "Locate the objects in the image, with their descriptions.",
    "<REGION_PROPOSAL>": "Locate the region proposals in the image.",
    "<CAPTION_TO_PHRASE_GROUNDING>": "Locate the phrases in the caption: {}",
    "<REFERRING_EXPRESSION_SEGMENTATION>": "Locate {} in the image with mask",
    "<REGION_TO_SEGMENTATION>": "What is the polygon mask of region {}",
    "<OPEN_VOCABULARY_DETECTION>": "Locate {} in the image.",
    "<REGION_TO_CATEGORY>": "What is the region {}?",
    "<REGION_TO_DESCRIPTION>": "What does the region {} describe?",
    "<REGION_TO_OCR>": "What text is in the region {}?",
}


@register
class Florence2(Resized):
    model_types = ("florence2",)
    processor_classes = ("Florence2Processor",)
    tokenizer_class = "BartTokenizer"
    tags = {"image": IMAGE}
    most = {"image": 1}
    per_call = ("decoder_start_token_id",)
    frame = ("<s>", "</s>")
    template = one_message("it takes one user message")

    image_seq_length: Side = 577
    decoder_start_token_id: Whole = 2

    @classmethod
    def read(cls, folder: Folder) -> Mapping[str, Any]:
        configs = folder.text_config | folder.config | folder.generation
        clip = {**CLIP_COLOURS, "size": {"shortest_edge": 224}, "do_center_crop": True}
        return {**clip, "decoder_start_token_id": configs.get("decoder_start_token_id"), **super().read(folder)}

    def plan(self, media: Media) -> Plan:
        return Plan(IMAGE * self.image_seq_length, IMAGE, [self.fit(media.picture).whole()])

    def targets(self, modality: str) -> Sequence[str | PromptIndex]:
        return IMAGE, PromptIndexTargets.start()

    def expand(self, text: str) -> str:
        tag = IMAGE if text.startswith(IMAGE) else ""
        for task, sentence in TASKS.items():
            if task in text:
                if "{}" not in sentence and text != tag + task:
                    raise InputError("invalid_message", f"the task {task} must be the whole prompt")
                return tag + sentence.format(text.removeprefix(tag).replace(task, "").strip())
        return text

    def wrap(self, prompt: str, chat: bool) -> str:
        """The picture always goes first, before BOS, wherever a tag has put it."""
        return prompt.replace(IMAGE, "", 1)

    def decoder_prompt(self, prompt: str | Sequence[int]) -> Sequence[int]:
        return [self.decoder_start_token_id]

    def tensors(self, batch: Batch) -> Mapping[str, Output]:
        return {"pixel_values": stacked(batch.of("image"))}
