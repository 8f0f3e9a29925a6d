"""The runs, weights and sweeps that a release has stored mean the same in later ones, and go on."""

from pathlib import Path

import pytest

from shardline.pipeline import Dataset
from shardline.training import list_runs
from shardline.training.runs.folder import RunFolder
from shardline.training.runs.results import read_results, results_path
from tests.compatibility.archives import assert_same, needs
from tests.compatibility.contents import loaders
from tests.compatibility.using import losses, muon_in_float32, predictions, run_sweep, upload
from tests.support import cli, cli_json

RECIPES = ["ocr", "policy", "chars"]
RUNS_0_2 = ["lines", "view", "chunks", "class-chunks", "averaged"]


@pytest.fixture(autouse=True)
def _as_on_every_cpu():
    with muon_in_float32():
        yield


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_run_is_listed_traced_scored_and_resumed(expected, recipe):
    check_run(f"runs/{recipe}", recipe, expected["runs"][recipe])


@pytest.mark.parametrize("name", RUNS_0_2)
def test_a_run_of_a_later_kind_also_predicts_and_ends_with_the_same_weights(expected_0_2, name):
    run, stored = f"runs/{name}", expected_0_2["runs"][name]
    assert_same(predictions(run, name), stored["predictions"])
    check_run(run, stored["recipe"], stored)
    # A moving average that was lost would change these by only 4e-4.
    assert losses(run, "validation") == pytest.approx(stored["validations"], rel=1e-4)
    assert_scores(cli_json("eval", run, "--data", stored["data"]), stored["later_scores"])


def check_run(run, recipe, stored):
    (row,) = list_runs(run)
    assert {column: row.get(column) for column in stored["row"]} == stored["row"]
    assert (row["step"], row["user/idea"], row["remark"]) == (3, "first", "Kept")
    assert cli_json("runs", "show", run)["record"]["recipe"] == recipe
    assert cli_json("runs", "trace", run, "--step", 2) == stored["trace"]
    for model in (run, f"{run}/checkpoints/step-000000003.safetensors"):
        assert_scores(cli_json("eval", model, "--data", stored["data"]), stored["scores"])
    cli("train", recipe, "--data", stored["data"], "--run", run, "--steps", 6, "--device", "cpu")
    assert losses(run) == pytest.approx(stored["losses"], rel=1e-3)


def assert_scores(found, stored):
    assert {name: found[name] for name in stored} == pytest.approx(stored, rel=1e-3)


def test_stereo_weights_score_the_same(expected):
    scores = cli_json("eval", "stereo.safetensors", "--data", "stereo-arrow")
    assert_scores(scores, expected["stereo"])


def test_the_record_of_a_users_own_loop(expected):
    (row,) = list_runs("runs/own")
    assert (row["network"], row["step"], row["loss"]) == ("mine", 3, 1 / 3)
    assert (row["user/depth"], row["metric/score"]) == (2, 0.75)
    traced = [sample["index"] for sample in cli_json("runs", "trace", "runs/own", "--step", 1)]
    assert traced == next(iter(loaders(Path())["weights"]))["index"].tolist()


def test_the_best_weights_are_found(expected_0_2):
    stored = expected_0_2["runs"]["averaged"]
    assert expected_0_2["best"] != stored["scores"]
    scores = cli_json("eval", "runs/averaged", "--data", stored["data"], "--which", "best")
    assert_scores(scores, expected_0_2["best"])


def test_guided_stereo_weights_score_the_same(expected_0_2):
    scores = cli_json("eval", "guided.safetensors", "--data", "stereo-arrow")
    assert_scores(scores, expected_0_2["guided"])


@pytest.mark.parametrize("name", ["lines", "chunks", "signs"])
def test_compact_weights_score_and_predict_the_same(expected_0_2, name):
    path, stored = f"compact/{name}.safetensors", expected_0_2["compact"][name]
    assert_scores(cli_json("eval", path, "--data", stored["data"]), stored["scores"])
    assert_same(predictions(path, name), stored["predictions"])


@pytest.mark.parametrize("name", ["lines", "chunks"])
def test_each_samples_results_are_found_and_are_what_eval_gives(expected_0_2, name):
    run, stored = Path("scored", name), expected_0_2["results"][name]
    data = Dataset(expected_0_2["runs"][name]["data"])
    table, scorer = read_results(results_path(RunFolder(run), data.fingerprint))
    assert table.to_pylist() == stored["rows"]
    assert (scorer["weights"], scorer["step"]) == ("model.safetensors", 3)
    assert len(data.with_column("loss", table["loss"]).where("loss IS NULL")) == 1
    cli("eval", run, *stored["options"], "--out", "again.parquet")
    assert_same(read_results(Path("again.parquet")).table.to_pylist(), stored["rows"])


@pytest.mark.parametrize("name", ["lines", "chunks"])
def test_a_config_file_gives_the_runs_settings(expected_0_2, name):
    stored, config = expected_0_2["runs"][name], f"settings/{name}-run.toml"
    options = ["--config", config, "--data", stored["data"], "--device", "cpu"]
    cli("train", stored["recipe"], *options, "--run", "again")
    (row,) = list_runs("again")
    kept = {key: x for key, x in stored["row"].items() if key.startswith(("setting/", "user/"))}
    assert kept
    assert {key: row.get(key) for key in kept} == kept


@needs("optuna", "sweep")
def test_a_sweep_ends_its_open_trial_and_takes_another(expected_0_2):
    stored, done = expected_0_2["sweep"], losses("sweep/trial-003")
    assert 0 < len(done) < len(stored["losses"])
    summary = run_sweep("sweep", 4)
    assert_same(summary, stored["summary"])
    assert Path(summary["best_run"]).name == stored["best_run"]
    assert Path(summary["best_weights"]).is_file()
    assert losses("sweep/trial-003")[: len(done)] == done
    assert_same(losses("sweep/trial-003"), stored["losses"])
    counts = run_sweep("sweep", 5)["trials"]
    assert counts["finished"] + counts["pruned"] == len(list_runs("sweep")) == 5


@needs("s3fs", "s3")
@needs("moto", "dev")
def test_a_run_in_a_bucket_resumes_on_an_empty_disk(expected_0_2, bucket, monkeypatch):
    upload("bucket", bucket)
    monkeypatch.setenv("SHARDLINE_RUNS", "empty")
    options = ["--data", "corpus-webdataset", "--steps", 6, "--device", "cpu"]
    run = cli_json("train", "chars", *options, "--run", bucket)["run"]
    assert_same(losses(run), expected_0_2["bucket"])
