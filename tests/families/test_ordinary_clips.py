"""A 1080p clip of 12 seconds or 2 minutes fits every family that takes video, with no option."""

import io
from fractions import Fraction
from functools import cache

import av
import pytest

from support.conversations import user
from support.families import SUBJECTS
from support.videos import make_video


@cache
def clip(seconds):
    """30 frames a second, all copies of one key frame."""
    file = io.BytesIO()
    first = io.BytesIO(make_video(1, codec="libx264", size=(1920, 1080)))
    with av.open(first) as source, av.open(file, "w", "mp4") as output:
        stream, data = output.add_stream_from_template(source.streams.video[0]), bytes(next(source.demux()))
        for number in range(30 * seconds):
            packet = av.Packet(data)
            packet.pts = packet.dts = number
            packet.time_base, packet.duration, packet.is_keyframe, packet.stream = Fraction(1, 30), 1, True, stream
            output.mux(packet)
    return file.getvalue()


@pytest.mark.parametrize("seconds", [12, 120])
@pytest.mark.parametrize("name", [name for name, subject in SUBJECTS.items() if subject.video])
def test_a_clip_is_within_the_limits_and_the_context(name, seconds, processor_of, changed):
    """A stand-in is given the context of the smallest published model."""
    context = {"max_position_embeddings": 32768, "text_config": {}}
    processor = processor_of(name) if SUBJECTS[name].published else changed(name, config=context)[0]
    inputs = processor([user({"type": "video", "video": clip(seconds)}, "What happens?")], pixels=False)
    assert inputs.placeholders["video"][0].get_num_embeds > 0
