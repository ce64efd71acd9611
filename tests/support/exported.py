"""Drives an exported folder with plain ONNX Runtime, so that the graphs are tested apart from the rest of Inlaid."""

import numpy as np
import onnxruntime


class Graphs:
    def __init__(self, folder, dtype="fp32"):
        suffix = {"fp32": "", "q8": "_quantized"}.get(dtype, f"_{dtype}")
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.vision, self.embedding, self.decoder = (
            onnxruntime.InferenceSession(
                folder / f"onnx/{name}{suffix}.onnx", options, providers=["CPUExecutionProvider"]
            )
            for name in ("vision_encoder", "embed_tokens", "decoder_model_merged")
        )

    def encode(self, pixels):
        feed = {"pixel_values": pixels}
        if pixels.ndim == 5:
            feed["pixel_attention_mask"] = np.ones_like(pixels[:, :, 0], bool)
        return self.vision.run(None, feed)[0]

    def embed(self, ids):
        return self.embedding.run(None, {"input_ids": np.asarray(ids, np.int64)})[0]

    def step(self, embeds, past=None, **overrides):
        """The last position's logits, and the cache by input name."""
        batch, new, _ = embeds.shape
        past = past or {
            cache.name: np.zeros((batch, cache.shape[1], 0, cache.shape[3]), "f2" if "16" in cache.type else "f4")
            for cache in self.decoder.get_inputs()
            if cache.name.startswith("past_key_values")
        }
        seen = next(iter(past.values())).shape[2]
        feed = {"inputs_embeds": embeds, "attention_mask": np.ones((batch, seen + new), np.int64)}
        names = ["logits", *(name.replace("past_key_values", "present") for name in past)]
        logits, *present = self.decoder.run(names, feed | past | overrides)
        return logits[:, -1], dict(zip(past, present, strict=True))

    def greedy(self, embeds, count):
        tokens, past = [], None
        for _ in range(count):
            logits, past = self.step(embeds, past)
            tokens.append(int(logits.argmax()))
            embeds = self.embed([tokens[-1:]])
        return tokens


def cosine(a, b):
    a, b = np.ravel(a).astype(np.float64), np.ravel(b).astype(np.float64)
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)
