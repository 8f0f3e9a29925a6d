"""Reading video files, and cutting clips from them."""

import io
import pickle
import sys

import av
import numpy as np
import pytest

from shardline.pipeline import ShardlineError
from shardline.pipeline.codecs.video import Video, as_mp4
from tests.videos import SORTS, straight_decode, write_video


def mp4_of(clip):
    clip.write_mp4(file := io.BytesIO())
    return file.getvalue()


def test_what_a_video_tells(tmp_path):
    path = write_video(tmp_path / "a", "b-frames", rate=25)
    video = pickle.loads(pickle.dumps(Video(path)))
    assert (len(video), video.rate, video.shape, video.group_length) == (30, 25, (64, 80, 3), 10)
    np.testing.assert_allclose(video.times, np.arange(30) / 25)
    assert video.pick([0, 5, 10]).rate == 5
    np.testing.assert_equal(list(video.frames(13, 20)), list(straight_decode(path)[13:20]))


@pytest.mark.parametrize("sort", ["h264", "b-frames", "open groups", "hevc", "av1"])
def test_a_run_of_steps_plays_as_those_frames(tmp_path, sort):
    path = write_video(tmp_path / "a", sort)
    frames, stored = straight_decode(path), mp4_of(Video(path).clip(3, 29))
    np.testing.assert_equal(straight_decode(io.BytesIO(as_mp4(stored))), frames[3:29])
    for start, stop in [(0, 1), (5, 11), (6, 7), (16, 26)]:
        played = straight_decode(io.BytesIO(as_mp4(stored, start, stop)))
        np.testing.assert_equal(played, frames[3:29][start:stop])


@pytest.mark.parametrize("extension", ["mp4", "ts"])
def test_the_keyframes_of_open_groups_count(tmp_path, extension):
    assert len(Video(write_video(tmp_path / "a", (extension, *SORTS["open groups"][1:]))).keys) == 3


def test_frames_that_an_edit_list_hides_are_not_counted(tmp_path):
    path = write_video(tmp_path / "a", "b-frames")
    (tmp_path / "cut.mp4").write_bytes(mp4_of(Video(path).clip(5, 26)))
    video = Video(tmp_path / "cut.mp4")
    assert (len(video), video.times[0]) == (21, 0)
    np.testing.assert_equal(np.stack(list(video.frames())), straight_decode(path)[5:26])


def test_a_stream_that_starts_inside_a_group(tmp_path):
    whole = write_video(tmp_path / "a", ("ts", *SORTS["open groups"][1:]))
    with av.open(whole) as source, av.open(tmp_path / "late.ts", "w") as late:
        stream = late.add_stream_from_template(source.streams.video[0])
        for packet in list(source.demux())[3:-1]:
            packet.stream = stream
            late.mux(packet)
    video = Video(tmp_path / "late.ts")
    np.testing.assert_equal(np.stack(list(video.frames())), straight_decode(whole)[10:])


def test_times_that_follow_the_packets_and_not_the_frames(tmp_path):
    whole = write_video(tmp_path / "a", "b-frames")
    with av.open(whole) as source, av.open(tmp_path / "copy.mp4", "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for i, packet in enumerate(list(source.demux())[:-1]):
            packet.stream, packet.pts, packet.dts = stream, i * packet.duration, i * packet.duration
            copy.mux(packet)
    frames = Video(tmp_path / "copy.mp4").frames(13)
    np.testing.assert_equal(np.stack(list(frames)), straight_decode(whole)[13:])


@pytest.mark.parametrize(
    ("flags", "cause"), [("faststart", "cut off or damaged after"), ("0", "cannot be read")]
)
def test_a_cut_file(tmp_path, flags, cause):
    path = write_video(tmp_path / "a", movflags=flags)
    with av.open(path) as file:
        boundary = list(file.demux())[20].pos
    for size in (boundary + 5, boundary):
        path.write_bytes(path.read_bytes()[:size])
        with pytest.raises(ShardlineError, match=rf"a\.mp4 .*{cause}"):
            Video(path)


def test_mistakes_are_named(tmp_path, monkeypatch):
    (tmp_path / "text.mp4").write_text("no video")
    for name in ("text.mp4", "absent.mp4"):
        with pytest.raises(ShardlineError, match=f"{name} cannot be read as a video"):
            Video(tmp_path / name)
    video = Video(path := write_video(tmp_path / "a"))
    with pytest.raises(ShardlineError, match="has 30 frames, and no frame 30"):
        video.clip(5, 31)
    with pytest.raises(ShardlineError, match="in order"):
        video.pick([3, 2])
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ShardlineError, match='pip install "av'):
        Video(path)
