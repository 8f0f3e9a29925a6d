"""Settings, augmentation, schedule and metrics for stereo matching."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ....pipeline import Dataset
from ....pipeline.base.batch import Batch, Transform
from ....pipeline.dataset import folder_of, view_of
from ....pipeline.errors import ShardlineError
from ....pipeline.transforms import CostVolume, MirrorSwap, StereoCrop, StereoJitter
from ...abilities import (
    Calibrates,
    Exports,
    Predicts,
    PredictsFields,
    PreparesData,
    Presets,
    Pretrains,
    SumsLoss,
)
from ...base.onnx_export import OnnxGraph
from ...base.optimizers import Muon
from ...base.pictures import is_path
from ...base.reduction import Score
from ...base.speedups import asks_for
from ...recipe import Recipe
from ...settings import parse_setting
from .camera import choose_camera
from .fdscs import FdscsNetwork
from .guided import GuidedNetwork
from .hourglass import HourglassNetwork
from .inference import estimate, stereo_graph
from .layers import folding_norms
from .prediction import found_pairs, given_pairs, predict_pairs
from .settings import PRESETS, StereoSettings

_DISPARITY_LIMIT = 255  # The cost volume ends here.
_OUT = Path("predictions")
_NETWORKS = {"fdscs": FdscsNetwork, "guided": GuidedNetwork, "hourglass": HourglassNetwork}
_FINE_TUNING_RATES = {"fdscs": 1e-4, "guided": 5e-4, "hourglass": 5e-4}


class StereoRecipe(
    Recipe,
    Presets,
    PreparesData,
    Calibrates,
    Pretrains,
    SumsLoss,
    Predicts,
    PredictsFields,
    Exports,
):
    Settings = StereoSettings
    settings: StereoSettings
    best_metric = "d1"
    capturable = True
    presets = PRESETS

    def __init__(self, settings: StereoSettings) -> None:
        super().__init__(settings)
        self._is_fdscs = self.sums_loss = settings.network == "fdscs"

    def check_data(self, data: Dataset) -> None:
        left, right, disparity = map(data.fields.get, ("left", "right", "disparity"))
        has_views = left and right and left.is_rgb and right.is_rgb
        if not (has_views and disparity and disparity.dtype == "float32"):
            raise ShardlineError(
                f"{folder_of(data)} does not hold stereo pairs: stereo needs the fields left and "
                f"right (uint8 H×W×3) and disparity (float32 H×W), and it has "
                f"{', '.join(data.fields)}."
            )

    def trainable(self, data: Dataset) -> tuple[Dataset, dict[str, int]]:
        if "has_truth" not in view_of(data).store.schema.names:
            return data, {}
        labelled = data.take(np.flatnonzero(data.column("has_truth").to_numpy()))
        without = len(data) - len(labelled)
        return labelled, {"without ground truth": without} if without else {}

    def model(self) -> nn.Module:
        return _NETWORKS[self.settings.network](self.settings.batch_norm)

    def transforms(self, training: bool) -> list[Transform]:
        """Evaluation makes one cost volume at a time, since whole frames can be huge."""
        jitter = self._jitter(self.settings.reflections)
        return [*self._crop(self.settings.crop), *jitter, CostVolume()] if training else []

    def pretraining_transforms(self) -> list[Transform]:
        mirror = MirrorSwap(1, keep_original=True) if self.settings.mirror_all else MirrorSwap()
        return [*self._crop(self.settings.pretrain_crop), mirror, *self._jitter(0), CostVolume()]

    def _crop(self, size: tuple[int, ...]) -> list[Transform]:
        if not size:
            return []
        (low, high), overshoot = self.settings.scale, self.settings.overshoot
        return [StereoCrop((size[0], size[1]), scale=(low, high), overshoot=overshoot)]

    def _jitter(self, reflections: float) -> list[Transform]:
        strength = self.settings.jitter
        return [StereoJitter(strength, reflections=reflections)] if strength or reflections else []

    def loss(self, model: nn.Module, batch: Batch) -> Score:
        total = count = torch.zeros((), dtype=torch.long)
        for costs, guide, disparity, index in _groups(batch):
            truth = _learnable(disparity, index)
            total = total + model(costs, guide, truth)[1]
            count = count + truth.isfinite().sum()
        return total, count

    def metrics(self, model: nn.Module, batch: Batch) -> dict[str, Score]:
        names = ("epe", "d1", "pc", "pc3", "loss")
        sums = torch.zeros(len(names), 2, dtype=torch.double)
        for row in np.flatnonzero(batch["index"] >= 0).tolist():
            truth, views = batch["disparity"][row], (batch["left"][row], batch["right"][row])
            learnable = _learnable(truth[None], batch["index"][row, None])
            disparity, loss = estimate(model, *views, learnable)
            known = truth.isfinite() & (truth >= 0)
            errors = (disparity - truth).abs()[known].double()
            is_outlier = (errors > 3) & (errors > 0.05 * truth[known])
            rows = [(x.sum(), len(errors)) for x in (errors, is_outlier, errors < 1.5, errors < 3)]
            sums += torch.tensor([*rows, (loss, learnable.isfinite().sum())], dtype=torch.double)
        return {name: (row[0], row[1]) for name, row in zip(names, sums, strict=True)}

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        if self.settings.network == "guided":
            rate, decay = self.settings.learning_rate, self.settings.weight_decay
            return Muon(model, rate, decay, asks_for(self.settings, "fused"))
        optimizer = super().optimizer(model)
        if not self._is_fdscs:
            return optimizer
        # Adam's own weight decay is the gradient of the original's penalty, decay × ½Σw².
        groups = [{k: g[k] for k in ("params", "weight_decay")} for g in optimizer.param_groups]
        return torch.optim.Adam(groups, self.settings.learning_rate, fused=True)

    def schedule(self, step: int) -> float:
        if not self.settings.rate_factors:
            return super().schedule(step)
        return self.settings.rate_factors[bisect_right(self.settings.rate_steps, step)]

    def finish(self, model: nn.Module, batches: Iterator[Batch]) -> tuple[Self, nn.Module]:
        if not self.settings.batch_norm:
            return self, model
        with folding_norms(model):
            for batch in islice(batches, min(self.settings.norm_batches, self.settings.steps)):
                for costs, guide, *_ in _groups(batch):
                    model(costs, guide)
        return type(self)(replace(self.settings, batch_norm=False)), model

    @classmethod
    def defaults(
        cls, data: Dataset, given: Mapping[str, Any], init: Mapping[str, Any], preset: str
    ) -> dict[str, Any]:
        kept = {key: init[key] for key in ("network", "batch_norm", "weight_decay") if key in init}
        if kept:
            kept["learning_rate"] = _FINE_TUNING_RATES[kept["network"]]
        if preset != "quick":
            return kept
        if given.get("network", kept.get("network", "guided")) != "guided":
            plain = {name: getattr(StereoSettings, name) for name in PRESETS["quick"]}
            return plain | PRESETS["hourglass"] | kept  # `quick`'s own suit only its network.
        if "steps" in given:  # A shorter run must still reach --data.
            steps = parse_setting(StereoSettings, "steps", given["steps"])
            share = PRESETS[preset]["pretrain_steps"] / PRESETS[preset]["steps"]
            kept["pretrain_steps"] = max(round(share * steps), 1)
        return kept

    def predict(
        self,
        model: nn.Module,
        inputs: Sequence[Any],
        out: Path | None = None,
        format: str = "png",
        focal: float | None = None,
        baseline: float | None = None,
        calibration: str | Path | None = None,
    ) -> Iterator[dict[str, Any]]:
        """Tuples of two pictures give arrays, unless there is an `out`. Paths give files."""
        camera = choose_camera(focal, baseline, calibration)
        if not all(map(is_path, inputs)):
            return predict_pairs(model, given_pairs(inputs), camera, out, format)
        pairs = found_pairs([Path(each) for each in inputs])
        return predict_pairs(model, pairs, camera, out or _OUT, format)

    def predict_fields(self, model: nn.Module, batch: Batch) -> dict[str, Any]:
        pairs = zip(batch["left"], batch["right"], strict=True)
        return {"disparity": [estimate(model, *views)[0] for views in pairs]}

    def export(self, model: nn.Module) -> OnnxGraph:
        return stereo_graph(model)


def _groups(batch: Batch) -> list[list[torch.Tensor]]:
    """The whole batch or, where its pairs differ in size, each by itself."""
    values = [batch[name] for name in ("costs", "guide", "disparity", "index")]
    if torch.is_tensor(batch["costs"]) and torch.is_tensor(batch["disparity"]):
        return [values]
    return [[x[None] for x in row] for row in zip(*values, strict=True)]


def _learnable(disparity: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """NaN in padding rows and beyond the costs' range, and of the even size that networks give."""
    is_real = (index >= 0).to(disparity.device, non_blocking=True)[:, None, None]
    is_in_range = (disparity >= 0) & (disparity < _DISPARITY_LIMIT)
    kept = torch.where(is_real & is_in_range, disparity, torch.nan)
    return functional.pad(kept, (kept.shape[2] % 2, 0, kept.shape[1] % 2, 0), value=torch.nan)
