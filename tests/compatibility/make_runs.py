"""The archive's runs, weights and sweep, written into the working folder beside its datasets."""

import shutil
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pyarrow.parquet as pq
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from shardline.training import Callback, Run
from tests.compatibility.contents import loaders
from tests.compatibility.using import losses, muon_in_float32, predictions, run_sweep
from tests.servers import S3_ENVIRONMENT, s3_server
from tests.support import cli, cli_json

_READER = (
    "channels=2 height=16 alphabet_from_data=true warmup_steps=1 holdout=0.5 learning_rate=0.01"
)
_CHUNKS = "chunk=3 width=8 layers=2 mlp=8 channels=2 frame_size=16,24"
_TRANSFORMER = "width=8 layers=1 heads=2 mlp=8"
_CHARS = "hidden_size=6 embedding=4 seq_length=5 dropout=0"
_AVERAGE = "moving_average=0.9 validate_every=1 early_stopping=9"
# Each run's recipe, data, preset and settings.
_RUNS = {
    "ocr": ("ocr", "words-webdataset", "quick", "channels=2 alphabet=enotw07"),
    "policy": ("policy", "episodes-arrow", "quick", _TRANSFORMER),
    "chars": ("chars", "corpus-webdataset", "quick", _CHARS),
    "lines": ("ocr", "lines-arrow", "lines", _READER),
    "view": ("ocr", "views/relabelled", "lines", f"{_READER} optimizer=adamw"),
    "chunks": ("policy", "robot-arrow", "chunks", f"{_CHUNKS} relative_to=state"),
    "class-chunks": ("policy", "episodes-arrow", "chunks", _CHUNKS),
    "averaged": ("policy", "episodes-arrow", "quick", f"{_TRANSFORMER} {_AVERAGE} optimizer=muon"),
}
# Its checkpoint would be most of the archive, so only its compact weights are stored.
_SIGNS = ("ocr", "words-arrow", "signs", f"{_READER} width=32")
_PORTABLE = ("--precision", "float32", "--device", "cpu", "--set", "threads=1")


def store_runs():
    """Gives what later releases must make of them."""
    _own_loop()
    compact = {"lines": _RUNS["lines"], "chunks": _RUNS["chunks"], "signs": _SIGNS}
    with muon_in_float32():
        return {
            "runs": {name: _train(name) for name in _RUNS},
            "best": _best_scores("averaged"),
            "stereo": _stereo_weights("stereo", "hourglass"),
            "guided": _stereo_weights("guided", "quick"),
            "compact": {name: _compact(name, how) for name, how in compact.items()},
            "results": {name: _results(name) for name in ("lines", "chunks")},
            "sweep": _sweep(),
            "bucket": _in_a_bucket(),
        }


def _command(recipe, data, preset, settings):
    settings = ["learning_rate=0.05", "log_every=1", "holdout=0.3", *settings.split()]
    command = ["train", recipe, "--data", data, "--preset", preset, "--batch-size", 2, *_PORTABLE]
    return command + [word for setting in settings for word in ("--set", setting)]


def _train(name):
    """Stores the run at step 3, and notes how a copy of it goes on."""
    recipe, data, *_ = _RUNS[name]
    run, copy = f"runs/{name}", f"sources/{name}-run"
    cli(*_command(*_RUNS[name]), "--run", run, "--steps", 3, "--user", "idea=first")
    scores = cli_json("eval", run, "--data", data)
    cli("runs", "annotate", run, "--tag", 1, "--remark", "Kept")
    Path(f"settings/{name}-run.toml").write_text(cli("runs", "config", run).stdout)
    shutil.copytree(run, copy)
    cli(*_command(*_RUNS[name]), "--run", copy, "--steps", 6)
    return {
        "recipe": recipe,
        "data": data,
        "scores": scores,
        "row": cli_json("runs", "list", run)[0],
        "trace": cli_json("runs", "trace", run, "--step", 2),
        "predictions": predictions(run, name),
        "losses": losses(copy),
        "validations": losses(copy, "validation"),
        "later_scores": cli_json("eval", copy, "--data", data),
    }


def _best_scores(name):
    shutil.copytree(f"runs/{name}", copy := "sources/best")
    return cli_json("eval", copy, "--data", _RUNS[name][1], "--which", "best")


def _stereo_weights(name, preset):
    """The networks have one size, so their weights are replaced by a pattern that compresses."""
    run, data = f"sources/{name}-run", "stereo-arrow"
    options = ["--preset", preset, "--steps", 1, "--set", "crop=", *_PORTABLE]
    cli("train", "stereo", "--data", data, "--run", run, *options)
    with safe_open(path := f"{run}/model.safetensors", "pt") as file:
        metadata = file.metadata()
    tensors = {
        name: (torch.arange(x.numel()).view_as(x) * 7 % 23 - 11) / 8 / x[0].numel() ** 0.5
        for name, x in load_file(path).items()
    }
    save_file(tensors, f"{name}.safetensors", metadata)
    return cli_json("eval", f"{name}.safetensors", "--data", data)


def _compact(name, how):
    run, path, data = f"sources/{name}-compact", f"compact/{name}.safetensors", how[1]
    cli(*_command(*how), "--run", run, "--steps", 3)
    cli("export", run, "--compact", "--out", path)
    scores = cli_json("eval", path, "--data", data)
    return {"data": data, "scores": scores, "predictions": predictions(path, name)}


def _results(name):
    """With a sample left out, whose row is then null."""
    options = ["--data", _RUNS[name][1], "--where", "_source NOT LIKE '1.%'"]
    shutil.copytree(
        f"runs/{name}", run := f"scored/{name}", ignore=shutil.ignore_patterns("step-*")
    )
    path = cli_json("eval", run, *options, "--per-sample")["per_sample"]
    return {"options": options, "rows": pq.read_table(path).to_pylist()}


class _Interrupt(Callback):
    def on_checkpoint(self, run, file):
        if run.path.name == "trial-003":
            raise KeyboardInterrupt


def _sweep():
    """Stores it within its fourth trial, and notes how a copy of it goes on."""
    with suppress(KeyboardInterrupt):
        run_sweep("sweep", 4, callbacks=[_Interrupt()])
    shutil.copytree("sweep", copy := "sources/sweep")
    summary = run_sweep(copy, 4)
    return {
        "summary": {name: summary[name] for name in ("status", "trials", "best", "settings")},
        "best_run": Path(summary["best_run"]).name,
        "losses": losses(f"{copy}/trial-003"),
    }


def _in_a_bucket():
    """Stores what the bucket holds at step 3."""
    import s3fs

    url = "s3://stored/run"
    with s3_server(Path("sources")) as endpoint:
        own = {"AWS_ENDPOINT_URL": endpoint, "AWS_ENDPOINT_URL_S3": endpoint}
        with mock.patch.dict("os.environ", S3_ENVIRONMENT | own | {"SHARDLINE_RUNS": "sources"}):
            (store := s3fs.S3FileSystem()).mkdir("stored")
            cli(*_command(*_RUNS["chars"]), "--run", url, "--steps", 3)
            store.invalidate_cache()
            store.get(url, "bucket", recursive=True)
            return losses(cli_json(*_command(*_RUNS["chars"]), "--run", url, "--steps", 6)["run"])


def _own_loop():
    loader = loaders(Path())["weights"]
    with Run("runs/own", model="mine", loader=loader, user={"depth": 2}) as run:
        for step, _ in enumerate(loader, 1):
            run.log(step, loss=1 / step)
        run.evaluated({"score": 0.75})
