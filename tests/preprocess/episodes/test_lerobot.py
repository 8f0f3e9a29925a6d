import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardline.pipeline import Dataset, ShardlineError
from shardline.pipeline.codecs.images import open_image
from shardline.pipeline.codecs.video import Video
from shardline.pipeline.domains.actions import dimension_names, frame_rate
from tests.preprocess.episodes.support import decoded, film, frame_numbers, manifest_of, save_video
from tests.preprocess.trees import put
from tests.support import cli, cli_json, folder_bytes, image_file, real_data

FEATURES = {
    "action": {"dtype": "float32", "shape": [2], "names": {"motors": ["x", "y"]}},
    "observation.state": {"dtype": "float32", "shape": [2], "names": ["near", "far"]},
    "task_index": {"dtype": "int64", "shape": [1], "names": None},
}
VIDEO = {"dtype": "video", "shape": [3, 16, 16]}


def rows(episode, count, **changes):
    steps = np.arange(count)
    columns = {
        "action": [[step / 2, episode] for step in steps],
        "observation.state": [[0.0, 1.0]] * count,
        "timestamp": np.float32(steps / 10),
        "frame_index": steps,
        "episode_index": np.full(count, float(episode)),
        "task_index": np.full(count, episode % 2.0),
    }
    return pa.table({name: x for name, x in (columns | changes).items() if x is not None})


def parquet(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def version_2(root, lengths=(4, 3), cameras=("top",), features=FEATURES, **more):
    info = {
        "codebase_version": "v2.0",
        "fps": 10,
        "total_episodes": 50,
        "chunks_size": 2,
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/{video_key}/{episode_index}.mp4",
        "features": dict.fromkeys(cameras, VIDEO) | features,
    }
    put(root / "meta/info.json", json.dumps(info | more))
    listed = ({"episode_index": n, "length": length} for n, length in enumerate(lengths))
    put(root / "meta/episodes.jsonl", "\n".join(map(json.dumps, listed)))
    put(
        root / "meta/tasks.jsonl",
        '{"task_index": 1, "task": "pull"}\n{"task_index": 0, "task": "push"}',
    )
    for number, length in enumerate(lengths):
        parquet(table_of(root, number), rows(number, length))
        for camera in cameras:
            save_video(root / f"videos/{camera}/{number}.mp4", length)
    return root


def table_of(root, number):
    return root / f"data/chunk-{number // 2:03}/episode_{number:06}.parquet"


def version_3(root, spans=((0, 0.5), (0.5, 0.9)), frames=9):
    """The first episode ends inside a group of pictures."""
    info = {
        "codebase_version": "v3.0",
        "fps": 10,
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
        "features": {"top": VIDEO} | FEATURES,
    }
    put(root / "meta/info.json", json.dumps(info))
    listed = [
        {"episode_index": n, "data/chunk_index": 0, "data/file_index": 7, "dataset_from_index": 99}
        | {"videos/top/chunk_index": 0, "videos/top/file_index": 0.0}
        | {"videos/top/from_timestamp": float(start), "videos/top/to_timestamp": end}
        for n, (start, end) in enumerate(spans)
    ]
    parquet(root / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(listed))
    parquet(
        root / "meta/tasks.parquet",
        pa.table({"task_index": [0, 1], "__index_level_0__": ["push", "pull"]}),
    )
    parquet(root / "data/chunk-000/file-000.parquet", pa.concat_tables([rows(0, 5), rows(1, 4)]))
    return save_video(root / "videos/top/chunk-000/file-000.mp4", frames, group=4)


def test_version_2(tree, packed):
    result = packed(
        "episodes", version_2(tree, (4, 3, 2), splits={"train": "0:2", "validation": "2:3"})
    )
    manifest, episode = manifest_of(result), result.data[1]
    np.testing.assert_equal(episode["frames"], decoded(tree / "videos/top/1.mp4"))
    assert episode["actions"].tolist() == [[0, 1], [0.5, 1], [1, 1]]
    assert (episode["actions"].dtype, episode["task_index"].dtype) == (np.float32, np.int64)
    assert (result.column("task"), result.column("split")) == (
        ["push", "pull", "push"],
        ["train", "train", "val"],
    )
    assert (manifest.fields["frames"].encoding, frame_rate(manifest)) == ("video", 10)
    names = [dimension_names(manifest, x) for x in ("actions", "observation.state", "frames", "x")]
    assert names == [["x", "y"], ["near", "far"], [], []]
    assert result.summary["unused_files"] == []


@pytest.mark.parametrize("options", [(), ("--encoding", "raw"), ("--format", "arrow")])
@pytest.mark.parametrize("drift", [0, 0.04, -0.04])
def test_version_3_with_stale_places_and_drifting_times(tree, packed, options, drift):
    frames = version_3(tree, [(0, 0.5 + drift), (0.5 + drift, 0.9 + drift)])
    result = packed("episodes", tree, *options)
    assert result.values("frames") == [frames[:5].tolist(), frames[5:].tolist()]
    assert result.column("task") == ["push", "pull"]


def test_a_spare_frame_inside_a_shared_video(tree, packed):
    version_3(tree, [(0, 0.6), (0.6, 1.0)], frames=10)
    result = packed("episodes", tree)
    assert [frame_numbers(x["frames"]) for x in result.data] == [[0, 1, 2, 3, 4], [6, 7, 8, 9]]
    assert "(episode_0), there is one frame more" in result.said


@pytest.mark.parametrize(
    ("spans", "frames", "message"),
    [
        ([(0, 0.5), (0.5, 0.9)], 8, "has 3 frames, for 4 rows"),
        ([(0, 0.5), (0.5, 1.1)], 11, "has 6 frames, for 4 rows"),
        ([(0, 0.5), (0.5, 0.9), (0.9, 1)], 10, "a table is missing: data/chunk-000/file-007"),
    ],
)
def test_faults_of_version_3(tree, packed, spans, frames, message):
    version_3(tree, spans, frames)
    rejects = packed("episodes", tree, "--max-rejects", 1).rejects
    assert message in rejects[f"episode_{len(spans) - 1}"]


def test_each_fault_rejects_its_own_episode(tree, packed):
    version_2(tree, [4] * 9)
    save_video(tree / "videos/top/0.mp4", 5)
    save_video(tree / "videos/top/1.mp4", 6)
    save_video(tree / "videos/top/2.mp4", 3)
    (tree / "videos/top/3.mp4").unlink()
    put(tree / "videos/top/4.mp4", (tree / "videos/top/4.mp4").read_bytes()[:900])
    parquet(table_of(tree, 5), rows(5, 4, timestamp=[0, 0.1, 0.26, 0.3]))
    table_of(tree, 6).unlink()
    put(table_of(tree, 7), b"PAR1")
    parquet(table_of(tree, 8), rows(8, 4, frame_index=[0, 2, 1, 3]))
    result = packed("episodes", tree, "--max-rejects", 8)
    assert [frame_numbers(x["frames"]) for x in result.data] == [[0, 1, 2, 3]]
    messages = [
        "6 frames, for 4 rows",
        "3 frames, for 4 rows",
        "a video is missing: videos/top/3.mp4",
    ]
    messages += ["4.mp4", "step 2 is 0.060 s from its frame", "a table is missing", "is damaged"]
    for number, message in enumerate([*messages, "out of order"], 1):
        assert message in result.rejects[f"episode_{number}"]


@pytest.mark.parametrize("encoding", ["video", "jpeg", "raw"])
def test_every_camera_gets_the_size_and_the_encoding(tree, packed, encoding):
    version_2(tree, [4], ["images.top", "images.wrist"])
    data = packed("episodes", tree, "--size", "8x12", "--encoding", encoding).data
    for name in ("images.top", "images.wrist"):
        assert (data.fields[name].encoding, data[0][name].shape) == (encoding, (4, 8, 12, 3))
        assert data[0][name].mean(axis=(1, 2, 3)) == pytest.approx([0, 4, 8, 12], abs=3)


def test_choosing_cameras(tree, packed):
    version_2(tree, [2], ["images.top", "images.wrist", "images.side"])

    def cameras(*options):
        result = packed("episodes", tree, *options)
        return [
            n for n, field in result.data.fields.items() if field.encoding == "video"
        ], result.said

    assert cameras("--frames-key", "wrist,images.top")[0] == ["images.top", "images.wrist"]
    assert (cameras("--frames-key", "side")[0], cameras("--frames-key", "none")[0]) == (
        ["frames"],
        [],
    )
    assert "there are images.top, " in packed("episodes", tree, "--frames-key", "x", status=1).said
    (tree / "videos/images.side/0.mp4").unlink()
    names, said = cameras()
    assert (names, "Leaving out images.side" in said) == (["images.top", "images.wrist"], True)


def test_pictures_in_the_table_and_actions_in_parts(tree, packed):
    features = {
        "top": {"dtype": "image"},
        "depth": {"dtype": "image"},
        "action.arm": {"names": ["a", "b"]},
    }
    version_2(tree, [2], [], features)
    put(tree / "images/0.png", film(2)[0])
    cells = [{"bytes": None, "path": "images/0.png"}, {"bytes": image_file(film(2)[1])}]
    parts = {"action.arm": [[1.0, 2.0]] * 2, "action.grip": [0, 1], "notes": [b"a", b"b"]}
    parquet(table_of(tree, 0), rows(0, 2, action=None, top=cells, depth=cells, **parts))
    result = packed("episodes", tree)
    np.testing.assert_equal(result.data[0]["frames"], film(2))
    assert result.values("actions") == [[[1, 2, 0], [1, 2, 1]]]
    assert dimension_names(manifest_of(result), "actions") == [
        "action.arm[a]",
        "action.arm[b]",
        "action.grip",
    ]
    assert all(
        part in result.said for part in ("depth map", "notes", "action.arm, action.grip, joined")
    )
    assert "Unused" not in result.said


def test_paths_stay_inside_the_dataset(tree, packed):
    version_2(tree, [2], video_path="../{episode_index}.mp4")
    assert "leads out of the dataset" in packed("episodes", tree, status=1).said


def test_dimensions_are_matched_by_name(tree, tmp_path, packed):
    turned = {"action": {"dtype": "float32", "names": ["y", "x"]}}
    turned["observation.state"] = {"dtype": "float32", "names": ["far", "near"]}
    first = packed("episodes", version_2(tree / "a", [2]))
    same_actions = version_2(
        tmp_path / "c", [2], features=FEATURES | turned | {"action": FEATURES["action"]}
    )
    with pytest.raises(ShardlineError, match=r"their observation\.state is"):
        Dataset.mix([first.data, packed("episodes", same_actions).data])
    version_2(tree / "b", [2], features=FEATURES | turned)
    cli("pack", "episodes", tree / "b", "--out", first.out, "--append", "--workers", 0)
    for data in (Dataset(first.out), packed("episodes", tree).data):
        assert [x["actions"][1].tolist() for x in data] == [[0.5, 0], [0, 0.5]]
        assert [x["observation.state"][0].tolist() for x in data] == [[0, 1], [1, 0]]


def test_dry_runs_appends_and_workers(tree, tmp_path):
    command = ["pack", "episodes", version_2(tree), "--shard-size", "1kB", "--out"]
    for more in ([], ["--encoding", "video"]):
        plan = cli_json(*command, tmp_path / "0", "--dry-run", *more)
        assert (plan["samples"], plan["first_samples"][1]["task"]) == (2, "pull")
        assert "16×16×3" in plan["first_samples"][1]["frames"]
    for workers in (0, 2):
        cli(*command, tmp_path / str(workers), "--workers", workers)
    assert folder_bytes(tmp_path / "0") == folder_bytes(tmp_path / "2")
    version_2(tree, (4, 3, 2))
    cli(*command, tmp_path / "0", "--workers", 0, "--append")
    assert Dataset(tmp_path / "0").column("steps").to_pylist() == [4, 3, 2]


def test_keeping_packets_decodes_a_few_frames_however_long_the_video(tree, packed, monkeypatch):
    decode, counts = Video.decoded, []

    def counted(*arguments):
        for frame in decode(*arguments):
            counts[-1] += 1
            yield frame

    monkeypatch.setattr(Video, "decoded", counted)
    for length in (6, 60):
        counts.append(0)
        packed("episodes", version_2(tree, [length]))
    assert 0 < counts[0] == counts[1] < 15


def test_far_keyframes_and_a_missing_extra(tree, packed, monkeypatch):
    save_video(version_2(tree, [40]) / "videos/top/0.mp4", 40, group=250)
    assert "keyframes are 30 or more frames apart" in packed("episodes", tree).said
    assert "keyframes" not in packed("episodes", tree, "--encoding", "video").said
    monkeypatch.setitem(sys.modules, "av", None)
    assert 'pip install "av' in packed("episodes", tree, status=1).said


def test_encoding_video_without_its_extra_does_not_blame_the_source(tree, packed, monkeypatch):
    tree.mkdir(exist_ok=True)
    np.savez(tree / "0.npz", frames=film(3), actions=[0, 1, 0])
    monkeypatch.setitem(sys.modules, "av", None)
    said = packed("episodes", tree, "--encoding", "video", status=1).said
    assert 'pip install "av' in said
    assert "rejected" not in said


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("lerobot-v21-pusht", [161, 118, 141, 159, 159]),
        ("lerobot-v3-pusht", [161, 118, 141, 159, 159]),
        ("lerobot-v2-studio", [3, 3]),
        ("mp4-and-table/pusht", [161]),
        ("mp4-and-table/xarm_lift_medium", [25]),
    ],
)
def test_public_videos_equal_a_straight_decode(packed, name, steps):
    result = packed("episodes", source := real_data(f"robots/{name}"))
    assert (result.column("steps"), result.summary["rejected"]) == (steps, 0)
    expected = np.concatenate([decoded(path) for path in sorted(source.rglob("*.mp4"))])
    assert np.array_equal(np.concatenate([x["frames"] for x in result.data]), expected)


@pytest.mark.parametrize(
    "name", ["lerobot-v21-franka", "mp4-and-table/aloha_sim_transfer_cube_human"]
)
def test_large_public_videos_start_as_a_straight_decode(packed, name):
    data = packed("episodes", source := real_data(f"robots/{name}"), "--max-rejects", 3).data
    (video,) = source.rglob("*.mp4")
    window = data.windows(offsets={"frames": range(8)})[3]
    assert np.array_equal(window["frames"], decoded(video, 11)[3:])


def test_public_pictures(packed):
    source = real_data("robots/lerobot-v3-pusht-images")
    (episode,) = packed("episodes", source).data
    last = pq.read_table(source / "data/chunk-000/file-000.parquet").to_pylist()[-1]
    np.testing.assert_equal(
        episode["frames"][-1], np.asarray(open_image(last["observation.image"]["bytes"]))
    )
    assert episode["actions"][-1].tolist() == last["action"]


def test_public_sets_with_parts_missing(packed):
    result = packed("episodes", real_data("robots/lerobot-v21-franka"), "--max-rejects", 3)
    assert (result.column("steps"), sorted(result.rejects)) == (
        [398],
        [f"episode_{n}" for n in "013"],
    )
    assert result.column("task") == ["Move the potato to the top of the cooking utensils."]
    reachy = real_data("robots/lerobot-v3-reachy")
    assert "episode_0: a video is missing" in packed("episodes", reachy, status=1).said
    assert packed("episodes", reachy, "--frames-key", "none").column("steps") == [299, 300, 300]
