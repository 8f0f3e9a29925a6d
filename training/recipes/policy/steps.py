"""The form of policy that predicts each step's action from the steps so far."""

import json
import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ....pipeline import Dataset, Loader
from ....pipeline.base.batch import Batch, Transform
from ....pipeline.dataset import folder_of, view_of
from ....pipeline.domains.backbones.extractor import Extractor
from ....pipeline.errors import ShardlineError
from ....pipeline.transforms import Resize
from ...abilities import ClassAxis, OnnxGraph
from ...base.reduction import Score
from .actions import IGNORED
from .form import Form, Judged, PlayOptions, real_rows
from .observations import default_frame_size, step_shape, usual_observations
from .settings import PolicySettings
from .step_network import StepNetwork
from .step_player import StepPlayer

_SAMPLE_VALUES = 1 << 24  # Of inputs, from which their mean and spread are taken.
_PREPROCESSING = {
    "frames": (
        "Scale uint8 H×W×C frames bilinearly, with antialiasing, to `packed_shape` if that is "
        "fixed, and then to `frame_size`."
    ),
    "features": "Make float32 features as in training: with `extractor`, if there is one.",
}
_WINDOWING = (
    "Give an episode's latest steps, at most `window`: the graph standardises them. If it takes "
    "previous_actions, is_first marks the steps that have none."
)

_log = logging.getLogger(__name__)


class Steps(Form):
    def __init__(self, settings: PolicySettings) -> None:
        super().__init__(settings, [settings.inputs])
        is_other_size = settings.frame_size != settings.input_shape[:2]
        self._resizes = settings.inputs == "frames" and is_other_size

    @staticmethod
    def defaults(
        data: Dataset, given: Mapping[str, Any], init: Mapping[str, Any]
    ) -> dict[str, Any]:
        inputs = given.get("inputs") or ("features" if "features" in data.fields else "frames")
        found: dict[str, Any] = {"inputs": inputs, "input_shape": _input_shape(data, inputs)}
        if inputs == "frames":
            found["frame_size"] = default_frame_size(data, "frames")
        elif extractor := view_of(data).store.manifest.provenance.get("extractor"):
            found["extractor"] = json.dumps(extractor)
        others = ", ".join(name for name in usual_observations(data) if name != inputs)
        if others and "inputs" not in given:
            _log.warning("The policy sees only %s. --preset chunks sees %s too.", inputs, others)
        return found

    def check_data(self, data: Dataset) -> None:
        settings, folder = self.settings, folder_of(data)
        shape, skip = _input_shape(data, settings.inputs), 2 * self._resizes
        if shape[skip:] != settings.input_shape[skip:]:
            raise ShardlineError(
                f"In {folder} a step's {settings.inputs} have the shape {shape}, and the "
                f"model takes {settings.input_shape}. Pack it as the training data was packed."
            )
        extractor = view_of(data).store.manifest.provenance.get("extractor")
        own = json.loads(settings.extractor or "{}")
        if extractor and own and not Extractor(**own).is_like(Extractor(**extractor)):
            raise ShardlineError(
                f"The features of {folder} come from {extractor}, and the model's from {own}."
            )

    def view(self, data: Dataset, training: bool) -> Dataset:
        settings = self.settings
        stride = settings.stride if training else min(settings.stride, settings.window)
        fields = ["actions", settings.inputs]
        return data.windows(settings.window, stride, fields=fields, previous=["actions"])

    def model(self) -> nn.Module:
        return StepNetwork(self.settings)

    def calibrate(self, model: StepNetwork, data: Dataset) -> None:
        rows = _SAMPLE_VALUES // (self.settings.window * model.input_mean.numel())
        fields = ["actions", self.settings.inputs]
        alone = partial(Loader, fields=fields, backend="native", workers=0, world_size=1)
        loader = alone(data, int(np.clip(rows, 1, 4096)), transforms=self.transforms(False))
        batch = next(iter(loader))
        real = batch["mask"]
        model.standardise(batch[self.settings.inputs][real], batch["actions"][real])

    def class_axes(self) -> dict[str, ClassAxis]:
        head = ["head.weight", "head.bias"]
        if names := self.settings.action_names:
            return dict.fromkeys([*head, "actions.weight"], ClassAxis(names))
        if not (axes := self.settings.action_columns):
            return {}
        rows = dict.fromkeys([*head, "action_mean", "action_std"], ClassAxis(axes))
        return rows | {"actions.weight": ClassAxis(axes, axis=1)}

    def transforms(self, training: bool) -> list[Transform]:
        if not self._resizes:
            return []
        height, width = self.settings.frame_size
        return [Resize("frames", (height, width))]

    def loss(self, model: nn.Module, batch: Batch) -> Score:
        return self._loss(model, self.outputs(model, batch), batch, self._counted(batch))

    def judge(self, model: StepNetwork, batch: Batch) -> Judged:
        outputs, targets = self.outputs(model, batch), batch["actions"]
        is_new = _places(batch) >= batch["_repeated"].to(targets.device)[:, None]
        counted = self._counted(batch) & is_new
        following = counted & ~_is_first(batch)
        repeats = batch["_previous_actions"][following], targets[following]
        loss = self._loss(model, outputs, batch, counted)
        return Judged(loss, outputs[counted], targets[counted], repeats)

    def player(self, model: StepNetwork, options: PlayOptions) -> StepPlayer:
        return StepPlayer(model, options)

    def export(self, model: StepNetwork) -> OnnxGraph:
        settings, size = self.settings, (2, self.settings.window)
        shape, names = (*size, *model.input_mean.shape), settings.action_names
        noise = torch.rand(shape, generator=torch.Generator().manual_seed(0))
        is_frames = settings.inputs == "frames"
        inputs = {"frames": (noise * 255).byte()} if is_frames else {"features": noise}
        if settings.previous_actions:
            kind = torch.int64 if names else torch.float32
            inputs["previous_actions"] = torch.zeros((*size, *settings.action_shape), dtype=kind)
            inputs["is_first"] = torch.eye(*size, dtype=torch.bool)
        output = "logits" if names else "actions"
        return OnnxGraph(
            module=model,
            inputs=inputs,
            outputs=(output,),
            dynamic_axes={name: {0: "batch", 1: "steps"} for name in [*inputs, output]},
            preprocessing=f"{_PREPROCESSING[settings.inputs]} {_WINDOWING}",
            decoding="Take the last step: logits of `action_names`, or an action as recorded.",
            metadata={
                "window": settings.window,
                "packed_shape": [size or None for size in settings.input_shape],
                "frame_size": settings.frame_size or None,
                "action_names": names,
                "action_columns": settings.action_columns,
                "extractor": json.loads(settings.extractor or "null"),
            },
        )

    def outputs(self, model: nn.Module, batch: Batch) -> torch.Tensor:
        inputs = batch[self.settings.inputs]
        outputs: torch.Tensor = model(inputs, batch["_previous_actions"], _is_first(batch))
        return outputs

    def _counted(self, batch: Batch) -> torch.Tensor:
        """The real steps of real rows. The action -1 marks a step without a label."""
        counted: torch.Tensor = batch["mask"] & real_rows(batch)
        if self.settings.action_names:
            counted &= batch["actions"].long() >= 0
        return counted

    def _loss(
        self, model: nn.Module, outputs: torch.Tensor, batch: Batch, counted: torch.Tensor
    ) -> Score:
        """Masked, since picking the counted steps would wait for a GPU."""
        if self.settings.action_names:
            targets = torch.where(counted, batch["actions"].long(), IGNORED).flatten()
            total = functional.cross_entropy(outputs.flatten(0, 1), targets, reduction="sum")
            return total, counted.sum()
        spread = getattr(model, "module", model).get_buffer("action_std")  # Through any wrapper.
        errors = ((outputs - batch["actions"].float()) / spread).flatten(0, 1)
        errors = torch.where(counted.view(-1, *[1] * (errors.ndim - 1)), errors, 0)
        return errors.square().sum(), counted.sum() * errors[0].numel()


def _places(batch: Batch) -> torch.Tensor:
    return torch.arange(batch["mask"].shape[1], device=batch["mask"].device)


def _is_first(batch: Batch) -> torch.Tensor:
    starts = batch["_start"].to(batch["mask"].device, non_blocking=True)
    first: torch.Tensor = starts[:, None] + _places(batch) == 0
    return first


def _input_shape(data: Dataset, inputs: str) -> tuple[int, ...]:
    shape = step_shape(data, inputs) or ()
    if len(shape) != (3 if inputs == "frames" else 1):
        others = ", ".join(usual_observations(data))
        raise ShardlineError(
            f"{folder_of(data)} does not hold episodes with {inputs}: this policy needs frames "
            f"(uint8 T×H×W×C) or features (T×D). It has {', '.join(data.fields)}."
            + (f" To train on {others}, add --preset chunks." if others else "")
        )
    return shape
