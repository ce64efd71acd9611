"""Rows a second from the collator, beside transformers' processor with labels made the usual way.

    PYTHONPATH=tests .cache/torch/bin/python -m bench.collating

Both start from JPEG files' bytes and end in torch tensors, with caches off, and take turns.
"""

import io
from statistics import median
from time import perf_counter

import numpy as np
from PIL import Image
from transformers import AutoProcessor

from inlaid import Processor
from support.paths import PHOTOS, SMOLVLM

ROWS, ROUNDS = 8, 3


def make_rows(width, height):
    grain = np.random.default_rng(0)
    photo = np.asarray(Image.open(PHOTOS / "coffee.png").convert("RGB").resize((width, height)))
    question = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Describe the picture."}]}
    for number in range(ROWS):
        file = io.BytesIO()
        Image.fromarray(photo // 2 + grain.integers(0, 12, photo.shape, np.uint8)).save(file, "JPEG", quality=90)
        answer = {"role": "assistant", "content": [{"type": "text", "text": "A cup of coffee. " * (1 + number)}]}
        yield {"messages": [question, answer], "images": [{"bytes": file.getvalue(), "path": None}]}


def theirs(backend):
    processor = AutoProcessor.from_pretrained(SMOLVLM, backend=backend)

    def collate(rows):
        texts = [processor.apply_chat_template(row["messages"]) for row in rows]
        images = [[Image.open(io.BytesIO(own["bytes"])).convert("RGB") for own in row["images"]] for row in rows]
        batch = processor(text=texts, images=images, padding=True, return_tensors="pt")
        batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        return batch

    return collate


def main():
    collators = {
        "Inlaid": Processor.from_pretrained(SMOLVLM).collator(),
        "Pillow": theirs("pil"),
        "torchvision": theirs("torchvision"),
    }
    print("| Rows a second |", *(f"{name} |" for name in collators))
    for width, height in ((640, 480), (2048, 1536)):
        rows, rates = list(make_rows(width, height)), {name: [] for name in collators}
        for number in range(-1, ROUNDS):
            for name, collate in collators.items():
                start = perf_counter()
                collate(rows)
                rates[name] += [ROWS / (perf_counter() - start)] * (number >= 0)
        ours, *peers = map(median, rates.values())
        print(f"| {width}×{height} | {ours:.1f} |", *(f"{rate:.1f}, {ours / rate:.1f}× |" for rate in peers))


if __name__ == "__main__":
    main()
