"""Play with the causal transformer, one frame at a time."""

import json
from collections import deque
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from ....pipeline.domains.backbones.extractor import Extractor
from ....pipeline.errors import ShardlineError
from ...base.sampling import choose
from .actions import action_name
from .form import Action, Player, PlayOptions
from .observations import Observed, as_frames, as_values, fitted_frame
from .step_network import StepNetwork

if TYPE_CHECKING:
    from ....pipeline.domains.backbones.backbone import Backbone


class StepPlayer(Player):
    """The sliding context of a loaded network."""

    def __init__(self, network: StepNetwork, options: PlayOptions) -> None:
        self._network, self._settings, self._options = network, network.settings, options
        window = self._settings.window
        if options.context is not None and not 1 <= options.context <= window:
            raise ShardlineError(f"context is from 1 to {window}.")
        if options.action_steps is not None:
            raise ShardlineError("action_steps is for a policy that predicts chunks.")
        self._device = network.positions.device
        self._generator = torch.Generator().manual_seed(options.seed)
        self._tokens: deque[torch.Tensor] = deque(maxlen=options.context or window)
        self._previous: Any = None

    def reset(self) -> None:
        self._tokens.clear()
        self._previous = None

    def act(self, observed: Mapping[str, Observed], previous: ArrayLike | None) -> Action:
        settings, device = self._settings, self._device
        previous = self._previous if previous is None else previous
        taken = np.zeros(settings.action_shape) if previous is None else np.asarray(previous)
        if (
            taken.shape != settings.action_shape
            or taken.dtype.kind not in "biuf"
            or (settings.action_names and taken >= len(settings.action_names))
        ):
            raise ShardlineError(f"{previous!r} is not an action of this policy.")
        step = [self._inputs(observed[settings.inputs]), taken, np.asarray(previous is None)]
        token = self._network.embed(*(torch.tensor(x[None, None], device=device) for x in step))
        self._tokens.append(token)
        output = self._network.decide(torch.cat(list(self._tokens), dim=1))[0, -1].cpu()
        action: Any = output.numpy()
        if settings.action_names:
            action = choose(output, self._options.temperature, self._generator)
        self._previous = np.array(action)
        return Action(action, action_name(settings, action))

    def _inputs(self, observed: Observed) -> NDArray[Any]:
        """What packing and loading would make of it."""
        settings, shape, values = self._settings, self._settings.input_shape, as_values(observed)
        if settings.inputs == "frames":
            return fitted_frame(values, shape, settings.frame_size)
        if values.shape == shape:
            if not np.isfinite(values).all():
                raise ShardlineError("A feature is not finite.")
            return values
        if not settings.extractor:
            raise ShardlineError(f"This policy takes {shape[0]} features, not {values.shape}.")
        return np.asarray(self._backbone(as_frames(values, 3))[0])

    @cached_property
    def _backbone(self) -> "Backbone":
        from ....pipeline.domains.backbones.backbone import Backbone

        recorded = json.loads(self._settings.extractor)
        recorded["model"] = self._options.backbone or recorded["model"]
        return Backbone(Extractor(**recorded), self._device)
