"""The form of policy that sees cameras and vectors together, and predicts a chunk of actions."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from ....pipeline import Dataset
from ....pipeline.base.batch import Batch, Transform
from ....pipeline.dataset import folder_of
from ....pipeline.errors import ShardlineError
from ....pipeline.transforms import RandomCrop, Resize
from ...abilities import ClassAxis, OnnxGraph
from ...base.reduction import Score
from ...settings import SettingError
from .chunk_inputs import input_settings, inputs_of, packed_shape, parts_of, some_windows
from .chunk_network import ChunkNetwork, cropped
from .chunk_player import ChunkPlayer
from .form import Form, Judged, PlayOptions, real_rows
from .settings import PolicySettings

_SMALLEST_SIDE = 16
_PREPROCESSING = (
    "Give each input's latest steps, oldest first; at an episode's start, repeat the first. Scale "
    "uint8 frames bilinearly, with antialiasing, to `packed_shapes` where that is fixed, and then "
    "to `frame_size`. Of a field, give the part that `observations` names. For `noise`, zeros give "
    "a typical chunk, and a standard normal draw a sample."
)
_DECODING = "Play the first `action_steps`, and predict again. Logits are of `action_names`."


class Chunks(Form):
    def __init__(self, settings: PolicySettings) -> None:
        self._inputs = inputs_of(settings)
        self._cameras = [name for name, each in self._inputs.items() if each.is_camera]
        if self._cameras and min(settings.frame_size, default=0) < _SMALLEST_SIDE:
            raise SettingError(f"Chunks need a frame_size of at least {_SMALLEST_SIDE} a side.")
        super().__init__(settings, list(self._inputs))

    @staticmethod
    def defaults(
        data: Dataset, given: Mapping[str, Any], init: Mapping[str, Any]
    ) -> dict[str, Any]:
        return input_settings(data, given, init)

    def check_data(self, data: Dataset) -> None:
        for name, each in self._inputs.items():
            shape, skip = packed_shape(data, name), 2 * self._resizes(name)
            if shape is None or shape[skip:] != each.packed[skip:]:
                raise ShardlineError(
                    f"The model sees {name}, with steps of the shape {each.packed}, and "
                    f"{folder_of(data)} has {'none' if shape is None else shape}. "
                    "Pack it as the training data was."
                )

    def view(self, data: Dataset, training: bool) -> Dataset:
        """The actions start with the one before the chunk, for the score of repeating it."""
        settings = self.settings
        offsets = {
            n: range(1 - settings.steps_seen(x.is_camera), 1) for n, x in self._inputs.items()
        }
        offsets["actions"] = range(-1, settings.chunk)
        stride = settings.stride if training else 1
        return data.windows(offsets=offsets, stride=stride, fields=list(offsets))

    def transforms(self, training: bool) -> list[Transform]:
        if not self._cameras:
            return []
        height, width = size = self.settings.frame_size
        resizes = [Resize(name, (height, width)) for name in self._cameras if self._resizes(name)]
        return [*resizes, *(RandomCrop(x, cropped(size)) for x in self._cameras if training)]

    def model(self) -> nn.Module:
        return ChunkNetwork(self.settings, {name: x.shape for name, x in self._inputs.items()})

    def calibrate(self, model: ChunkNetwork, data: Dataset) -> None:
        vectors = [name for name in self._inputs if name not in self._cameras]
        batch = some_windows(data, 8192, ["actions", *vectors])
        model.standardise(parts_of(self._inputs, batch), batch["actions"][:, 1:])
        if self._cameras:
            batch = some_windows(data, 32, self._cameras, transforms=self.transforms(False))
            model.standardise(parts_of(self._inputs, batch))

    def class_axes(self) -> dict[str, ClassAxis]:
        """`--init` keeps the statistics of those dimensions that the new data has too."""
        axes = self.settings.action_columns
        return dict.fromkeys(["action_mean", "action_std"], ClassAxis(axes, axis=1)) if axes else {}

    def loss(self, model: nn.Module, batch: Batch) -> Score:
        """Steps past an episode's end do not count: they would teach the policy to stop short."""
        losses = model(parts_of(self._inputs, batch), batch["actions"][:, 1:])
        counted = self._counted(batch)
        return torch.where(counted, losses, 0).sum(), counted.sum()

    def outputs(self, model: ChunkNetwork, batch: Batch) -> torch.Tensor:
        chunk = model.predict(parts_of(self._inputs, batch))
        return torch.cat([chunk[:, :1], chunk], dim=1)  # The step before only holds a place.

    def judge(self, model: ChunkNetwork, batch: Batch) -> Judged:
        outputs, counted = self.outputs(model, batch)[:, 1:], self._counted(batch)
        targets, following = batch["actions"][:, 1:], counted & ~batch["_pad_actions"][:, :1]
        repeats = batch["actions"][:, :1].expand_as(targets)[following], targets[following]
        return Judged(self.loss(model, batch), outputs[counted], targets[counted], repeats)

    def player(self, model: ChunkNetwork, options: PlayOptions) -> ChunkPlayer:
        return ChunkPlayer(model, self._inputs, options)

    def export(self, model: ChunkNetwork) -> OnnxGraph:
        settings, inputs, generator = self.settings, {}, torch.Generator().manual_seed(0)
        for name, each in self._inputs.items():
            shape = (*settings.frame_size, each.shape[2]) if each.is_camera else each.shape
            values = torch.rand(2, settings.steps_seen(each.is_camera), *shape, generator=generator)
            inputs[name] = (values * 255).byte() if each.is_camera else values
        if not settings.action_names:
            inputs["noise"] = torch.randn(2, *model.action_mean.shape, generator=generator)
        output = "logits" if settings.action_names else "actions"
        return OnnxGraph(
            module=_Exported(model),
            inputs=inputs,
            outputs=(output,),
            dynamic_axes={name: {0: "batch"} for name in [*inputs, output]},
            preprocessing=_PREPROCESSING,
            decoding=_DECODING,
            metadata={
                "observations": settings.observations,
                "packed_shapes": {
                    n: [x or None for x in v.packed] for n, v in self._inputs.items()
                },
                "frame_size": settings.frame_size or None,
                "action_steps": settings.played,
                "action_names": settings.action_names,
                "action_columns": settings.action_columns,
            },
        )

    def _resizes(self, name: str) -> bool:
        return name in self._cameras and self._inputs[name].packed[:2] != self.settings.frame_size

    def _counted(self, batch: Batch) -> torch.Tensor:
        """The steps of the chunks that were recorded. The action -1 has no label."""
        counted: torch.Tensor = ~batch["_pad_actions"][:, 1:] & real_rows(batch)
        if self.settings.action_names:
            counted &= batch["actions"][:, 1:].long() >= 0
        return counted


class _Exported(nn.Module):
    def __init__(self, network: ChunkNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        names = self.network.names
        return self.network.predict(dict(zip(names, inputs, strict=False)), *inputs[len(names) :])
