"""Time to the first token, and tokens a second, with the real model."""

import json
from time import perf_counter

import numpy as np

from bench.contenders import alternate, line_up
from support.paths import PHOTOS, SMOLVLM
from support.real_model import exported_smolvlm

TOKENS, FOLLOW_UP = 48, "What colour is it?"


def _five_tiles(folder, home):
    """transformers.js takes a size only from the folder."""
    copy = home / "five-tiles"
    if not copy.exists():
        copy.mkdir()
        for path in folder.iterdir():
            if path.name == "preprocessor_config.json":
                (copy / path.name).write_text(
                    json.dumps(json.loads(path.read_text()) | {"size": {"longest_edge": 1024}})
                )
            else:
                (copy / path.name).symlink_to(path)
    return copy


def answers(run):
    results, first = {}, run.workloads.cases["12 MP"]

    def two_turns(name, contender, number):
        reply = contender("answer", first, TOKENS, str(number))
        figures = {"first": reply["first"], "per_token": (reply["seconds"] - reply["first"]) / (TOKENS - 1)}
        if name == "transformers.js":
            figures["by_hand"] = contender("goOn", FOLLOW_UP, 2)["first"]
        if name != "torchvision":
            said = [("assistant", reply["text"].strip()), ("user", FOLLOW_UP)]
            more = [{"role": role, "content": [{"type": "text", "text": text}]} for role, text in said]
            figures["follow_up"] = contender("answer", first + more, 2, str(number))["first"]
        return figures

    for runtime in run.runtimes:
        with line_up(runtime, ("torchvision",) if runtime == "Python" else None) as contenders:
            folder = exported_smolvlm() if runtime == "Python" else _five_tiles(exported_smolvlm(), run.home)
            for name, contender in contenders.items():
                contender("load", *((SMOLVLM, "float32") if name == "torchvision" else (folder, "int8")))
                contender("answer", [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}], 8, "warm")
            results[runtime] = run.show(runtime, alternate(contenders, min(run.rounds, 3), two_turns, warm_up=False))
    return results


def graphs(run):
    """One tile through our encoder graphs, and through ONNX Runtime's ordinary dynamic quantisation of the first."""
    from inlaid import Processor

    processor = Processor.from_pretrained(folder := exported_smolvlm())  # first, as it turns telemetry off

    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    paths = {"fp32": folder / "onnx/vision_encoder.onnx", "int8": folder / "onnx/vision_encoder_int8.onnx"}
    paths["ordinary int8"] = run.home / "ordinary.onnx"
    quantize_dynamic(paths["fp32"], paths["ordinary int8"], ["MatMul"], extra_options={"DefaultTensorType": 1})
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    sessions = {name: onnxruntime.InferenceSession(path, options) for name, path in paths.items()}
    inputs = processor.apply("<image>", {"image": PHOTOS / "coffee.png"}, max_image_tokens=64)
    feeds = {"pixel_values": inputs["pixel_values"], "pixel_attention_mask": inputs["pixel_attention_mask"] > 0}
    exact = sessions["fp32"].run(None, feeds)[0].ravel()

    def tile(_, session, __):
        start = perf_counter()
        features = session.run(None, feeds)[0].ravel()
        seconds = perf_counter() - start
        return {
            "seconds": seconds,
            "cosine": float(features @ exact / np.linalg.norm(features) / np.linalg.norm(exact)),
        }

    return run.show("one tile", alternate(sessions, run.rounds, tile))
