"""Randomly damaged input is read, or refused by name, within a cap on time and memory."""

import gzip
import io
import json
import os
import shutil
from functools import partial
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest
import simplejpeg
from scipy.io import savemat

from shardline.pipeline import ShardlineError
from shardline.pipeline.codecs.glance import glance_at_image
from shardline.pipeline.codecs.npz import NpzFile
from shardline.pipeline.codecs.video import Video, as_mp4
from shardline.pipeline.codecs.video_h264 import is_predicted
from shardline.pipeline.codecs.video_mp4 import read_steps
from shardline.pipeline.domains.disparity import read_disparity
from shardline.pipeline.domains.path_patterns import Tree
from shardline.pipeline.format.rejects import Reject
from shardline.pipeline.format.samples import SampleError, encode_sample
from shardline.preprocess.episodes import videos
from shardline.preprocess.episodes.episode import ReadOptions
from shardline.preprocess.episodes.job import StoreOptions, episodes_job
from shardline.preprocess.tables.choice import Options
from shardline.preprocess.tables.job import tables_job
from shardline.preprocess.tars.archive import list_samples, open_bytes
from shardline.preprocess.words.matlab import read_variables
from shardline.tools.config import config_option
from shardline.training.lineage.mindinsight import read_lineage
from shardline.training.recipes.ocr.allowed import allowed_texts
from shardline.training.recipes.ocr.alphabet import Alphabet
from shardline.training.recipes.stereo.camera import read_calibration
from shardline.training.settings import SettingError
from tests.damage import damaged, fuzz, fuzz_file
from tests.pipeline.codecs.test_jpeg_strips import joined, noise, one_by_one
from tests.preprocess.episodes import test_hdf5, test_lerobot, test_zarr
from tests.preprocess.episodes.support import film, save_video
from tests.preprocess.tars.test_tars import classified, save_tar
from tests.preprocess.trees import flat, pictures, put
from tests.support import image_file, picture
from tests.training.lineage.test_mindinsight import entry, message, write_events
from tests.training.recipes.test_stereo_depth import KITTI, MIDDLEBURY
from tests.videos import moving_frames, write_video

LOGS = {
    "rows.csv": 't,act,keys\n0.0,0.5,"[1, 2]"\n0.1,1.5,"[3, 4]"\n0.2,2.5,"[5, 6]"\n',
    "frames.csv": "frame,action,done\n0,1,0\n1,0,1\n2,2,0\n",
    "events.csv": "time,event,key,dx\n0.0,down,w,1\n0.1,down,a,2\n0.2,up,w,3\n",
    "rows.jsonl": '{"t": 0, "keys": ["w"], "m":{"dx": 1}}\n{"t": 0.2, "keys": [1], "m":{"dx": 2}}',
}
TABLE = pa.table({"text": ["a", "bc"], "n": [1, 2], "v": [[0.5], [1.5]], "s": [{"a": 1}] * 2})
TABLE_WRITERS = {
    "parquet": lambda path: test_lerobot.parquet(path, TABLE),
    "arrow": lambda path: pyarrow.feather.write_feather(TABLE, path, "lz4"),
    "csv": lambda path: put(path, 'text,n,x\n"a, b",1,0.5\nc,2,1.5\n'),
    "jsonl": lambda path: put(path, "\n".join(map(json.dumps, TABLE.to_pylist()))),
}


def load_all(job, source):
    """As the packer does, but the first reject is an error."""
    for result in job.load(range(len(job))):
        try:
            reject = result if isinstance(result, Reject) else None
            reject or encode_sample(job.fields, result)
        except SampleError as error:
            reject = job.reject(result, error)
        if reject:
            raise ShardlineError(f"{source}: {reject}")


def read_episodes(source, _file=None, **options):
    with episodes_job([source], ReadOptions(**options), StoreOptions()) as job:
        load_all(job, source)


def test_damage_is_repeatable_and_a_careless_reader_is_caught():
    copies = [damaged(b"size 12 and 34", seed) for seed in range(50)]
    assert copies == [damaged(b"size 12 and 34", seed) for seed in range(50)]
    assert len(set(copies)) > 40
    with pytest.raises(IndexError):
        fuzz(b"12345678", lambda content: content[7], 50)
    with pytest.raises(MemoryError):
        fuzz(b"1", lambda content: content == b"1" or bytearray(1 << 31), 50)


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_tars(tmp_path, name):
    def read(path):
        members = [x for sample in list_samples(path) for x in sample.members.values()]
        with open_bytes(path) as content:
            assert all(len(content.read(member)) == member.size for member in members)

    path = save_tar(tmp_path / "a.tar", classified([0, 1], "long/" * 30))
    if name.endswith("gz"):
        (path := tmp_path / name).write_bytes(gzip.compress((tmp_path / "a.tar").read_bytes()))
    assert fuzz_file(path, read, 60)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_the_structure_of_images(format):
    assert fuzz(image_file(picture(0, 8, 8), format), glance_at_image, 150)


def test_joined_jpeg_files_have_their_own_pixels_or_are_not_joined():
    first, second = map(simplejpeg.encode_jpeg, noise(2, 8, 16))

    def read(file):
        results = [(files, joined(files, 8, 16)) for files in ([file, file], [file, second])]
        for files, found in results:
            assert found is None or (found == one_by_one(files)).all()
        if results[0][1] is None:
            raise ShardlineError("They are decoded one by one.")

    assert fuzz(first, read, 200)


@pytest.mark.parametrize("name", ["a.pfm", "a.npy", "a.pgm"])
def test_disparity_files(tmp_path, name):
    put(tmp_path / name, b"P5 2 2 999\n" + bytes(8) if name == "a.pgm" else flat(2)[:2, :3])
    assert fuzz_file(tmp_path / name, partial(read_disparity, scale=1), 150)


def test_npz_files(tmp_path):
    def read(path):
        file = NpzFile(path)
        return [(file.whole(key), *file.rows(key, 0, 2)) for key in file.headers]

    np.savez_compressed(tmp_path / "a.npz", obs=np.eye(2), actions=[0, 1])
    assert fuzz_file(tmp_path / "a.npz", read, 100, named="npz|cannot be read")


def test_the_sizes_of_matlab_variables(tmp_path):
    savemat(tmp_path / "a.mat", {"txt": np.array([["a", "b"]], object)}, do_compression=True)
    content = (tmp_path / "a.mat").read_bytes()

    def read(variables):
        put(tmp_path / "a.mat", content[:128] + variables)
        read_variables(tmp_path / "a.mat")

    assert fuzz(content[128:], read, 40, "a.mat")


@pytest.mark.parametrize("sort", ["b-frames", "matroska", "avi"])
def test_videos(tmp_path, sort):
    def read(path):
        video = videos.open_video(path)
        assert all(frame.shape == video.shape for frame in video.frames())
        video.clip().write_mp4(io.BytesIO())

    assert fuzz_file(write_video(tmp_path / "a", sort, moving_frames(5, 16, 16)), read, 40)


def test_the_boxes_and_slice_headers_of_a_stored_video(tmp_path):
    video = Video(write_video(tmp_path / "a", "h264", moving_frames(5, 16, 16)))
    video.pick([0, 2, 2]).write_mp4(file := io.BytesIO())
    assert fuzz(file.getvalue(), lambda content: read_steps(io.BytesIO(content)), 400, "video")
    assert fuzz(file.getvalue(), partial(as_mp4, start=1), 30, "video")
    with video.packets(0, 2) as (_, packets):
        packet = b"".join(map(bytes, packets))[-40:]
    for extradata in (video.stream.extradata, b""):
        assert not fuzz(b"\0\0\1\6" + packet, partial(is_predicted, extradata=extradata), 200)


@pytest.mark.parametrize("name", LOGS)
def test_logs_beside_a_video(tmp_path, name):
    put(path := tmp_path / name, LOGS[name])
    save_video(path.with_suffix(".mp4"), 3)
    assert fuzz_file(path, partial(read_episodes, rate=10), 25)


def test_hdf5_files(tmp_path):
    arrays = {"data/demo_0/actions": np.eye(2) / 2, "data/demo_0/image": film(2, size=(4, 4))}
    assert fuzz_file(test_hdf5.save(tmp_path / "a.h5", arrays), read_episodes, 50)


@pytest.mark.parametrize(
    ("version", "name"),
    [(2, "data/action/.zarray"), (3, "meta/episode_ends/zarr.json"), (2, "zip")],
)
def test_zarr_stores(tmp_path, version, name):
    path = (source := test_zarr.store(tmp_path / "a.zarr", version=version, img=None)) / name
    if name == "zip":
        source = path = Path(shutil.make_archive(source, "zip", source))
    assert fuzz_file(path, partial(read_episodes, source), 20, "a.zarr")


@pytest.mark.parametrize(
    "name",
    [
        "meta/info.json",
        "meta/episodes/chunk-000/file-000.parquet",
        "data/chunk-000/file-000.parquet",
    ],
)
def test_lerobot_datasets(tmp_path, name):
    test_lerobot.version_3(root := tmp_path / "robot")
    assert fuzz_file(root / name, partial(read_episodes, root), 15, "robot")


@pytest.mark.parametrize("suffix", TABLE_WRITERS)
def test_tables(tmp_path, suffix):
    def read(path):
        with tables_job([str(path)], Options()) as job:
            load_all(job, path)

    TABLE_WRITERS[suffix](path := tmp_path / f"a.{suffix}")
    assert fuzz_file(path, read, 30)


def test_config_files(tmp_path):
    @click.command("train")
    @click.option("--steps", type=int)
    @click.option("--set", multiple=True)
    @config_option
    def command(**flags):
        pass

    def read(path):
        command.main(["--config", str(path)], standalone_mode=False)

    put(path := tmp_path / "a.toml", 'steps = 2\n[settings]\na.b = [1, {c = "d"}]\n[user]\nx = 1.5')
    assert fuzz_file(path, read, 100, r"a\.toml|valid integer", click.BadParameter)


def test_path_patterns(tmp_path):
    pictures(tmp_path, "a/left/1_x.png")

    def read(pattern):
        return list(Tree(tmp_path).find(tmp_path, os.fsdecode(pattern), None))

    assert fuzz(b"{scene/}{side:left|r*}/../{side}/{n:#}_*.*", read, 200, "pattern")


def test_the_patterns_of_ocr():
    def read(pattern):
        """It is typed, and so is short. Compiling one of hundreds of signs takes very long."""
        allowed_texts(Alphabet("ab01"), None, pattern[:16].decode("latin-1"))

    assert fuzz(rb"(a|b)?[0-1]\d+", read, 20, "regex", SettingError)


@pytest.mark.parametrize(
    "text", [MIDDLEBURY, KITTI.format("P2", "P3")], ids=["Middlebury", "KITTI"]
)
def test_calibration_files(tmp_path, text):
    put(tmp_path / "calib.txt", text)
    assert fuzz_file(tmp_path / "calib.txt", read_calibration, 150)


def test_lineage_events_whose_checksums_are_right(tmp_path):
    def read(event):
        read_lineage([write_events(tmp_path / "a_lineage", (3, event), (6, event))])

    event = message((1, message((1, "Adam"), (2, [0.1]), (4, 3))), entry(3, "key", "value"))
    assert fuzz(event, read, 100, "a_lineage")
    assert fuzz_file(tmp_path / "a_lineage", lambda path: read_lineage([path]), 50)
