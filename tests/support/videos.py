"""Small video files in which every frame can be told from the others."""

import io
import math
import struct
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import wraps

import numpy as np

LOSSLESS = {
    "libvpx-vp9": {"lossless": "1"},
    "libx264": {"qp": "1"},  # 0 would need a profile that few decoders have
    "libx265": {"x265-params": "lossless=1:bframes=0:log-level=none"},
    "libsvtav1": {"svtav1-params": "lossless=1"},
}


def video_frame(index, width=96, height=64):
    """Smooth colour, so that codecs keep it, with a bright corner and the index in binary along the bottom."""
    y, x = np.mgrid[:height, :width]
    frame = np.stack([40 + 170 * x // width, 200 - 150 * y // height, np.full_like(x, 90)], axis=2)
    frame[: height // 4, : width // 4] += 40
    frame[-height // 4 :] = np.where(index >> (x[0] * 12 // width) & 1, 220, 30)[:, None]
    return frame.astype(np.uint8)


def frame_index(pixels):
    """The index that `video_frame` wrote, from the frame as it is stored."""
    height, width = pixels.shape[:2]
    cells = pixels[height * 7 // 8, (2 * np.arange(12) + 1) * width // 24, 1]
    return sum(1 << bit for bit, level in enumerate(cells) if level > 125)


def _on_a_thread(encode):
    """As root, SVT-AV1 gives its thread real-time priority. A browser that inherited that would lock the cores."""

    @wraps(encode)
    def apart(*given, **options):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(encode, *given, **options).result()

    return apart


@_on_a_thread
def make_video(
    count=30,
    *,
    codec="libvpx-vp9",
    container="mp4",
    rate=30,
    times=None,
    size=(96, 64),
    rotation=0,
    mirrored=False,
    bt709=False,
    full_range=False,
    planes="yuv420p",
    key_every=12,
    options=None,
):
    """A clip of `video_frame(0)`, `video_frame(1)` and so on.

    `times` gives each frame's time in seconds, for a variable frame rate. A player turns the clip anticlockwise by
    `rotation` degrees, as `np.rot90` does, and then mirrors it if `mirrored`. `options` go to the muxer.
    """
    import av

    file = io.BytesIO()
    tick = Fraction(1, 1000) if times else 1 / Fraction(rate)
    with av.open(file, "w", container, options=options or {}) as output:
        stream = output.add_stream(codec, rate=rate, options={"crf": "10"} if codec.startswith("lib") else {})
        stream.width, stream.height = size
        stream.pix_fmt, stream.gop_size, stream.bit_rate = planes, key_every, 2_000_000
        context = stream.codec_context
        context.time_base = tick
        if bt709:
            context.colorspace = context.color_primaries = context.color_trc = 1
        if planes.startswith("gbr"):
            context.colorspace = 0
        if full_range:
            context.color_range = 2
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        colour = {
            "dst_colorspace": "ITU709" if bt709 else "ITU601",
            "dst_color_range": "JPEG" if full_range else "MPEG",
        }
        for index, pts in enumerate([round(time * 1000) for time in times] if times else range(count)):
            frame = av.VideoFrame.from_ndarray(video_frame(index, *size), "rgb24").reformat(format=planes, **colour)
            frame.pts, frame.time_base = pts, tick
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return file.getvalue()


@_on_a_thread
def encoded(planes, layout, *, codec="libvpx-vp9", container="mp4", aspect=None, **colour):
    """One frame, with next to no loss. `planes` are its samples, and `colour` has the codec's H.273 code points."""
    import av

    file, (height, width) = io.BytesIO(), planes[0].shape
    frame = av.VideoFrame(width, height, layout)
    for plane, samples in zip(frame.planes, planes, strict=True):
        rows = np.frombuffer(plane, "<u2" if layout.endswith("le") else np.uint8).reshape(plane.height, -1)
        rows[:, : plane.width] = samples
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, rate=30, options=LOSSLESS[codec])
        stream.width, stream.height, stream.pix_fmt = width, height, layout
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        for name, value in colour.items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        output.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


def remuxed(data, container="mp4", shift=0, timeless=False, skip=0):
    """The same packets, `shift` frames earlier. If `timeless`, each is shown when it is decoded, as a raw stream's.

    The first `skip` packets are left out.
    """
    import av

    file = io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(file, "w", container) as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(packet for packet in source.demux() if packet.size):
            step = int(1 / (30 * packet.time_base))
            pts, dts = (number * step,) * 2 if timeless else (packet.pts, packet.dts)
            packet.pts, packet.dts, packet.stream = pts - shift * step, dts - shift * step, stream
            if number >= skip:
                output.mux(packet)
    return file.getvalue()


def with_edits(data, segments):
    """An MP4 from `make_video` with another edit list: the first frame, frame count and speed of each segment.

    A first frame of None is a pause. Lengths are rounded up to milliseconds, as muxers round them.
    """
    at = data.rindex(b"elst") - 4
    (size,), (delay,) = struct.unpack_from(">I", data, at), struct.unpack_from(">i", data, at + 20)
    step = struct.unpack_from(">I", data, data.rindex(b"mdhd") + 16)[0] // 30
    entries = b"".join(
        struct.pack(">IiI", math.ceil(count / 0.03 / speed), -1 if first is None else delay + first * step, speed << 16)
        for first, count, speed in segments
    )
    edited = bytearray(data)
    edited[at : at + size] = struct.pack(">I4sII", 16 + len(entries), b"elst", 0, len(segments)) + entries
    for parent in (b"moov", b"trak", b"edts"):
        start = data.rindex(parent) - 4
        struct.pack_into(">I", edited, start, int.from_bytes(data[start : start + 4]) + len(edited) - len(data))
    return bytes(edited)
