"""Early stopping, the moving average, callbacks, parts of the loss and whole-set metrics."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn

from shardline.pipeline import Dataset, ShardlineError
from shardline.training import Callback, Recipe, Settings, fit, load
from shardline.training.abilities import Reports, ScoresWholeSet
from shardline.training.runs.folder import RunFolder
from tests.support import picture, read_jsonl, write
from tests.training.support import on_ranks


class Signs(Recipe, Reports):
    class Settings(Settings):
        steps, batch_size, learning_rate, log_every = 12, 4, 0.1, 4

    def model(self):
        return nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Linear(3, 2))

    def loss(self, model, batch):
        error = nn.functional.cross_entropy(model(batch["x"]), batch["y"], reduction="none")
        size = batch["x"].square().sum(1)
        return {"loss": error + size, "error": error, "size": size}

    def images(self, model, batch):
        return {"first/row": picture(0)}


def signs(path):
    points = np.random.default_rng(0).normal(size=(24, 2)).astype("f")
    return Dataset(write(path, [{"x": x, "y": int(x[0] > 0.3)} for x in points]))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return signs(tmp_path_factory.mktemp("signs") / "d")


def train(recipe, data, run, **options):
    return fit(
        recipe, data, run, **{"val": data, "precision": "float32", "device": "cpu"} | options
    )


def lines(run, kind):
    return [line for line in read_jsonl(run / "metrics.jsonl") if line["kind"] == kind]


def rewound(run, copy, step):
    """As if it had been killed after that step's checkpoint."""
    shutil.copytree(run, copy)
    for later in (each for each in RunFolder(copy).checkpoint_steps() if each > step):
        RunFolder(copy).checkpoint_path(later).unlink()
    return copy


class Snapshots(Callback):
    def __init__(self):
        self.states = []

    def on_step(self, run):
        self.states.append({name: x.clone() for name, x in run.model.state_dict().items()})


def test_the_average_is_validated_saved_and_resumed_and_leaves_training_alone(data, tmp_path):
    options = {"validate_every": 5, "milestones": (7,), "moving_average": 0.4}
    plain, averaged = Snapshots(), Snapshots()
    train(Signs, data, tmp_path / "plain", callbacks=[plain])
    result = train(Signs, data, tmp_path / "run", callbacks=[averaged], **options)
    torch.testing.assert_close(averaged.states, plain.states, rtol=0, atol=0)
    weights = load_file(result["weights"])
    for name in ("0.weight", "1.running_var", "2.bias"):
        expected = 0
        for step, state in enumerate(plain.states):
            decay = min(0.4, step / (step + 9))
            expected = decay * expected + (1 - decay) * state[name]
        torch.testing.assert_close(weights[name], expected)
        assert not torch.equal(weights[name], plain.states[-1][name])
    for step, scores in zip((10, 12), lines(tmp_path / "run", "validation")[1:], strict=True):
        model = load(RunFolder(tmp_path / "run").checkpoint_path(step), recipe=Signs)
        assert model.evaluate(data)["loss"] == pytest.approx(scores["loss"])
    resumed = train(Signs, data, rewound(tmp_path / "run", tmp_path / "resumed", 7))
    torch.testing.assert_close(load_file(resumed["weights"]), weights, rtol=0, atol=0)
    parts = [[x["loss/error"] for x in lines(tmp_path / n, "train")] for n in ("run", "resumed")]
    assert parts[0] == parts[1]
    with pytest.raises(ShardlineError, match="a decay below 1"):
        train(Signs, data, tmp_path / "bad", moving_average=1)


class Scripted(Signs):
    """A batch norm counts the steps, so each step has its score."""

    best_metric, higher_is_better = "score", True

    def metrics(self, model, batch):
        scores = [0, 1, 0, 3, 2, 3, 1, 2, 4, 0, 0, 0, 0]
        return {"score": (scores[model[1].num_batches_tracked], 1)}


def test_early_stopping_counts_a_tie_and_resumes_exactly(data, tmp_path):
    run, options = tmp_path / "run", {"validate_every": 1, "milestones": (4,), "early_stopping": 3}
    result = train(Scripted, data, run, **options)
    assert (result["status"], result["step"], result["best"]["step"]) == ("finished", 6, 5)
    resumed = train(Scripted, data, rewound(run, tmp_path / "resumed", 4))
    assert resumed["step"] == train(Scripted, data, run)["step"] == 6
    weights = [load_file(each["weights"]) for each in (result, resumed)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert train(Scripted, data, run, early_stopping=5)["best"]["score"] == 4
    with pytest.raises(ShardlineError, match="early_stopping needs data to validate on"):
        train(Signs, data, tmp_path / "none", val=None, holdout=0, early_stopping=1)


def test_an_older_recipe_keeps_its_own_settings_of_the_new_names(data, tmp_path):
    class Older(Scripted):
        class Settings(Scripted.Settings):
            early_stopping = 1
            moving_average: float = 20

    assert train(Older, data, tmp_path, validate_every=1)["step"] == 12


class Diary(Callback):
    def __init__(self, stop_at=None):
        self.events, self.stop_at = [], stop_at

    def __getattribute__(self, name):
        return (
            partial(self.note, name) if name.startswith("on_") else super().__getattribute__(name)
        )

    def note(self, name, run, *details):
        self.events.append((name[3:], run.step, *details))
        if (name[3:], run.step) == self.stop_at:
            run.stop()


def test_callbacks_hear_each_event_and_may_end_the_run(data, tmp_path):
    diary = Diary(stop_at=("validation", 2))
    result = train(Signs, data, tmp_path, callbacks=[diary], validate_every=2, log_every=2)
    names = "start step step log validation images checkpoint end"
    assert [event[0] for event in diary.events] == names.split()
    assert (result["status"], result["step"]) == ("finished", 2)
    log, scores, pictures, checkpoint, outcome = (event[2] for event in diary.events[3:])
    assert log["loss"] == lines(tmp_path, "train")[0]["loss"]
    assert scores == result["validation"] == outcome["best"]
    assert np.array_equal(Image.open(pictures["first/row"]), picture(0))
    assert checkpoint == RunFolder(tmp_path).checkpoint_path(2)
    diary = Diary(stop_at=("step", 5))
    assert train(Signs, data, tmp_path, callbacks=[diary])["step"] == 6
    assert diary.events[0] == ("start", 2)


def test_a_callback_that_raises_fails_the_run(data, tmp_path):
    class Broken(Callback):
        def on_log(self, run, line):
            raise KeyError("accuracy")

    with pytest.raises(KeyError):
        train(Signs, data, tmp_path / "run", callbacks=[Broken(), diary := Diary()])
    assert diary.events[-1][2]["status"] == "failed"
    with pytest.raises(ShardlineError, match="a list of Callback objects"):
        train(Signs, data, tmp_path / "other", callbacks=[Broken])


def test_parts_of_the_loss_are_logged_and_not_minimised(data, tmp_path):
    result = train(Signs, data, tmp_path, accumulate=2, log_every=3)
    size = np.mean([np.square(sample["x"]).sum() for sample in data])
    for line in [*lines(tmp_path, "train"), result["validation"]]:  # Each covers an epoch.
        assert line["loss/size"] == pytest.approx(size)
        assert line["loss"] == pytest.approx(line["loss/error"] + size)


class Scored(Signs, ScoresWholeSet):
    best_metric, higher_is_better = "f1", True

    def whole_set_metrics(self):
        from sklearn.metrics import f1_score
        from torchmetrics import AUROC, MetricCollection, Recall

        return {
            "f1": lambda scores, labels: f1_score(labels, scores > 0.5, zero_division=0),
            "auc": AUROC("binary"),
            "all": MetricCollection({"recall": Recall("binary")}),
        }

    def metric_inputs(self, model, batch):
        return model(batch["x"]).softmax(1)[:, 1], batch["y"]


def on_a_rank(folder):
    data = Dataset(folder / "d")
    callbacks = [Diary(stop_at=("log", 3))]
    train(
        Scored,
        data,
        folder / "run",
        val=data.take(range(17)),
        log_every=3,
        validate_every=3,
        callbacks=callbacks,
        moving_average=0.5,
        threads=1,
    )


@pytest.mark.parametrize("ranks", [1, 2])
def test_whole_set_metrics_are_those_of_all_rows_at_once(tmp_path, ranks):
    from sklearn.metrics import f1_score, roc_auc_score  # Here, as forks import this module.

    pytest.importorskip("torchmetrics")
    data = signs(tmp_path / "d")  # Of 17 rows to validate, the last batch is all padding on a rank.
    on_ranks(2, tmp_path, on_a_rank, tmp_path) if ranks == 2 else on_a_rank(tmp_path)
    record = json.loads((tmp_path / "run/run.json").read_text())
    assert (record["status"], record["step"]) == ("finished", 3)
    x, y = (np.array([data[n][name] for n in range(17)]) for name in "xy")
    model = load(tmp_path / "run", recipe=Scored, device="cpu")
    scores = model.network(torch.from_numpy(x)).softmax(1)[:, 1].numpy(force=True)
    expected = {"f1": f1_score(y, scores > 0.5), "auc": roc_auc_score(y, scores)}
    expected["all/recall"] = (scores > 0.5)[y == 1].mean()
    assert 0 < expected["f1"] < 1
    for found in (record["validation"], model.evaluate(data.take(range(17)))):
        assert {name: found[name] for name in expected} == pytest.approx(expected)
    (line,) = lines(tmp_path / "run", "train")
    assert line["loss"] == pytest.approx(line["loss/error"] + line["loss/size"])
