"""A video file gives what a player shows, and the same bytes in every runtime."""

import io
import platform
import shutil
import subprocess
import sys
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import av
import numpy as np
import pytest
from PIL import Image

from inlaid import InputError
from support.conversations import noise, refusal
from support.hdr import TRANSFERS, hdr_signal, light_of, yuv_planes
from support.paths import ROOT
from support.videos import encoded, frame_index, make_video, remuxed, video_frame, with_edits

make_video = cache(make_video)


class Shown(NamedTuple):
    frames: np.ndarray
    times: list
    rate: float

    @property
    def indices(self):
        return [frame_index(frame) for frame in self.frames]


def player(runtime, folder, **options):
    family = ROOT / "tests/support/player_family.py"
    processor = runtime.processor(folder, families=[family], cache_bytes=0, **options)

    def play(data, *frames):
        inputs = processor.apply(None, {"video": data}, frames=frames)
        return Shown(inputs["levels"].transpose(0, 2, 3, 1).astype(int), inputs["times"].tolist(), inputs["rate"][0])

    return play


@pytest.fixture(scope="module")
def in_python(python, recipe_folder):
    return player(python, recipe_folder)


@pytest.fixture(scope="module")
def play(runtime, recipe_folder, in_python):
    """Whatever a runtime shows must also be, to the byte, what Python shows."""
    own = player(runtime, recipe_folder)

    def checked(data, *frames):
        shown, right = own(data, *frames), in_python(data, *frames)
        np.testing.assert_array_equal(shown.frames, right.frames)
        assert shown[1:] == right[1:]
        return shown

    return in_python if runtime.name == "python" else checked


def lacks_hevc(runtime, play, data):
    """Chromium decodes HEVC only with a graphics card."""
    return runtime.name == "chromium" and "HEVC" in refusal("unsupported_format", play, data).message


@pytest.mark.parametrize(
    ("codec", "container"),
    [("libvpx-vp9", "webm"), ("libvpx-vp9", "mp4"), ("libvpx", "webm"), ("mpeg4", "avi"), ("wmv2", "asf")]
    + [("libx264", container) for container in ("mp4", "mov", "matroska", "avi", "flv", "mpegts")],
)
def test_the_sampled_frames_and_their_times_are_the_sources(runtime, play, codec, container):
    data = make_video(100, codec=codec, container=container)
    if runtime.name != "python" and container in ("avi", "asf", "flv", "mpegts"):
        refusal("unsupported_format", play, data)
        return
    for wanted in ([0, 1, 11, 12, 13, 70, 99], [99], list(range(100))):
        shown = play(data, *wanted)
        assert shown.indices == wanted
    assert (shown.frames.shape, shown.rate) == ((100, 64, 96, 3), 30)
    assert shown.times == pytest.approx(np.arange(100) / 30, abs=0.001)


def test_rounded_times_still_give_an_ntsc_rate(play):
    assert play(make_video(120, container="webm", rate=Fraction(30000, 1001)), 0).rate == 30000 / 1001


def test_a_variable_rate_keeps_its_times(play):
    shown = play(make_video(times=(0.5, 0.54, 0.7, 1.5, 1.52, 3.0), codec="libx264"), 2, 4, 5)
    assert (shown.times, shown.rate, shown.indices) == ([0, 0.04, 0.2, 1, 1.02, 2.5], 2, [2, 4, 5])


def test_frames_that_were_trimmed_away_are_not_counted(play):
    assert play(remuxed(make_video(codec="libx264"), shift=5)).indices == list(range(5, 30))


def test_a_recording_that_starts_between_key_frames(play, in_python):
    data = make_video(codec="libx264")
    assert play(remuxed(data, "matroska", skip=5)).indices == list(range(12, 30))
    assert in_python(remuxed(data, "mpegts", skip=5)).indices == list(range(12, 30))


@pytest.mark.parametrize(
    ("segments", "indices", "times"),
    [
        ([(0, 20, 1)], range(20), range(20)),
        ([(None, 9, 1), (14, 21, 1)], range(14, 35), range(21)),
        ([(3, 6, 1), (40, 9, 1)], [*range(3, 9), *range(40, 49)], range(15)),
        ([(30, 3, 1), (None, 6, 1), (0, 3, 1), (0, 3, 1)], [30, 31, 32, 0, 1, 2, 0, 1, 2], [0, 1, 2, *range(9, 15)]),
        ([(0, 3, 1), (3, 6, 2)], range(9), [0, 1, 2, 3, 3.5, 4, 4.5, 5, 5.5]),
    ],
)
def test_an_edit_list_is_played(play, segments, indices, times):
    shown = play(with_edits(make_video(60, codec="libx264"), segments))
    assert shown.indices == list(indices)
    assert shown.times == pytest.approx(np.array(times) / 30)


@pytest.mark.parametrize("flags", ["frag_keyframe", "frag_keyframe+empty_moov", "negative_cts_offsets"])
def test_every_way_of_writing_an_mp4_keeps_all_frames(play, flags):
    assert play(make_video.__wrapped__(codec="libx264", options={"movflags": flags})).indices == list(range(30))


@pytest.mark.parametrize(("codec", "container"), [("libx264", "mp4"), ("libx264", "matroska"), ("libx265", "mp4")])
def test_b_frames_without_timestamps_come_in_order(runtime, play, codec, container):
    data = remuxed(make_video(40, codec=codec), container, timeless=True)
    if not (codec == "libx265" and lacks_hevc(runtime, play, data)):
        assert play(data).indices == list(range(40))
        assert play(data, 2, 14, 15, 39).indices == [2, 14, 15, 39]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_a_clip_is_turned_as_a_player_turns_it(play, rotation, mirrored):
    expected = np.rot90(video_frame(0), rotation // 90)[:, :: -1 if mirrored else 1]
    (seen,) = play(make_video(2, rotation=rotation, mirrored=mirrored), 0).frames
    assert seen.shape == expected.shape
    assert np.abs(seen - expected).mean() < 3


@pytest.mark.parametrize(
    ("codec", "container", "aspect", "size"),
    [
        ("libx264", "mp4", Fraction(4, 3), (128, 64)),
        ("libx264", "matroska", Fraction(32, 27), (114, 64)),
        ("libx264", "mov", Fraction(8, 9), (96, 72)),
        ("libvpx-vp9", "mp4", Fraction(1, 2), (96, 128)),
    ],
)
def test_pixels_that_are_not_square_are_stretched(play, codec, container, aspect, size):
    planes, form = yuv_planes(video_frame(5) / 255, 6), {"codec": codec, "container": container}
    (stored,) = play(encoded(planes, "yuv420p", **form)).frames
    (seen,) = play(encoded(planes, "yuv420p", aspect=aspect, **form)).frames
    np.testing.assert_array_equal(seen, Image.fromarray(stored.astype(np.uint8)).resize(size, Image.BICUBIC))


def test_a_stretched_size_is_held_to_the_limits(python, recipe_folder):
    play = player(python, recipe_folder, limits={"image_side": 100})
    data = encoded(yuv_planes(video_frame(0) / 255, 6), "yuv420p", aspect=Fraction(4, 3))
    assert "128×64" in refusal("limit", play, data).message


@pytest.mark.parametrize(
    ("codec", "container", "layout", "matrix", "full_range"),
    [
        *[("libx264", "mp4", "yuv420p", matrix, False) for matrix in (1, 2, 4, 6, 7, 9)],
        ("libx264", "matroska", "yuv420p", 7, False),
        ("libx264", "mp4", "yuv420p", 1, True),
        ("libx265", "mp4", "yuv420p", 7, False),
        ("libvpx-vp9", "webm", "yuv420p", 7, False),
        ("libvpx-vp9", "webm", "yuv420p", 2, True),
        ("libvpx-vp9", "mp4", "yuv422p", 1, False),
        ("libvpx-vp9", "mp4", "yuv444p", 1, False),
        ("libx264", "mp4", "yuv420p10le", 1, False),
        ("libx264", "mp4", "yuv422p10le", 9, True),
    ],
)
def test_colour_follows_the_clips_matrix_and_range(runtime, play, codec, container, layout, matrix, full_range):
    """Blocks of colour, with only their middles compared."""
    picture, bits = noise(12, 8).repeat(8, axis=0).repeat(8, axis=1), int(layout[7:9] or 8)
    subsampling = {"420": (2, 2), "422": (2, 1), "444": (1, 1)}[layout[3:6]]
    planes = yuv_planes(picture / 255, 6 if matrix == 2 else matrix, bits, full_range, subsampling)
    data = encoded(planes, layout, codec=codec, container=container, colorspace=matrix, color_range=1 + full_range)
    if codec == "libx265" and lacks_hevc(runtime, play, data):
        return
    (seen,) = play(data).frames
    assert np.abs(seen - picture)[4::8, 4::8].max() <= (4 if bits == 8 else 1)
    with av.open(io.BytesIO(data)) as file:
        ffmpegs = next(file.decode(video=0)).to_ndarray(format="rgb24")
    assert np.abs(seen - ffmpegs)[4::8, 4::8].max() <= 3
    if layout in ("yuv420p", "yuv422p") and platform.machine() == "x86_64":
        np.testing.assert_array_equal(seen, ffmpegs)


@pytest.mark.parametrize(("codec", "layout", "bits"), [("libvpx-vp9", "gbrp", 8), ("libx265", "gbrp10le", 10)])
def test_video_that_is_stored_as_rgb(runtime, recipe_folder, codec, layout, bits):
    """Node's decoder keeps this layout to itself, and rounds 10 bits in its own way."""
    picture, play = noise(96, 64), player(runtime, recipe_folder)
    planes = [np.round(picture[..., n] / 255 * (2**bits - 1)) for n in (1, 2, 0)]
    data = encoded(planes, layout, codec=codec, colorspace=0, color_range=2)
    if not (codec == "libx265" and lacks_hevc(runtime, play, data)):
        assert np.abs(play(data).frames[0] - picture).max() <= (bits > 8 and runtime.name == "node")


def test_odd_sides(play):
    picture = video_frame(0, 97, 67)
    (seen,) = play(encoded(yuv_planes(picture / 255, 6), "yuv420p", container="webm")).frames
    assert np.abs(seen - picture)[20:44].max() <= 5


@pytest.mark.parametrize("transfer", TRANSFERS)
@pytest.mark.parametrize(("codec", "container"), [("libsvtav1", "webm"), ("libx264", "mp4"), ("libx265", "mov")])
def test_hdr_is_tone_mapped(runtime, play, transfer, codec, container):
    """Colours up to half of white's light come back as they were. Brighter ones keep their order, up to the peak."""
    picture = (noise(12, 8) // 2 + 60).repeat(8, axis=0).repeat(8, axis=1)
    light = light_of(picture)
    light[-8:] = np.geomspace(0.5, 1000 / 203, 96)[:, None]
    colour = {"colorspace": 9, "color_primaries": 9, "color_trc": TRANSFERS[transfer], "color_range": 1}
    planes = yuv_planes(hdr_signal(light, transfer), 9, 10)
    data = encoded(planes, "yuv420p10le", codec=codec, container=container, **colour)
    if codec == "libx265" and lacks_hevc(runtime, play, data):
        return
    (seen,) = play(data).frames
    assert np.abs(seen - picture)[4:-8:8, 4::8].max() <= 4
    ramp = seen[-1]
    assert (ramp == ramp[:, :1]).all() and (np.diff(ramp[:, 0]) >= 0).all()
    assert ramp[[0, 29, -1], 0].tolist() == [191, 228, 255]  # half of white, white and the peak


@pytest.mark.parametrize(
    "options", [{}, {"options": {"movflags": "frag_keyframe+empty_moov"}}, {"container": "webm"}, {"container": "avi"}]
)
def test_a_cut_file_is_not_taken_for_a_shorter_clip(in_python, options):
    data = make_video.__wrapped__(**options)
    for length in (len(data) * 9 // 10, 20):
        refusal("incomplete_file", in_python, data[:length])


def test_a_live_recording_has_no_length_and_is_whole(play):
    assert len(play(make_video.__wrapped__(container="webm", options={"live": "1"}), 0).times) == 30


def test_a_playlist_is_not_followed(in_python, tmp_path):
    clip = tmp_path / "clip.ts"
    clip.write_bytes(make_video(codec="libx264", container="mpegts"))
    refusal("not_an_image", in_python, f"ffconcat version 1.0\nfile '{clip}'\n".encode())
    refusal("not_an_image", in_python, f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{clip}\n".encode())


def test_damage_ends_in_frames_or_an_input_error(in_python):
    random, outcomes = np.random.default_rng(0), set()
    for original in (make_video(14, container="webm"), make_video(14, codec="libx264")):
        for _ in range(100):
            data = np.frombuffer(original, np.uint8).copy()
            data[random.integers(len(data), size=3)] = random.integers(256, size=3)
            try:
                outcomes.add(in_python(data.tobytes(), -1).frames.shape)
            except InputError as error:
                outcomes.add(error.code)
    assert {(1, 64, 96, 3), "damaged_file"} <= outcomes


def test_without_pyav_the_failure_names_the_extra(in_python, monkeypatch):
    data = make_video(1)
    monkeypatch.setitem(sys.modules, "av", None)
    assert "inlaid[video]" in refusal("unsupported_format", in_python, data).message


@pytest.mark.slow
@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_tone_mapping_is_ffmpegs_mobius(in_python, transfer, tmp_path):
    def ffmpeg(*arguments):
        return subprocess.run(["ffmpeg", "-v", "error", *arguments], capture_output=True, check=True).stdout

    if not (shutil.which("ffmpeg") and b"zscale" in ffmpeg("-filters")):
        pytest.skip("needs FFmpeg with zscale")
    clip, exact = tmp_path / "hdr.webm", "npl=203:agamma=0"
    to_hdr = f"format=gbrpf32le,zscale=tin=bt709:pin=bt709:t={transfer}:p=bt2020:m=bt2020nc:r=limited:{exact}"
    tags = ["-color_trc", transfer, "-color_primaries", "bt2020", "-colorspace", "bt2020nc"]
    ffmpeg("-i", ROOT / "tests/data/photos/coffee.png", "-vf", f"{to_hdr},format=yuv420p10le", *tags, clip)
    curve = "tonemap=mobius:param=0.5:desat=0:peak=4.926"
    to_sdr = f"zscale=t=linear:{exact},format=gbrpf32le,zscale=p=bt709,{curve},zscale=t=bt709:agamma=0,format=gbrp"
    theirs = np.frombuffer(ffmpeg("-i", clip, "-vf", to_sdr, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"), np.uint8)
    difference = np.abs(in_python(clip.read_bytes()).frames.reshape(-1) - theirs)
    assert difference.max() <= 5 and difference.mean() < 0.1
