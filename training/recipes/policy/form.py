"""What the recipe asks of each form of policy, and what that form's player does."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import nn

from ....pipeline import Dataset
from ....pipeline.base.batch import Batch, Transform
from ....pipeline.errors import ShardlineError
from ...abilities import ClassAxis, OnnxGraph
from ...base.reduction import Score
from .observations import Observed
from .settings import PolicySettings


class Action(NamedTuple):
    action: Any  # An int, or for continuous actions an array.
    name: str


@dataclass(frozen=True)
class PlayOptions:
    """As `Policy` takes them."""

    temperature: float = 0
    seed: int = 0
    context: int | None = None
    backbone: str = ""
    action_steps: int | None = None

    def __post_init__(self) -> None:
        if not self.temperature >= 0:
            raise ShardlineError("temperature is from 0 up.")


class Player(ABC):
    @abstractmethod
    def reset(self) -> None: ...

    @abstractmethod
    def act(self, observed: Mapping[str, Observed], previous: ArrayLike | None) -> Action:
        """`observed` has each of its form's fields."""


class Judged(NamedTuple):
    """A row for each step of a batch that validation counts."""

    loss: Score
    outputs: torch.Tensor  # Logits or actions.
    targets: torch.Tensor
    repeats: tuple[torch.Tensor, torch.Tensor]  # The action before, and the target that it meets.


class Form(ABC):
    """The methods are those of a recipe and its abilities."""

    def __init__(self, settings: PolicySettings, observed: list[str]) -> None:
        self.settings, self.observed = settings, observed  # The fields that it sees.

    @staticmethod
    @abstractmethod
    def defaults(
        data: Dataset, given: Mapping[str, Any], init: Mapping[str, Any]
    ) -> dict[str, Any]: ...

    @abstractmethod
    def check_data(self, data: Dataset) -> None: ...

    @abstractmethod
    def view(self, data: Dataset, training: bool) -> Dataset: ...

    @abstractmethod
    def transforms(self, training: bool) -> list[Transform]: ...

    @abstractmethod
    def model(self) -> nn.Module: ...

    @abstractmethod
    def calibrate(self, model: Any, data: Dataset) -> None: ...

    def class_axes(self) -> dict[str, ClassAxis]:
        return {}

    @abstractmethod
    def loss(self, model: nn.Module, batch: Batch) -> Score: ...

    @abstractmethod
    def outputs(self, model: Any, batch: Batch) -> torch.Tensor:
        """Logits or actions, for each step that the batch has an action for."""

    @abstractmethod
    def judge(self, model: Any, batch: Batch) -> Judged: ...

    @abstractmethod
    def player(self, model: Any, options: PlayOptions) -> Player: ...

    @abstractmethod
    def export(self, model: Any) -> OnnxGraph: ...

    def named(self, observed: Observed | Mapping[str, Observed]) -> Mapping[str, Observed]:
        """A policy that sees one field also takes that field's value alone."""
        named = observed if isinstance(observed, Mapping) else {self.observed[0]: observed}
        if not named.keys() >= set(self.observed):
            raise ShardlineError(f"This policy takes a dict with {', '.join(self.observed)}.")
        return named


def real_rows(batch: Batch) -> torch.Tensor:
    """N×1, on the fields' device."""
    is_real: torch.Tensor = (batch["index"] >= 0).to(batch["actions"].device, non_blocking=True)
    return is_real[:, None]
