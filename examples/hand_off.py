"""Let Inlaid do the pixels and the image encoder, and another runtime the language model."""

import numpy as np
import torch


def for_transformers(encoder, model, messages, pictures, **options):
    """Arguments for `model.generate`. `pictures` are those of the messages, in order."""
    inputs = encoder.processor(messages, pixels=False, **options)
    with torch.no_grad():
        tokens = model.get_input_embeddings()(torch.from_numpy(inputs["input_ids"]).to(model.device))
    merged = inputs.merge(tokens.float().cpu().numpy(), encoder.encode(pictures, **options))
    mask = torch.from_numpy(inputs["attention_mask"]).to(model.device)
    return {"inputs_embeds": torch.from_numpy(merged).to(tokens), "attention_mask": mask}


def for_vllm(encoder, messages, pictures, **options):
    """A prompt for `LLM(name, enable_mm_embeds=True).generate`, for LLaVA or Qwen-VL."""
    inputs = encoder.processor(messages, pixels=False, **options)
    features = [torch.from_numpy(rows) for rows in encoder.encode(pictures, **options)]

    # vLLM expands each picture's placeholder itself, so only the first of each run of them is kept.
    ids, repeats = inputs["input_ids"][0], []
    for span in inputs.placeholders["image"]:
        places = span.offset + (np.arange(span.length) if span.is_embed is None else np.flatnonzero(span.is_embed))
        repeats += places[1:].tolist()

    images = features
    if "image_grid_thw" in inputs:
        images = {"image_embeds": torch.cat(features), "image_grid_thw": torch.from_numpy(inputs["image_grid_thw"])}
    return {"prompt_token_ids": np.delete(ids, repeats).tolist(), "multi_modal_data": {"image": images}}
