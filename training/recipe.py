"""What the trainer asks of a recipe: settings, model, transforms, loss and metrics, and no loop."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import nn

from ..pipeline import Dataset
from ..pipeline.batch import Batch, Transform
from .settings import Settings

RecipeSettings = TypeVar("RecipeSettings", bound=Settings)

# A sum and a count over a batch's real rows, those whose index is not -1. The trainer divides.
Tally = tuple[torch.Tensor | float, int]


class Recipe(ABC, Generic[RecipeSettings]):
    name: ClassVar[str]
    settings_type: type[RecipeSettings]
    presets: ClassVar[Mapping[str, Mapping[str, Any]]]  # Changes to the default settings.
    best_metric: ClassVar[str] = "loss"
    higher_is_better: ClassVar[bool] = False

    def __init__(self, settings: RecipeSettings) -> None:
        self.settings = settings

    @classmethod
    def settings_from(cls, data: Dataset) -> dict[str, Any]:
        """Defaults that follow from the training data."""
        return {}

    def check(self, data: Dataset) -> None:
        """Raise a ShardlineError if this is not the recipe's kind of data."""

    def trainable(self, data: Dataset) -> tuple[Dataset, dict[str, int]]:
        """The samples to train on, and how many were left out for each reason."""
        return data, {}

    @abstractmethod
    def model(self) -> nn.Module: ...

    @abstractmethod
    def transforms(self, training: bool) -> list[Transform]: ...

    @abstractmethod
    def loss(self, model: nn.Module, batch: Batch) -> tuple[torch.Tensor, int]:
        """A sum and a count."""

    @abstractmethod
    def metrics(self, model: nn.Module, batch: Batch) -> dict[str, Tally]: ...

    @abstractmethod
    def predict(self, model: nn.Module, inputs: Sequence[Path]) -> Iterator[dict[str, Any]]:
        """A record for each input. One that cannot be read has the key "error"."""

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        parameters = list(model.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [p for p in parameters if p.ndim > 1]},
            {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        return torch.optim.AdamW(
            groups, betas=(0.9, 0.99), weight_decay=self.settings.weight_decay, fused=True
        )

    def rate(self, step: int) -> float:
        """The learning rate of a step, counted from 0."""
        steps = self.settings.steps
        warmup = min(self.settings.warmup_steps, steps // 5)
        share = (step + 1) / warmup if step < warmup else (steps - step) / (steps - warmup)
        return self.settings.learning_rate * share
