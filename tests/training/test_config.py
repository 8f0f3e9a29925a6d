"""`train --config` and `runs config`."""

import json

import pytest
import torch
from safetensors.torch import load_file

from shardline.pipeline import Dataset
from shardline.training import fit
from tests.support import cli, cli_json, picture, write
from tests.training.loop.test_extensions import Signs, signs

RECIPE = f"{__file__}:Signs"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    signs("d")


def trained(run, *flags):
    cli("train", RECIPE, "--config", "c.toml", "--run", run, *flags)
    return cli_json("runs", "config", run)


def test_flags_override_the_file(tmp_path):
    text = 'data = "d"\nrun = "no"\nbatch-size = 8\nepochs = 2\nwhere = "y = 0"\nval = "d"\n'
    text += (
        "[settings]\nlearning_rate = 0.5\nmilestones = [1, 2]\nholdout = 0\n[user]\na = 1\nb = 2"
    )
    (tmp_path / "c.toml").write_text(text)
    first = trained("a", "--where", "true")
    assert (first["settings"]["steps"], first["settings"]["milestones"]) == (6, [1, 2])
    second = trained("b", "--steps=1", "--set=batch_size=2", "--set=learning_rate=.2", "--user=b=3")
    found = [second["settings"][name] for name in ("steps", "batch_size", "learning_rate")]
    assert (found, second["user"], second["where"]) == ([1, 2, 0.2], {"a": 1, "b": 3}, "y = 0")


def test_a_file_as_powershell_writes_it(tmp_path):
    text = 'data = "d"\r\nsteps = 1\r\n[settings]\r\nlearning_rate = "0.5"\r\n[user]\r\na = "é"\r\n'
    (tmp_path / "c.toml").write_bytes(text.encode("utf-16"))
    found = trained("a")
    assert (found["settings"]["learning_rate"], found["user"]) == (0.5, {"a": "é"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data = ", "c.toml is not TOML"),
        ("[settings]\nlearning_rate = 0,5\n", "'learning_rate = 0,5'. Decimals follow a point"),
        pytest.param("#" * 1_000_001, "c.toml is too large", id="large"),
        pytest.param("a" + ' . "b"' * 100_000 + " = 1", "200 levels", id="dotted"),
        pytest.param("[user]\na = " + "[" * 201 + "]" * 201, "200 levels", id="nested"),
        pytest.param(f"[settings]\nsteeps = {[0.5] * 999}", "Did you mean steps?", id="long list"),
        ("dta = 'd'", "Did you mean data?"),
        ("learning_rate = 1", "Settings go under [settings]"),
        ("val = ['d', 'e']", "val takes plain values"),
        ("settings = 3", "are tables"),
        ("recipe = 'ocr'", "is for the recipe ocr"),
        ("steps = 1.5", "not a valid integer"),
        ("[settings]\nsteeps = 1", "Did you mean steps?"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    flags = ["--config", "c.toml", "--data", "d", "--run", "run"]
    assert message in cli("train", RECIPE, *flags, status=2).stderr
    assert not (tmp_path / "run").exists()


def test_a_runs_file_repeats_it_bit_for_bit(tmp_path):
    for name, text in [("a", 'é"\\'), ("b", "x y")]:
        write(name, [{"image": picture(n, 32, 100), "text": text} for n in range(4)])
    small = ["--set=channels=2", "--set=alphabet_from_data=true", "--batch-size=2", "--steps=2"]
    cli("train", "ocr", "--data=a", "--run=origin", "--val=a", *small)
    mix = ["--data=a", "--data=b", "--weight=3", "--weight=1", "--val=b", "--seed=4", "--user=k=v"]
    cli("train", "ocr", *mix, "--init=origin", "--which=best", "--run=first", *small)
    printed = cli("runs", "config", "first")
    assert not printed.stderr
    (tmp_path / "c.toml").write_bytes(printed.stdout_bytes)
    cli("train", "ocr", "--config", "c.toml", "--run", "second")
    weights = [load_file(f"{run}/model.safetensors") for run in ("first", "second")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert cli("runs", "config", "second").stdout == printed.stdout
    record = json.loads((tmp_path / "first/run.json").read_text())
    del record["data"]["given"]  # As release 0.1 wrote it.
    (tmp_path / "first/run.json").write_text(json.dumps(record))
    assert cli("runs", "config", "first").stdout == printed.stdout


def test_a_view_from_python_is_warned_of():
    fit(Signs, Dataset("d").take(range(8)), "run", steps=1, holdout=0)
    assert "a view made in Python" in cli("runs", "config", "run").stderr
