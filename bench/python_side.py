"""One Python contender in a process of its own: `python -m bench.python_side NAME`. It answers one command a line."""

import io
import json
import sys
from functools import cache
from pathlib import Path
from time import perf_counter

ANY_LENGTH = {"max_length": 10**9}


@cache
def read(path):
    return Path(path).read_bytes()


def with_media(messages, change):
    def part(given):
        if given["type"] == "image":
            return given | {"image": change(read(given["image"]))}
        if given["type"] == "video":
            return given | {"video": [change(read(path)) for path in given["video"]], "fps": 2}
        return given

    return [message | {"content": [part(given) for given in message["content"]]} for message in messages]


def parts(messages, kind):
    return [part[kind] for message in messages for part in message["content"] if part["type"] == kind]


class Contender:
    def peak_memory(self):
        """From Linux. `getrusage` would count the parent's memory too."""
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


class Inlaid(Contender):
    def open(self, folder, family, cached):
        from inlaid import Processor

        self.processor = Processor.from_pretrained(folder, cache_bytes=256 << 20 if cached else 0)

    def process(self, messages, options):
        messages = with_media(messages, bytes)
        start = perf_counter()
        inputs = self.processor(messages, **ANY_LENGTH, **options)
        return {"seconds": perf_counter() - start, "decode": inputs.timings.get("decode", 0)}

    def fill(self, messages, options):
        """The seconds that one thread takes only to allocate and fill arrays as large as the result."""
        import numpy as np

        inputs = self.processor(with_media(messages, bytes), **ANY_LENGTH, **options)
        start = perf_counter()
        _kept = [np.ones_like(tensor) for tensor in inputs.values()]
        return perf_counter() - start

    def load(self, folder, dtype):
        from inlaid import Model

        self.model = Model.from_pretrained(folder, dtype=dtype)

    def answer(self, messages, tokens, salt):
        messages = with_media(messages, bytes)
        start = perf_counter()
        reply = self.model.generate(messages, max_new_tokens=tokens, min_new_tokens=tokens, cache_salt=salt)
        return {"first": reply.timings["first_token"], "seconds": perf_counter() - start, "text": reply.text}


class Transformers(Contender):
    def __init__(self, backend):
        self.backend = backend

    def open(self, folder, family, cached):
        from transformers import AutoImageProcessor, AutoProcessor

        self.processor = AutoProcessor.from_pretrained(folder)
        if self.backend == "pil":  # not for the whole processor, as video has no such back end
            self.processor.image_processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
        assert type(self.processor.image_processor).__name__.endswith("Pil") == (self.backend == "pil")

    def _inputs(self, messages, tensors):
        from PIL import Image

        def decode(data):
            picture = Image.open(io.BytesIO(data))
            return picture.convert("RGB") if picture.mode != "RGB" else picture.load() and picture

        start = perf_counter()
        messages = with_media(messages, decode)
        decoding = perf_counter() - start
        images, videos = parts(messages, "image"), parts(messages, "video")
        if self.processor.chat_template:
            text = self.processor.apply_chat_template(messages, add_generation_prompt=True)
        else:
            text = "<image>" * len(images) * (type(self.processor).__name__[0] == "P") + parts(messages, "text")[0]
        media = {"images": [images]} if images else {}
        if videos:
            metadata = [{"fps": 2, "total_num_frames": len(v), "frames_indices": list(range(len(v)))} for v in videos]
            media = {"videos": videos, "video_metadata": metadata, "do_sample_frames": False}
        return self.processor(text=[text], return_tensors=tensors, **media), decoding

    def process(self, messages, options):
        with_media(messages, bytes)  # reads the files
        start = perf_counter()
        _, decoding = self._inputs(messages, "np" if self.backend == "pil" else "pt")
        return {"seconds": perf_counter() - start, "decode": decoding}

    def load(self, folder, dtype):
        import torch
        from transformers import AutoModelForImageTextToText

        self.open(folder, None, False)
        self.model = AutoModelForImageTextToText.from_pretrained(folder, dtype=getattr(torch, dtype))

    def answer(self, messages, tokens, salt):
        class Clock(list):
            def put(self, _):
                self.append(perf_counter())

            def end(self):
                pass

        start, clock = perf_counter(), Clock()
        inputs, _ = self._inputs(messages, "pt")
        ids = self.model.generate(**inputs, max_new_tokens=tokens, min_new_tokens=tokens, streamer=clock)
        text = self.processor.decode(ids[0, -tokens:])
        return {"first": clock[1] - start, "seconds": clock[-1] - start, "text": text}  # the prompt is put first


if __name__ == "__main__":
    contender = Inlaid() if sys.argv[1] == "inlaid" else Transformers(sys.argv[1])
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(contender, method)(*arguments)), file=answers, flush=True)
