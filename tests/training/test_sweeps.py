"""`shardline sweep`."""

import errno
import json
import math
import os
import signal
from collections import Counter

import pytest
import torch
from torch import nn

from shardline.pipeline import ShardlineError
from shardline.training import Callback, Recipe, Settings, list_runs, sweep
from shardline.training.settings import SettingError
from tests.support import cli, cli_json, wait_until
from tests.training.loop.test_extensions import signs
from tests.training.support import started

pytest.importorskip("optuna")


class Line(Recipe):
    class Settings(Settings):
        steps, batch_size, threads = 20, 24, 1
        kind, width = "plain", 1

    def model(self):
        if self.settings.kind == "broken":
            raise RuntimeError("no such layer")
        if self.settings.kind == "deadly":
            os.kill(os.getpid(), signal.SIGKILL)
        return nn.Linear(2, 1)

    def optimizer(self, model):
        return torch.optim.SGD(model.parameters(), self.settings.learning_rate)

    def loss(self, model, batch):
        return (model(batch["x"])[:, 0] - batch["y"]) ** 2


@pytest.fixture
def data(tmp_path):
    return signs(tmp_path / "d")


@pytest.fixture
def command(data, tmp_path):
    places = ["--data", tmp_path / "d", "--val", tmp_path / "d", "--out", tmp_path / "s"]
    return ["sweep", f"{__file__}:Line", *places, "--precision", "float32", "--device", "cpu"]


def test_killed_twice_it_ends_with_20_trials_and_pruning_saves_steps(command, tmp_path):
    command += ["--trials=20", "--vary=learning_rate=1e-3..1:log", "--vary=width=1..9"]
    root = tmp_path / "s"
    for mark in ("trial-003/checkpoints/step-*", "trial-011/run.json"):
        with started(tmp_path / "output", *command) as process:
            wait_until(lambda: any(root.glob(mark)), process)  # noqa: B023
    with started(tmp_path / "output", *command) as other:  # Two share the rest.
        cli(*command)
        other.join(60)
    summary, rows = cli_json(*command), list_runs(root)
    assert sorted(row["run"] for row in rows) == [f"trial-{n:03d}" for n in range(20)]
    assert Counter(row["status"] for row in rows) == +Counter(summary["trials"])
    assert summary["trials"]["finished"] + summary["trials"]["pruned"] == 20
    assert len({row["learning_rate"] for row in rows}) == 20
    steps = sum(row["step"] for row in rows)
    assert steps <= 0.6 * 20 * 20, steps
    best = min((row for row in rows if row["status"] == "finished"), key=lambda x: x["best/loss"])
    assert summary["best_run"] == str(root / best["run"])
    settings = {"learning_rate": best["learning_rate"], "width": best["setting/width"]}
    assert (summary["settings"], summary["best"]) == (settings, {"loss": best["best/loss"]})
    ranking = cli(
        "runs", "importance", root, "--target=best/loss", "--unfinished", "--method=model"
    )
    assert "learning_rate" in ranking.stdout
    assert "steps was 20 and is now 9" in cli(*command, "--steps=9", status=1).stderr


def test_a_pruned_trial_takes_no_more_steps_after_a_crash(data, tmp_path):
    class Crash(Callback):
        def on_checkpoint(self, run, file):
            if run._ending == "pruned":
                raise KeyboardInterrupt

    def steps(root):
        return {row["run"]: (row["status"], row["step"]) for row in list_runs(tmp_path / root)}

    options = {"val": data, "vary": {"learning_rate": "1e-3..1:log"}, "trials": 4}
    sweep(Line, data, tmp_path / "clean", **options)
    with pytest.raises(KeyboardInterrupt):
        sweep(Line, data, tmp_path / "crashed", callbacks=[Crash()], **options)
    sweep(Line, data, tmp_path / "crashed", **options)
    assert steps("crashed") == steps("clean")


def test_a_failed_trial_is_recorded_and_the_sweep_goes_on(data, tmp_path):
    options = {"val": data, "vary": {"kind": ["plain", "broken"]}, "prune": False, "steps": 2}
    summary = sweep(Line, data, tmp_path / "s", trials=6, **options)
    assert summary["trials"]["failed"] == len(summary["errors"]) == 6 - len(list_runs(tmp_path))
    assert set(summary["errors"].values()) == {"RuntimeError: no such layer"}
    assert summary["settings"] == {"kind": "plain"}
    assert sum(sweep(Line, data, tmp_path / "s", trials=7, **options)["trials"].values()) == 7


def test_a_full_disk_stops_the_sweep_and_costs_no_trial(data, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    options = {"val": data, "vary": {"width": [1, 2]}, "prune": False, "steps": 2, "trials": 2}
    with monkeypatch.context() as patch:
        patch.setattr(Line, "loss", full)
        for _ in range(4):  # More than a trial may die.
            with pytest.raises(OSError, match="No space"):
                sweep(Line, data, tmp_path / "s", **options)
    with (tmp_path / "s/journal.log").open("ab") as journal:
        journal.write(b'{"op_code":')
    assert sweep(Line, data, tmp_path / "s", **options)["trials"]["finished"] == 2


def test_a_sweep_goes_on_once_its_recipe_has_gained_a_setting(data, tmp_path, monkeypatch):
    class Wider(Line.Settings):
        depths = (1, 2)

    options = {"val": data, "vary": {"width": [1, 2]}, "prune": False, "steps": 2}
    sweep(Line, data, tmp_path / "s", trials=1, **options)
    monkeypatch.setattr(Line, "Settings", Wider)
    with pytest.raises(ShardlineError, match=r"depths was \[1, 2\] and is now \[3\]"):
        sweep(Line, data, tmp_path / "s", trials=2, depths=(3,), **options)
    assert sweep(Line, data, tmp_path / "s", trials=2, **options)["trials"]["finished"] == 2


def test_a_trial_that_kills_its_process_is_given_up(command, tmp_path):
    command += ["--trials=1", "--vary=width=1,2", "--set=kind=deadly"]
    for _ in range(3):
        with started(tmp_path / "output", *command) as process:
            process.join(60)
            assert process.exitcode == -signal.SIGKILL
    with started(tmp_path / "output", *command) as process:
        process.join(60)
        assert process.exitcode == 1
    assert "died 3 times" in (tmp_path / "output.1").read_text()


def test_a_signal_leaves_the_trial_to_be_continued(command, tmp_path):
    command += ["--trials=2", "--vary=width=1,2", "--steps=1000000", "--json"]
    with started(tmp_path / "output", *command) as process:
        wait_until((tmp_path / "s/trial-000/run.json").exists, process)
        process.terminate()
        process.join(60)
    assert process.exitcode == 128 + signal.SIGTERM
    assert json.loads((tmp_path / "output.1").read_text())["trials"]["running"] == 1


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ("learning_rat=1..2", "Did you mean learning_rate?"),
        ("learning_rate", "KEY=VALUES"),
        ("learning_rate=0.1", "several choices"),
        ("learning_rate=2..1", "rises from one number"),
        ("learning_rate=0..1:log", "if it is above 0"),
        ("learning_rate=1..2:ln", "may end in :log"),
        ("width=1..2.5", "not a valid value for width"),
        ("kind=a..b", "rises from one number"),
        ("holdout=0.1..1.5", "No trial could run with holdout=1.5"),
        ("seed=1,2", "both set and varied"),
    ],
)
def test_a_bad_vary_is_refused_before_the_first_trial(command, tmp_path, vary, message):
    assert message in cli(*command, "--trials=2", "--seed=1", "--vary", vary, status=2).stderr
    assert not (tmp_path / "s").exists()


def test_a_sweep_needs_validation_and_finite_ranges(data, tmp_path):
    with pytest.raises(SettingError, match="compares validations"):
        sweep(Line, data, tmp_path / "s", vary={"width": [1, 2]}, trials=1, holdout=0)
    with pytest.raises(SettingError, match="learning_rate"):
        sweep(Line, data, tmp_path / "s", vary={"learning_rate": [1, math.inf]}, trials=1)
