"""A user's recipe gains each ability as one class, and only by declaring it."""

import json

import numpy as np
import pytest
import torch
from torch import nn

from shardline.pipeline import Dataset, ShardlineError
from shardline.training import Recipe, Settings, abilities, fit, setting
from shardline.training.abilities import Exports, OnnxGraph, Predicts, Presets, Pretrains
from shardline.training.model import load
from shardline.training.registry import RECIPES, built_in_recipe
from tests.support import cli, cli_json, onnx_session, read_jsonl, write


class Line(Recipe):
    class Settings(Settings):
        steps = 2
        learning_rate = 0.3
        weight_decay = 0
        unit: str = setting("m", "Of the result.")

    def model(self):
        return nn.Linear(1, 1)

    def loss(self, model, batch):
        return (model(batch["x"][:, None])[:, 0] - batch["y"]) ** 2


class Toy(Line, Presets, Predicts, Exports):
    presets = {"long": {"epochs": 150, "unit": "km"}}  # noqa: RUF012

    def predict(self, model, inputs, seed=0):
        for text in inputs:
            y = model(torch.tensor([float(text)])).item()
            yield {"y": round(y), "unit": self.settings.unit, "seed": seed}

    def export(self, model):
        return OnnxGraph(module=model, inputs={"x": torch.ones(2, 1)}, outputs=("y",))


@pytest.fixture
def data(tmp_path):
    return write(
        tmp_path / "d", [{"x": x, "y": 3 * x + 2} for x in np.linspace(-1, 1, 9, dtype="f")]
    )


def test_a_toy_recipe_has_a_preset_predicts_and_exports(data, tmp_path):
    run, toy = tmp_path / "run", f"{__file__}:Toy"
    assert fit(Toy, data, run, preset="long", precision="float32")["step"] == 150
    assert "Of the result." in cli("train", toy, "--help").stdout
    expected = [{"y": y, "unit": "km", "seed": 4} for y in (5, 8)]
    assert list(load(run, recipe=Toy).iter_predict([1, 2], seed=4)) == expected
    predict = ["predict", run, 1, 2, "--recipe", toy]
    assert cli_json(*predict, "--seed", 4, "--out", tmp_path) == expected
    assert read_jsonl(tmp_path / "predictions.jsonl") == expected
    assert "predictions.jsonl exists" in cli(*predict, "--out", tmp_path, status=1).stderr
    assert "--length does not apply" in cli(*predict, "--length", 4, status=2).stderr
    cli("export", run, "--recipe", toy, "--out", tmp_path / "m.onnx")
    (found,) = onnx_session(tmp_path / "m.onnx")[0].run(None, {"x": np.array([[1], [2]], "f")})
    assert found.round().tolist() == [[5], [8]]


def test_a_recipe_that_declares_nothing_keeps_its_own_use_of_every_name(data, tmp_path):
    kinds = [
        getattr(abilities, name)
        for name in abilities.__all__
        if name not in ("OnnxGraph", "ClassAxis")
    ]
    names = {name for kind in kinds for name in vars(kind) if not name.startswith("_")}
    assert {"predict", "presets", "carried", "view"} < names

    class Own(Line.Settings):
        pretrain_steps: int = 5

    older = type("Older", (Line,), dict.fromkeys(names, "mine") | {"Settings": Own})
    assert fit(older, data, tmp_path / "run")["step"] == 2
    assert json.loads((tmp_path / "run/run.json").read_text())["settings"]["pretrain_steps"] == 5
    model = load(tmp_path / "run", recipe=older)
    assert model.evaluate(Dataset(data))["samples"] == 9
    with pytest.raises(ShardlineError, match="does not extend Predicts"):
        next(model.iter_predict([1]))
    with pytest.raises(ShardlineError, match="does not extend Exports"):
        model.export(tmp_path / "m.onnx")
    with pytest.raises(ShardlineError, match="--worst does not apply"):
        model.evaluate(Dataset(data), worst=1)


def test_pretraining_needs_its_setting():
    with pytest.raises(ShardlineError, match="needs a setting pretrain_steps"):
        type("Early", (Pretrains, Line), {})


@pytest.mark.parametrize("name", RECIPES)
def test_a_built_in_recipe_overrides_only_what_is_public(name):
    recipe = built_in_recipe(name)
    assert {base.__name__ for base in recipe.__bases__} <= {"Recipe", *abilities.__all__}
    inherited = {member for base in recipe.__bases__ for member in vars(base)} - {"_abc_impl"}
    assert not [each for each in inherited if each[0] == "_" and not each.endswith("__")]
