"""Fine-tune a model on the tensors that Inlaid will serve it with.

    python examples/finetune.py HuggingFaceTB/SmolVLM-256M-Instruct rows.jsonl tuned --steps 100

Each line of the file is {"messages": […], "images": [path, …]}. `Model.from_pretrained("tuned")` runs the result.
"""

import argparse
import json
from itertools import chain, islice, repeat
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForImageTextToText, AutoProcessor

from inlaid import Processor

parser = argparse.ArgumentParser()
parser.add_argument("model")
parser.add_argument("rows", type=Path)
parser.add_argument("out")
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--max-image-tokens", type=int)
arguments = parser.parse_args()

rows = [json.loads(line) for line in arguments.rows.read_text(encoding="utf-8").splitlines()]
collator = Processor.from_pretrained(arguments.model).collator(max_image_tokens=arguments.max_image_tokens)
loader = DataLoader(rows, batch_size=2, shuffle=True, collate_fn=collator)

device = "cuda" if torch.cuda.is_available() else "cpu"
model = AutoModelForImageTextToText.from_pretrained(arguments.model, dtype=torch.float32).to(device).train()
model.get_encoder(modality="image").requires_grad_(False)
optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=5e-5)

for batch in islice(chain.from_iterable(repeat(loader)), arguments.steps):
    loss = model(**batch.to(device)).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"loss {loss.item():.4f}")

model.save_pretrained(arguments.out)
AutoProcessor.from_pretrained(arguments.model).save_pretrained(arguments.out)
