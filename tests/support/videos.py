"""Small video files in which every frame can be told from the others."""

import io
from fractions import Fraction

import numpy as np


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
