"""What is done with stored models, both when an archive is made and when it is tested."""

import math
from pathlib import Path
from unittest import mock

from shardline.pipeline.remote.urls import Url
from shardline.training import Policy, load, sweep
from tests.compatibility.contents import episode, line, plain, ramp, robot
from tests.support import read_jsonl


def muon_in_float32():
    """Muon works in bfloat16 on the CPUs that have it, whatever the run's precision."""
    return mock.patch("shardline.training.base.optimizers.choose_precision", return_value="float32")


def losses(run, kind="train"):
    lines = read_jsonl(Path(run, "metrics.jsonl"))
    return [each["loss"] for each in lines if each["kind"] == kind]


def predictions(weights, name):
    """Of the run `name`, or None if it is neither a new reader nor a policy with chunks."""
    if name in ("lines", "signs", "view"):
        pictures = [line(0)["image"], line(2)["image"], ramp(1, 24, 8)]
        readings = load(weights, device="cpu").predict(pictures)
        # After so few steps, a confidence is smaller than any tolerance.
        return [[each["text"], math.log(each["confidence"])] for each in readings]
    if name in ("chunks", "class-chunks"):
        seen = robot(0) if name == "chunks" else episode(0)
        del seen["actions"]
        policy = Policy(weights, device="cpu", action_steps=2)
        return plain(
            [policy.act({key: x[step] for key, x in seen.items()})[0] for step in range(5)]
        )
    return None


def run_sweep(out, trials, **options):
    """Every kind of range, and a trial's checkpoint before its end."""
    vary = {"learning_rate": "1e-3..1e-1:log", "hidden_size": "4..8", "optimizer": ["adamw", "sgd"]}
    options |= {"embedding": 4, "seq_length": 5, "dropout": 0, "sample_length": 5, "holdout": 0.3}
    options |= {"steps": 6, "batch_size": 2, "log_every": 1, "warmup_steps": 1}
    options |= {"precision": "float32", "device": "cpu", "threads": 1, "keep_checkpoints": 1}
    return sweep("chars", "corpus-webdataset", out, vary=vary, trials=trials, **options)


def upload(folder, url):
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        (Url(url) / path.relative_to(folder).as_posix()).upload(path)
