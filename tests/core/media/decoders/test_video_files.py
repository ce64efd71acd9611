import io
import sys
from fractions import Fraction

import av
import numpy as np
import pytest

from inlaid.core.host.values import HostFailure
from support.decoding import frames, probe_video
from support.pictures import finish
from support.videos import frame_index, make_video, video_frame


def indices_in(data, indices):
    return [frame_index(frame["pixels"]) for frame in frames(data, indices)]


def kind_of_failure(data):
    with pytest.raises(HostFailure) as caught:
        probe_video(data)
    return caught.value.kind


@pytest.mark.parametrize(
    ("codec", "container"),
    [("libvpx-vp9", "webm"), ("libvpx-vp9", "mp4"), ("mpeg4", "avi")]
    + [("libx264", container) for container in ("mp4", "mov", "matroska", "avi", "flv", "mpegts")],
)
def test_the_sampled_frames_and_their_times_are_the_sources(codec, container):
    data = make_video(100, codec=codec, container=container)
    clip = probe_video(data)
    assert (clip["width"], clip["height"], clip["rate"]) == (96, 64, 30)
    assert clip["times"] == pytest.approx(np.arange(100) / 30, abs=0.001)
    for wanted in ([0, 1, 11, 12, 13, 70, 99], [99], list(range(100))):
        assert indices_in(data, wanted) == wanted


def test_rounded_times_still_give_an_ntsc_rate():
    assert probe_video(make_video(120, container="webm", rate=Fraction(30000, 1001)))["rate"] == 30000 / 1001


def test_a_variable_rate_keeps_its_times():
    data = make_video(times=[0.5, 0.54, 0.7, 1.5, 1.52, 3.0], codec="libx264")
    assert probe_video(data)["times"] == [0, 0.04, 0.2, 1, 1.02, 2.5]
    assert probe_video(data)["rate"] == 2
    assert indices_in(data, [2, 4, 5]) == [2, 4, 5]


def test_frames_that_were_trimmed_away_are_not_counted():
    trimmed = io.BytesIO()
    with av.open(io.BytesIO(make_video(codec="libx264"))) as source, av.open(trimmed, "w", "mp4") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            shift = int(Fraction(5, 30) / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, stream
            output.mux(packet)
    assert len(probe_video(trimmed.getvalue())["times"]) == 25
    assert indices_in(trimmed.getvalue(), [0, 24]) == [5, 29]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_a_clip_is_turned_as_a_player_turns_it(rotation, mirrored):
    data = make_video(2, rotation=rotation, mirrored=mirrored)
    expected = np.rot90(video_frame(0), rotation // 90)[:, :: -1 if mirrored else 1]
    clip, seen = probe_video(data), finish(next(frames(data, [0])))
    assert seen.shape == expected.shape == (clip["height"], clip["width"], 3)
    assert np.abs(seen.astype(int) - expected).mean() < 3


@pytest.mark.parametrize("colour", [{}, {"bt709": True}, {"full_range": True}])
def test_colour_follows_the_clips_matrix_and_range(colour):
    seen = finish(next(frames(make_video(1, codec="libx264", **colour), [0])))
    assert np.abs(seen.astype(int) - video_frame(0))[20:44].max() <= 7


@pytest.mark.parametrize(
    "options", [{}, {"options": {"movflags": "frag_keyframe+empty_moov"}}, {"container": "webm"}, {"container": "avi"}]
)
def test_a_cut_file_is_not_taken_for_a_shorter_clip(options):
    data = make_video(**options)
    assert kind_of_failure(data[: len(data) * 9 // 10]) == kind_of_failure(data[:20]) == "incomplete"


def test_a_live_recording_has_no_length_and_is_whole():
    assert len(probe_video(make_video(container="webm", options={"live": "1"}))["times"]) == 30


def test_a_playlist_is_not_followed(tmp_path):
    clip = tmp_path / "clip.ts"
    clip.write_bytes(make_video(codec="libx264", container="mpegts"))
    assert kind_of_failure(f"ffconcat version 1.0\nfile '{clip}'\n".encode()) == "unknown"
    assert kind_of_failure(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{clip}\n".encode()) == "unknown"


def test_damage_ends_in_frames_of_the_probed_size_or_a_failure():
    random, outcomes = np.random.default_rng(0), set()
    for original in (make_video(14, container="webm"), make_video(14, codec="libx264")):
        for _ in range(100):
            data = np.frombuffer(original, np.uint8).copy()
            data[random.integers(len(data), size=3)] = random.integers(256, size=3)
            try:
                clip = probe_video(data.tobytes())
                if clip["width"] * clip["height"] < 1_000_000:
                    (frame,) = frames(data.tobytes(), [len(clip["times"]) - 1])
                    assert finish(frame).shape == (clip["height"], clip["width"], 3)
                    outcomes.add("frame")
            except HostFailure as failure:
                outcomes.add(failure.kind)
    assert {"frame", "damaged"} <= outcomes


def test_without_pyav_the_failure_names_the_extra(monkeypatch):
    data = make_video(1)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(HostFailure, match=r"unavailable.*inlaid\[video\]"):
        probe_video(data)
