import json
import pickle
import shutil
import sys

import numpy as np
import pytest
import zarr

from shardline.pipeline import Dataset
from tests.damage import edit_json
from tests.preprocess.episodes.support import film
from tests.support import cli, folder_bytes, real_data


def store(path, ends=(2, 5), version=2, **arrays):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    arrays = {"img": film(5), "action": np.arange(10.0).reshape(5, 2) / 4} | arrays
    for key, values in arrays.items():
        if values is not None:
            group.create_array(f"data/{key}", data=values, chunks=(3, *values.shape[1:]))
    group.create_array("meta/episode_ends", data=np.array(ends))
    return path


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("zipped", [None, "contents", "folder"])
def test_stores(tree, packed, version, zipped):
    path = store(tree / "a.zarr", version=version, state=np.arange(5))
    if zipped:
        inside = (path, ".") if zipped == "contents" else (tree, "a.zarr")
        shutil.make_archive(path, "zip", *inside)
        shutil.rmtree(path)
    result = packed("episodes", tree)
    assert list(result.data.fields) == ["actions", "frames", "state"]
    assert result.values("state") == [[0, 1], [2, 3, 4]]
    np.testing.assert_equal(result.data[1]["frames"], film(5)[2:])
    assert result.data[1]["actions"][0].tolist() == [1, 1.25]
    assert result.summary["unused_files"] == []


@pytest.mark.parametrize(
    "stored", [np.float32, lambda x: x / 255, lambda x: x.transpose(0, 3, 1, 2)]
)
def test_pixels_of_any_type(tree, packed, stored):
    frames = film(5) * np.uint8([0, 1, 1, 1, 1])[:, None, None, None]
    result = packed("episodes", store(tree / "a.zarr", img=stored(frames)))
    np.testing.assert_equal(np.concatenate([x["frames"] for x in result.data]), frames)


def test_several_cameras_keep_their_names_and_get_the_size(tree, packed):
    path = store(tree / "a.zarr", wrist=film(5, 9), xyz=film(5) - 99.5, mask=film(5)[..., :1])
    fields = packed("episodes", path, "--size", "4x6", "--encoding", "png").data.fields
    assert {name: (x.shape[1:], x.encoding) for name, x in fields.items() if name != "actions"} == {
        "img": ((4, 6, 3), "png"),
        "wrist": ((4, 6, 3), "png"),
        "source_mask": ((8, 12, 1), "raw"),
        "xyz": ((8, 12, 3), "raw"),
    }
    (_, second) = packed("episodes", path, "--frames-key", "wrist").data
    assert "img" not in second
    np.testing.assert_equal(second["frames"], film(3, 11))


def test_a_spare_last_frame_gets_a_note(tree, packed):
    np.savez(tree / "b.npz", image=film(6), action=range(5), episode_ends=[2, 5])
    for source in (store(tree / "a.zarr", img=film(6)), tree / "b.npz"):
        result = packed("episodes", source)
        np.testing.assert_equal(result.data[1]["frames"], film(5)[2:])
        assert "one frame more" in result.said


def test_actions_from_several_arrays(tree, packed):
    path = store(tree / "a.zarr", action=None, position=np.eye(5, 2), grip=np.arange(5))
    assert "position float64 (5, 2)" in packed("episodes", path, status=1).said
    result = packed("episodes", path, "--actions-key", "position,grip")
    assert result.values("actions")[0] == [[1, 0, 0], [0, 1, 1]]
    assert result.summary["made"]["action_columns"] == ["position[0]", "position[1]", "grip"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ends": (2, 4)}, "must rise to 5"),
        ({"ends": (3, 2, 5)}, "must rise to 5"),
        ({"img": film(3)}, "img has 3 rows, for 5 actions"),
        ({"img": film(5) - 9.0}, "not pixels"),
    ],
)
def test_faults_are_named(tree, packed, options, message):
    assert message in packed("episodes", store(tree / "a.zarr", **options), status=1).said


def test_a_last_frame_after_each_episode(tree, packed):
    result = packed("episodes", store(tree / "a.zarr", img=film(7)))
    np.testing.assert_equal(result.data[1]["frames"], film(3, 3))
    assert "one frame more" in result.said


def test_a_lost_chunk_is_pointed_out(tree, packed):
    (store(tree / "a.zarr") / "data/img/1.0.0.0").unlink()
    assert "img lacks 1 of its 2 chunks" in packed("episodes", tree).said


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("data/action", {"shape": [10**12, 2]}, "action claims 333,333,333,334 chunks"),
        ("data/action", {"chunks": [10**9, 2]}, "one chunk of action"),
        ("meta/episode_ends", {"shape": [], "chunks": []}, "must hold whole numbers"),
    ],
)
def test_a_description_that_lies(tree, packed, name, changes, message):
    edit_json(store(tree / "a.zarr") / name / ".zarray", lambda found: found.update(changes))
    assert message in packed("episodes", tree, status=1).said


@pytest.mark.parametrize(("version", "name"), [(2, ".zarray"), (3, "zarr.json")])
def test_a_lost_description_is_pointed_out(tree, packed, version, name):
    (store(tree / "a.zarr", version=version) / "data/img" / name).write_text("")
    assert "the array img cannot be read" in packed("episodes", tree).said


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return type(self.path).touch, (self.path,)


@pytest.mark.parametrize(
    ("dtype", "part"), [("<f8", "filters"), ("<f8", "compressor"), ("|O", "filters")]
)
def test_nothing_is_unpickled(tree, packed, dtype, part):
    folder = store(tree / "a.zarr", info=np.ones(5)) / "data/info"
    codec = {"id": "pickle"}
    described = json.loads((folder / ".zarray").read_text()) | {"dtype": dtype, "compressor": None}
    described[part] = [codec] if part == "filters" else codec
    (folder / ".zarray").write_text(json.dumps(described))
    (folder / "0").write_bytes(pickle.dumps(Touch(tree / "touched")))
    result = packed("episodes", tree)
    assert (list(result.data.fields), (tree / "touched").exists()) == (["actions", "frames"], False)
    assert "Leaving out an array" in result.said


def test_a_missing_extra_names_its_command(tree, packed, monkeypatch):
    store(tree / "a.zarr")
    monkeypatch.setitem(sys.modules, "zarr", None)
    assert 'pip install "zarr' in packed("episodes", tree, status=1).said


def test_workers_and_appends(tree, tmp_path):
    path = store(tree / "a.zarr")
    for workers in (0, 2):
        options = ["--shard-size", "1kB", "--workers", workers]
        cli("pack", "episodes", path, "--out", tmp_path / str(workers), *options)
    assert folder_bytes(tmp_path / "0") == folder_bytes(tmp_path / "2")
    store(tree / "b.zarr", ends=[5])
    cli("pack", "episodes", tree, "--out", tmp_path / "0", "--workers", 0, "--append")
    assert Dataset(tmp_path / "0").column("steps").to_pylist() == [2, 3, 5]


def test_pusht(packed):
    source = real_data("robots/pusht.zarr")
    last, group = packed("episodes", source, "--limit", 2).data[1], zarr.open(source, mode="r")
    for name, key in {"frames": "img", "actions": "action", "state": "state"}.items():
        np.testing.assert_equal(last[name], group[f"data/{key}"][161:279])
    assert last["frames"].dtype == np.uint8
