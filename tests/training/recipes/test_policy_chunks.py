import json
import logging
import re

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from shardline.pipeline import Dataset, Field, ShardlineError
from shardline.training import Policy, fit, load
from tests.support import BACKENDS, cli, cli_json, onnx_session, picture, resized, write

SMALL = {"preset": "chunks", "chunk": 4, "width": 32, "mlp": 32, "layers": 2, "channels": 4}
SMALL |= {"batch_size": 32, "precision": "float32", "holdout": 0}


def robot(number, steps=6):
    """The arm heads right if the camera `top` is bright, and up if `wrist` is."""
    rng = np.random.default_rng(number)
    lights = np.array([number % 2, number // 2 % 2])
    places = rng.uniform(200, 800, 2) + np.arange(steps + 1)[:, None] * (lights * 10 - 5)
    top, wrist = (
        np.stack([picture(number + i, *size) // 4 + 190 * lit for i in range(steps)]).astype("u1")
        for lit, size in zip(lights, [(16, 24), (32, 32)], strict=True)
    )
    state = np.hstack([places[:-1], rng.random((steps, 1))]).astype("f")
    actions, contacts = places[1:].astype("f"), rng.random((steps, 1), "f")
    return {"top": top, "wrist": wrist, "state": state, "actions": actions, "contacts": contacts}


def seen(episode, step):
    return {name: episode[name][step] for name in ("top", "wrist", "state")}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("robot") / "data", map(robot, range(40)))


@pytest.fixture(scope="module")
def run(data):
    observations = "top,wrist,state[:2]"
    fit("policy", data, data.parent / "run", steps=150, observations=observations, **SMALL)
    return data.parent / "run"


def test_it_learns_from_both_cameras_relative_to_the_state(run):
    assert load(run).recipe.settings.relative_to == "state"
    policy = Policy(run, action_steps=4)
    for episode in map(robot, range(100, 104)):
        policy.reset()
        played = [policy.act(seen(episode, step)).action for step in range(4)]
        assert np.abs(played - episode["actions"][:4]).max() < 5  # A wrong turn is off by 10 to 40.


def test_a_chunk_is_played_out_before_the_next_is_predicted(run):
    episode, other = robot(0), robot(3)
    policy, played = Policy(run, action_steps=2), {}
    for name, later in [("same", episode), ("other", other)]:
        policy.reset()
        steps = [seen(episode, 0), seen(later, 1), seen(later, 2)]
        played[name] = np.array([policy.act(each).action for each in steps])
    assert (played["same"] == played["other"]).all(axis=1).tolist() == [True, True, False]
    policy.reset()
    only_its_part = seen(episode, 0) | {"state": episode["state"][0, :2].tolist()}
    assert np.array_equal(policy.act(only_its_part).action, played["same"][0])


def test_the_flow_keeps_two_ways_apart_where_their_mean_is_wrong(tmp_path):
    samples = [
        {"state": np.zeros((4, 1), "f"), "actions": np.full((4, 1), 100 + way, "f")}
        for way in (-10, 10) * 8
    ]
    fit("policy", write(tmp_path / "d", samples), tmp_path / "r", steps=300, **SMALL)
    policy, ways = Policy(tmp_path / "r", temperature=1, action_steps=4), []
    for _ in range(40):
        ways.append([policy.act([0.0]).action[0] - 100 for _ in range(4)])
    assert np.median(np.abs(np.abs(ways) - 10)) < 3  # Their mean would be off by 10.
    assert 8 < (np.mean(ways, axis=1) > 0).sum() < 32


def test_errors_count_each_recorded_step_of_each_chunk_by_dimension(run, data):
    scores, again = (cli_json("eval", run, "--data", data, "--batch-size", n) for n in (7, 64))
    assert scores == pytest.approx(again, rel=1e-4)
    assert scores["mse"] == pytest.approx((scores["mse/0"] + scores["mse/1"]) / 2)
    moves = [5 * (k + 1) for now in range(1, 6) for k in range(4) if now + k < 6]
    assert scores["repeat_mse"] == pytest.approx(np.square(moves).mean(), rel=1e-3)
    assert scores["mse"] < scores["repeat_mse"] / 10


def test_the_exported_file_and_its_metadata_play_as_predict_does(run, data, tmp_path):
    cli("export", run, "--out", tmp_path / "m.onnx")
    session, about = onnx_session(tmp_path / "m.onnx")
    assert about["observations"] == ["top", "wrist", "state[:2]"]
    episode, found = Dataset(data)[0], []
    for now in range(0, 6, about["action_steps"]):
        feed = {"state": episode["state"][None, [max(now - 1, 0), now], :2]}
        for name in ("top", "wrist"):
            feed[name] = resized(episode[name][now], *about["frame_size"], "bilinear")[None, None]
        (chunk,) = session.run(None, feed | {"noise": np.zeros((1, 4, 2), "f")})[0]
        found += chunk[: about["action_steps"]].tolist()
    expected = [record["action"] for record in cli_json("predict", run, data)[:6]]
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_chunks_of_classes(tmp_path):
    fields = {"actions": Field("sequence", names=["a", "b", "c"]), "features": Field("sequence")}
    turns = [(first + np.arange(6)) % 3 for first in range(3)]
    samples = [{"actions": [*x[:5], -1], "features": np.eye(3)[x]} for x in turns]
    data, run = write(tmp_path / "d", samples, fields), tmp_path / "r"
    fit("policy", data, run, steps=60, **SMALL)
    scores = cli_json("eval", run, "--data", data)
    assert (scores["accuracy"], scores["recall/c"]) == (1, 1)
    assert scores["repeat_accuracy"] == 2 / 10  # Only a chunk's third step is as the one before it.
    policy = Policy(run, action_steps=4)
    assert [policy.act([0, 1, 0]).name for _ in range(4)] == ["b", "c", "a", "b"]
    assert cli_json("export", run, "--out", tmp_path / "m.onnx")["outputs"] == ["logits"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_stopped_run_resumes_exactly(data, tmp_path, backend):
    for name, stops in [("whole", [4]), ("broken", [2, 4])]:
        for steps in stops:
            options = {"steps": steps, "optimizer": "adam", "backend": backend, "camera_window": 2}
            fit("policy", data, tmp_path / name, **SMALL | options)
    whole, broken = (load_file(tmp_path / n / "model.safetensors") for n in ("whole", "broken"))
    torch.testing.assert_close(whole, broken, rtol=0, atol=0)
    settings = json.loads((tmp_path / "whole" / "run.json").read_text())["settings"]
    assert (settings["observations"], settings["relative_to"]) == (["top", "wrist", "state"], "")


def test_no_camera_or_state_is_left_out_in_silence(data, tmp_path, caplog):
    with pytest.raises(ShardlineError, match="top, wrist, state, add --preset chunks"):
        fit("policy", data, tmp_path / "refused")
    episode = robot(0)
    both = {"frames": episode["top"], "features": episode["state"], "actions": episode["actions"]}
    with caplog.at_level(logging.WARNING):
        fit("policy", write(tmp_path / "d", [both]), tmp_path / "r", steps=1)
    assert "sees only features. --preset chunks sees frames too" in caplog.text
    policy = Policy(tmp_path / "r")
    assert policy.act({"features": episode["state"][0]}).action.shape == (2,)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"observations": "top,joints"}, "has top, wrist, state, contacts"),
        ({"observations": "state[5:]"}, "is empty"),
        ({"observations": "state[:1],state[1:]"}, "each field once"),
        ({"relative_to": "state"}, "an action's shape"),
        ({"action_steps": 5}, "more than chunk"),
    ],
)
def test_wrong_settings_are_named(data, tmp_path, settings, message):
    with pytest.raises(ShardlineError, match=message):
        fit("policy", data, tmp_path / "r", **SMALL | settings)


def test_wrong_observations_are_named(run):
    policy, good = Policy(run), seen(robot(0), 0)
    for wrong, message in [
        (good["top"], "a dict with top, wrist, state"),
        (good | {"state": [1, 2, 3, 4]}, "state is 2 numbers"),
        (good | {"state": [1, np.nan]}, "in state is not finite"),
        (good | {"wrist": good["wrist"] / 255}, "wrist: A frame is uint8"),
    ]:
        with pytest.raises(ShardlineError, match=message):
            policy.act(wrong)


def test_init_keeps_the_observations_and_the_origin_of_its_weights(run, tmp_path):
    """Here the cameras come in another order, and the actions would seem to follow nothing."""
    episodes = [dict(reversed(robot(n).items())) for n in range(2)]
    episodes = [each | {"actions": -each["actions"]} for each in episodes]
    fit("policy", write(tmp_path / "d", episodes), tmp_path / "r", steps=1, init=run, **SMALL)
    settings = load(tmp_path / "r").recipe.settings
    assert (settings.observations, settings.relative_to) == (("top", "wrist", "state[:2]"), "state")


def test_a_lone_number_can_be_seen_and_is_not_left_out_in_silence(tmp_path, caplog):
    samples = [
        {"state": np.zeros((n, 2), "f"), "gripper_pos": np.full(n, x), "actions": np.full(n, x)}
        for n, x in [(3, 0), (4, 1)]
    ]
    data = write(tmp_path / "d", samples)
    with caplog.at_level(logging.INFO):
        fit("policy", data, tmp_path / "usual", steps=1, **SMALL)
    assert "sees state, and not gripper_pos." in caplog.text
    fit("policy", data, tmp_path / "r", steps=30, observations="gripper_pos", **SMALL)
    assert [Policy(tmp_path / "r").act(x).action for x in (0, 1)] == [0, 1]
    assert [x["action"] for x in cli_json("predict", tmp_path / "r", data)] == [0] * 3 + [1] * 4
    exported = cli_json("export", tmp_path / "r", "--out", tmp_path / "m.onnx")
    assert exported["inputs"] == ["gripper_pos"]


def test_actions_among_the_observations_are_not_seen(tmp_path):
    episode = robot(0)
    sample = dict.fromkeys(["obs/actions", "obs/last_action", "actions"], episode["actions"])
    data = write(tmp_path / "d", [sample | {"obs/traction": episode["state"]}])
    fit("policy", data, tmp_path / "r", steps=1, **SMALL)
    assert load(tmp_path / "r").recipe.settings.observations == ("obs/traction",)


def test_a_dimension_in_a_small_unit_is_learnt_and_its_error_is_shown(tmp_path):
    units = np.array([100, 100, 0.02], "f")
    states = np.random.default_rng(0).normal(size=(64, 1, 3)).astype("f").repeat(4, axis=1) * units
    data = write(tmp_path / "d", [{"state": x, "actions": -x} for x in states])
    fit("policy", data, tmp_path / "r", steps=100, **SMALL)
    shown = dict(re.findall(r"(mse/\d) +(\S+)", cli("eval", tmp_path / "r", "--data", data).stdout))
    assert 0 < float(shown["mse/2"]) ** 0.5 < 0.3 * units[2]


def test_a_sequence_that_is_not_seen_may_have_another_length(tmp_path):
    sample = {"top": robot(0)["top"], "actions": np.arange(6) % 2, "force": np.zeros((60, 3), "f")}
    fit("policy", write(tmp_path / "d", [sample]), tmp_path / "r", steps=1, **SMALL)
    settings = load(tmp_path / "r").recipe.settings
    assert (settings.frame_size, settings.action_names) == ((16, 24), ("0", "1"))
