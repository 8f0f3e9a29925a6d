import json
import sys

import h5py
import numpy as np
import pytest

from shardline.pipeline.codecs.images import open_image
from shardline.pipeline.domains.actions import frame_rate
from tests.preprocess.episodes.support import film, manifest_of
from tests.support import flip_byte, image_file, real_data


def save(path, arrays, **attributes):
    with h5py.File(path, "a") as file:
        for key, values in arrays.items():
            file[key] = values
        file.get("data", file).attrs.update(attributes)
    return path


def demo(name, steps=3, frames=3):
    arrays = {
        "actions": np.full((steps, 2), 0.5),
        "dones": np.ones(steps),
        "obs/pos": np.eye(steps, 3),
    }
    arrays |= {f"{group}/view_image": film(frames) for group in ("obs", "next_obs")}
    return {f"data/{name}/{key}": values for key, values in arrays.items()}


def jpegs(frames):
    return [np.frombuffer(image_file(frame, "JPEG"), np.uint8) for frame in frames]


def test_robomimic(tree, packed):
    masks = {
        "mask/train": [b"demo_0", b"demo_10"],
        "mask/valid": [b"demo_2"],
        "mask/half": [b"demo_0"],
    }
    save(
        tree / "a.hdf5",
        demo("demo_0") | demo("demo_10", 4, 4) | demo("demo_2", 2, 2) | masks,
        env_args=json.dumps({"env_kwargs": {"control_freq": 20}}),
        problem_info=json.dumps({"language_instruction": "lift it"}),
    )
    result = packed("episodes", tree)
    assert list(result.data.fields) == ["actions", "frames", "dones", "obs/pos"]
    assert (result.column("steps"), result.column("split")) == (
        [3, 2, 4],
        ["train", "val", "train"],
    )
    assert (result.column("task")[0], frame_rate(manifest_of(result))) == ("lift it", 20)
    np.testing.assert_equal(result.data[2]["frames"], film(4))
    chosen = packed("episodes", tree, "--frames-key", "none", "--features-key", "pos,dones").data
    assert (list(chosen.fields), chosen[1]["features"][1].tolist()) == (
        ["actions", "features"],
        [0, 1, 0, 1],
    )


def test_frames_are_counted_against_actions(tree, packed):
    arrays = demo("demo_0") | demo("demo_1", frames=4) | demo("demo_2", frames=5)
    arrays |= demo("demo_3", frames=2) | {"data/demo_4/dones": [0]}
    result = packed("episodes", save(tree / "a.h5", arrays), "--max-rejects", 3)
    assert result.values("frames") == [film(3).tolist()] * 2
    assert "(a.h5:demo_1), there is one frame more" in result.said
    assert "has 5 frames, for 3 actions" in result.rejects["a.h5:demo_2"]
    assert "has 2 frames, for 3 actions" in result.rejects["a.h5:demo_3"]
    assert "no usual key" in result.rejects["a.h5:demo_4"]


@pytest.mark.parametrize("is_compressed", [False, True])
def test_aloha(tree, packed, is_compressed):
    arrays = {"action": np.eye(3) / 2, "observations/qpos": np.eye(3)}
    cameras = {"top": film(3), "wrist": film(3, 5)}
    for name, frames in cameras.items():
        if is_compressed:
            files = jpegs(frames[..., ::-1].copy())
            cameras[name] = np.stack([open_image(x.tobytes()) for x in files])[..., ::-1]
            frames = [np.pad(file, (0, 2000 - len(file))) for file in files]
        arrays[f"observations/images/{name}"] = frames
    path = save(tree / "episode_0.hdf5", arrays, compress=is_compressed)
    (episode,) = packed("episodes", tree).data
    for name, frames in cameras.items():
        np.testing.assert_equal(episode[f"observations/images/{name}"], frames)
    other = ["--channel-order", "rgb" if is_compressed else "bgr", "--frames-key", "top"]
    np.testing.assert_equal(
        packed("episodes", path, *other).data[0]["frames"], cameras["top"][..., ::-1]
    )


def test_minari(tree, packed):
    files = jpegs(film(4))
    with h5py.File(tree / "main_data.hdf5", "w") as file:
        group = file.create_group("episode_0")
        group.create_dataset("observations/image", data=files, dtype=h5py.vlen_dtype(np.uint8))
        group.update({"observations/mission": ["go"] * 4, "observations/direction": [3, 2, 1, 0]})
        group.update(
            actions=[1, 0, 2], rewards=[0, 0, 1.0], terminations=[False] * 3, truncations=[True] * 3
        )
    result = packed("episodes", tree)
    (episode,) = result.data
    assert (result.summary["layout"], result.data.fields["frames"].encoding) == ("Minari", "source")
    assert (episode["actions"].tolist(), episode["observations/direction"].tolist()) == (
        [1, 0, 2],
        [3, 2, 1],
    )
    np.testing.assert_equal(episode["frames"], [open_image(x.tobytes()) for x in files[:3]])
    assert "observations/mission" in result.said
    assert "one frame more" not in result.said


@pytest.mark.parametrize("marks", [{"terminals": [0, 1, 0, 0, 0]}, {"episode_ends": [2, 5]}])
def test_episodes_end_to_end(tree, packed, marks):
    save(tree / "a.hdf5", {"actions": np.eye(5) / 2, "observations": np.arange(5)} | marks)
    assert packed("episodes", tree).values("observations") == [[0, 1], [2, 3, 4]]


@pytest.mark.parametrize("groups", [[""], ["run 1/", "run 2/"], ["all/left/", "all/right/"]])
def test_any_other_layout_by_its_keys(tree, packed, groups):
    arrays = {"cam0/data": film(2)[..., 0], "robot/command": [b"up", b"down"]}
    save(tree / "a.h5", {group + key: x for group in groups for key, x in arrays.items()})
    assert "cam0/data uint8 (2, 8, 12)" in packed("episodes", tree, status=1).said
    result = packed("episodes", tree, "--frames-key", "cam0/data", "--actions-key", "robot/command")
    assert result.values("actions") == [[1, 0]] * len(groups)
    np.testing.assert_equal(result.data[-1]["frames"], film(2)[..., :1])


def test_links_are_followed_but_not_in_circles(tree, packed):
    links = {
        "data/demo_0/self": h5py.SoftLink("/data/demo_0"),
        "data/demo_0/lost": h5py.SoftLink("/x"),
    }
    save(tree / "a.h5", demo("demo_0") | links | {"data/demo_1": h5py.SoftLink("/data/demo_0")})
    assert packed("episodes", tree).column("steps") == [3, 3]


def test_an_array_larger_than_memory_is_not_read(tree, packed):
    with h5py.File(tree / "a.h5", "w") as file:
        file.create_dataset("actions", (10**12, 2), "f4", chunks=(10, 2))
    assert "too much to decompress" in packed("episodes", tree, status=1).said


def test_faulty_files_and_a_missing_extra(tree, packed, monkeypatch):
    content = save(tree / "a.h5", demo("demo_0")).read_bytes()
    (tree / "cut.h5").write_bytes(content[:2000])
    (tree / "pointer.h5").write_text("version https://git-lfs.github.com/spec/v1")
    rejects = packed("episodes", tree, "--max-rejects", 2).rejects
    assert "truncated" in rejects["cut.h5"]
    assert "git lfs pull" in rejects["pointer.h5"]
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert 'pip install "h5py' in packed("episodes", tree, status=1).said


def test_weights_beside_npz_files_and_statistics_beside_hdf5(tree, packed):
    save(tree / "a.h5", demo("demo_0"))
    np.savez(tree / "b.npz", mean=[1, 2])
    assert packed("episodes", tree).column("_source") == ["a.h5:demo_0"]
    np.savez(tree / "b.npz", obs=np.eye(2), actions=[0, 1])
    result = packed("episodes", tree)
    assert (result.column("_source"), "Unused recordings: a.h5" in result.said) == (["b.npz"], True)


def test_public_files(packed):
    source = real_data("robots/robomimic")
    result = packed("episodes", source)
    with h5py.File(source / "generated_dataset_small.hdf5") as file:
        assert sum(result.column("steps")) == file["data"].attrs["total"]
        np.testing.assert_equal(result.data[9]["obs/eef_pos"], file["data/demo_9/obs/eef_pos"][:])
    source = real_data("robots/aloha")
    frames = packed("episodes", source).data[0]["frames"]
    with h5py.File(source / "episode_0.hdf5") as file:
        stored = open_image(file["observations/images/top"][99].tobytes())
    np.testing.assert_equal(frames[99], np.asarray(stored)[..., ::-1])


def link_actions(path, way, target):
    """The file at `path` takes its actions from another, which it calls `target`."""
    values = np.eye(2) / 2
    with h5py.File(path, "w") as file:
        if way == "bytes":
            (place := path.parent / target).write_bytes(values.tobytes())
            file.create_dataset("actions", (2, 2), "f8", external=str(place))
            return
        save(path.parent / target, {"x": values})
        if way == "link":
            file["actions"] = h5py.ExternalLink(target, "x")
        else:
            layout = h5py.VirtualLayout((2, 2), "f8")
            layout[:] = h5py.VirtualSource(target, "x", (2, 2))
            file.create_virtual_dataset("actions", layout)


@pytest.mark.parametrize("way", ["link", "virtual", "bytes"])
def test_other_files_are_read_only_within_the_folder(tree, packed, way):
    link_actions(tree / "a.h5", way, "near.bin")
    assert packed("episodes", tree / "a.h5").values("actions") == [[[0.5, 0], [0, 0.5]]]
    (tree / "near.bin").unlink()
    assert "near.bin" in packed("episodes", tree / "a.h5", status=1).said
    link_actions(tree / "b.h5", way, "../far.bin")
    assert "leads out of the file's folder" in packed("episodes", tree / "b.h5", status=1).said


def test_a_damaged_episode_is_not_passed_over(tree, packed):
    with h5py.File(path := save(tree / "a.h5", demo("demo_0") | demo("demo_1"))) as file:
        place = h5py.h5o.get_info(file["data/demo_1"].id).addr
    flip_byte(path, place)
    assert "demo_1 in /data does not open" in packed("episodes", path, status=1).said


@pytest.mark.parametrize(
    ("shape", "chunks", "message"),
    [((2, 2), (1 << 27, 2), "one chunk of actions"), ((10**7, 2), (1, 1), "20,000,000 chunks")],
)
def test_chunks_that_are_too_large_or_too_many(tree, packed, shape, chunks, message):
    with h5py.File(tree / "a.h5", "w") as file:
        file.create_dataset("actions", shape, "f4", chunks=chunks, maxshape=(None, 2))
    assert message in packed("episodes", tree, status=1).said
