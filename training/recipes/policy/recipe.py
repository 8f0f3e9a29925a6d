"""The recipe `policy`, which leaves to its form whatever the two forms do differently."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from ....pipeline import Dataset
from ....pipeline.base.batch import Batch, Transform
from ....pipeline.dataset import view_of
from ....pipeline.errors import ShardlineError
from ...abilities import (
    Calibrates,
    ClassAxis,
    Exports,
    NamesClasses,
    OnnxGraph,
    Predicts,
    PredictsFields,
    PreparesData,
    Presets,
    Reports,
)
from ...base.holdout import Split
from ...base.optimizers import Muon
from ...base.reduction import Score
from ...base.speedups import asks_for
from ...recipe import Recipe
from ...settings import parse_setting
from .actions import action_name, action_scores, action_settings, check_actions
from .chunks import Chunks
from .form import Form, PlayOptions
from .replay import replay
from .settings import PRESETS, PolicySettings
from .steps import Steps

_SHOWN_STEPS = 8


class PolicyRecipe(
    Recipe,
    Presets,
    PreparesData,
    Calibrates,
    NamesClasses,
    Reports,
    Predicts,
    PredictsFields,
    Exports,
):
    Settings = PolicySettings
    settings: PolicySettings
    capturable = True
    presets = PRESETS

    def __init__(self, settings: PolicySettings) -> None:
        super().__init__(settings)
        self.form: Form = (Chunks if settings.chunk else Steps)(settings)
        self.fields = ("actions", *self.form.observed)
        self.higher_is_better = bool(settings.action_names)
        self.best_metric = "accuracy" if settings.action_names else "mse"

    @classmethod
    def defaults(
        cls, data: Dataset, given: Mapping[str, Any], init: Mapping[str, Any], preset: str
    ) -> dict[str, Any]:
        if view_of(data).cuts:
            raise ShardlineError("policy cuts its own windows. Set window and stride instead.")
        chunk = given.get("chunk", PRESETS.get(preset, {}).get("chunk", 0))
        form = Chunks if parse_setting(PolicySettings, "chunk", chunk) else Steps
        return action_settings(data) | form.defaults(data, given, init)

    def check_data(self, data: Dataset) -> None:
        check_actions(self.settings, data)
        self.form.check_data(data)

    def holdout(self, data: Dataset, default: Callable[[Dataset], Split]) -> Split:
        """Whole episodes, since neighbouring windows are nearly the same; and at least one."""
        train, val = default(data)
        if val is None and self.settings.holdout and len(data) > 1:
            return data.take(range(len(data) - 1)), data.take([-1])
        return train, val

    def view(self, data: Dataset, training: bool) -> Dataset:
        return self.form.view(data, training)

    def transforms(self, training: bool) -> list[Transform]:
        return self.form.transforms(training)

    def model(self) -> nn.Module:
        return self.form.model()

    def calibrate(self, model: nn.Module, data: Dataset) -> None:
        if self.settings.standardise:
            self.form.calibrate(model, data)

    def class_axes(self, classes: Mapping[str, Sequence[str]]) -> dict[str, ClassAxis]:
        return self.form.class_axes()

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        rate, decay = self.settings.learning_rate, self.settings.weight_decay
        if self.settings.optimizer == "muon":
            return Muon(model, rate, decay, asks_for(self.settings, "fused"))
        if self.settings.optimizer == "adam":
            return torch.optim.Adam(model.parameters(), rate, (0.9, 0.98), 1e-9, decay, fused=True)
        return super().optimizer(model)

    def schedule(self, step: int) -> float:
        return 1.0 if self.settings.optimizer == "adam" else super().schedule(step)

    def loss(self, model: nn.Module, batch: Batch) -> Score:
        return self.form.loss(model, batch)

    def metrics(self, model: nn.Module, batch: Batch) -> dict[str, Score]:
        loss, outputs, targets, repeats = self.form.judge(model, batch)
        return {"loss": loss} | action_scores(self.settings, outputs, targets, repeats)

    def example_text(self, model: nn.Module, batch: Batch) -> str:
        settings, (_, outputs, targets, _) = self.settings, self.form.judge(model, batch)
        outputs = outputs.argmax(dim=1) if settings.action_names else outputs
        shown = range(0, len(targets), max(1, len(targets) // _SHOWN_STEPS))[:_SHOWN_STEPS]
        rows = [("predicted", "target")]
        name = partial(action_name, settings)
        rows += [(name(outputs[i]), name(targets[i])) for i in shown]
        width = max(len(predicted) for predicted, _ in rows)
        return "\n".join(f"  {predicted:<{width}}  {target}" for predicted, target in rows)

    def predict(
        self, model: nn.Module, inputs: Sequence[Any], temperature: float = 0, seed: int = 0
    ) -> Iterator[dict[str, Any]]:
        return replay(self.form, self.form.player(model, PlayOptions(temperature, seed)), inputs)

    def predict_fields(self, model: nn.Module, batch: Batch) -> dict[str, Any]:
        outputs = self.form.outputs(model, batch)
        return {"actions": outputs.argmax(dim=2) if self.settings.action_names else outputs}

    def export(self, model: nn.Module) -> OnnxGraph:
        return self.form.export(model)
