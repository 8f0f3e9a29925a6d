import json

import numpy as np
import pytest

from tests.preprocess.trees import SIZE, pictures, put
from tests.support import picture, real_data


@pytest.mark.parametrize(
    ("name", "numbers", "lengths"),
    [
        ("traj_lengths", [2, 4], [2, 4]),
        ("ep_lens", [2, 4], [2, 4]),
        ("traj_starts", [0, 2], [2, 4]),
        ("boundaries", [0, 2, 6], [2, 4]),
        ("image_size", [3, 4], [6]),
        ("cuts", [2, 4], [6]),
    ],
)
def test_lists_of_episodes_under_other_names(tree, packed, name, numbers, lengths):
    np.savez(tree / "a.npz", obs=np.eye(6), actions=range(6), **{name: numbers})
    result = packed("episodes", tree)
    assert result.column("steps") == lengths
    assert (f"though it has the list {name}" in result.said) == (lengths == [6])


@pytest.mark.parametrize(
    ("more", "actions"),
    [
        ({}, [[0, 1, 2], [3, 4, 5]]),
        ({"lengths": [2, 3]}, [[0, 1], [3, 4, 5]]),
        ({"dones": [[1, 0, 1], [0, 0, 0]]}, [[0], [1, 2], [3, 4, 5]]),
    ],
)
def test_episodes_on_the_first_axis(tree, packed, more, actions):
    steps = np.arange(6).reshape(2, 3)
    obs = np.pad(steps, [(0, 0), (0, 1)])[..., None] * np.ones(5)
    np.savez(tree / "a.npz", obs=obs, acs=steps[..., None], rews=steps / 2, **more)
    result = packed("episodes", tree)
    assert result.values("actions") == actions
    assert [episode["features"][:, 0].tolist() for episode in result.data] == actions
    assert result.values("rews")[-1] == [1.5, 2, 2.5]


def test_a_step_may_hold_several_agents(tree, packed):
    arrays = {"features": np.ones((4, 3, 5)), "actions": np.full((4, 3, 2), 0.5)}
    np.savez(tree / "a.npz", **arrays)
    options = [tree, "--features-key", "features"]
    assert "--first-axis steps" in packed("episodes", *options).said
    assert packed("episodes", *options, "--first-axis", "steps").column("steps") == [4]
    np.savez(tree / "a.npz", **arrays, done=[0, 0, 0, 1])
    assert packed("episodes", *options).column("steps") == [4]


def test_calvin(tree, packed):
    for n in range(7, 13):
        arrays = {"rgb_static": picture(n), "robot_obs": [n, 0.5], "depth_static": np.eye(4)}
        arrays["rgb_gripper"] = picture(n + 20)
        np.savez(tree / f"episode_{n:07}.npz", actions=np.full(7, n / 2), **arrays)
    assert "a single step" in packed("episodes", tree, status=1).said
    put(tree / "ep_start_end_ids.npy", [[10, 11], [7, 9]])
    result = packed("episodes", tree)
    assert [[step[0] for step in x] for x in result.values("actions")] == [[3.5, 4, 4.5], [5, 5.5]]
    assert result.values("robot_obs")[1] == [[10, 0.5], [11, 0.5]]
    np.testing.assert_equal(result.data[1]["frames"], [picture(10), picture(11)])
    np.testing.assert_equal(result.data[1]["rgb_gripper"], [picture(30), picture(31)])
    assert "Unused recordings: episode_0000012.npz" in result.said
    put(tree / "ep_start_end_ids.npy", [[10, 10**15]])
    assert "number 13" in packed("episodes", tree, status=1).said


def test_a_donkey_tub_without_its_deleted_records(tree, packed):
    pictures(tree, *(f"images/{n}.png" for n in range(6)))
    for catalog, numbers in enumerate([(0, 1), (2, 3, 4, 5)]):
        records = (
            {"_index": n, "_session_id": "ab"[n > 4], "cam/image_array": f"{n}.png"}
            | {"user/throttle": 0.5, "user/angle": n / 4}
            for n in numbers
        )
        put(tree / f"catalog_{catalog}.catalog", "\n".join(map(json.dumps, records)))
    put(tree / "manifest.json", '["user/angle"]\n{"paths": [], "deleted_indexes": [3]}\n')
    result = packed("episodes", tree)
    assert result.values("actions") == [
        [[0, 0.5], [0.25, 0.5], [0.5, 0.5]],
        [[1, 0.5]],
        [[1.25, 0.5]],
    ]
    np.testing.assert_equal(result.data[1]["frames"][0], picture(4, *SIZE))
    assert [group["example"] for group in result.summary["unused_files"]] == ["images/3.png"]


def test_a_public_tub(packed):
    tub = real_data("robots/donkey-tub/tub")
    assert "a frame is missing: 300_cam" in packed("episodes", tub, status=1).said
    result = packed("episodes", tub, "--max-rejects", 1)
    assert list(result.rejects) == ["catalog_0.catalog:300"]
    lines = (tub / "catalog_0.catalog").read_text().splitlines()[:300]
    angles = result.data[0]["actions"][:, 0]
    assert angles.tolist() == pytest.approx([json.loads(line)["user/angle"] for line in lines])


@pytest.mark.parametrize(
    ("name", "text", "actions", "note"),
    [
        ("data.txt", "0.png 0.5\n1.png -3.0\n", [0.5, -3], ""),
        ("log.csv", "0.png, -0,125, 0,5\n1.png, 0, 1\n", [[-0.125, 0.5], [0, 1]], "decimal mark"),
        ("log.csv", "0.png, 1,2,3\n1.png, 4,5,6\n", [[1, 2, 3], [4, 5, 6]], ""),
        ("log.csv", "0.png,-0,125\n1.png,0,5\n", [[0, 125], [0, 5]], "decimal commas"),
    ],
)
def test_steering_lists(tree, packed, name, text, actions, note):
    put(pictures(tree, "0.png", "1.png") / name, text)
    result = packed("episodes", tree)
    assert result.values("actions") == [actions]
    assert note in result.said if note else "decimal" not in result.said


def test_a_tubs_deleted_records_never_come_back(tree, packed):
    record = {"cam/image_array": "a.jpg", "user/throttle": 1}
    lines = (json.dumps(record | {"_index": str(n), "user/angle": n / 2}) for n in range(2))
    put(tree / "catalog_0.catalog", "\n".join(lines))
    pictures(tree, "images/a.jpg")
    put(tree / "manifest.json", '{"deleted_indexes": [0]}')
    assert packed("episodes", tree).values("actions") == [[[0.5, 1]]]
    put(tree / "manifest.json", '["user/angle"]\n{"paths": [], "dele')
    assert "manifest is cut off" in packed("episodes", tree, status=1).said
