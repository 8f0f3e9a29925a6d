"""Play out chunks of actions, one action a step."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from ....pipeline.errors import ShardlineError
from ...base.sampling import choose
from .actions import action_name
from .chunk_inputs import Input
from .chunk_network import ChunkNetwork
from .form import Action, Player, PlayOptions
from .observations import Observed, as_values, fitted_frame


class ChunkPlayer(Player):
    def __init__(
        self, network: ChunkNetwork, inputs: Mapping[str, Input], options: PlayOptions
    ) -> None:
        self._network, self._inputs, settings = network, inputs, network.settings
        self._played = settings.played if options.action_steps is None else options.action_steps
        if not 1 <= self._played <= settings.chunk or options.context is not None:
            raise ShardlineError(
                f"This policy takes action_steps from 1 to {settings.chunk}, and no context."
            )
        self._temperature = options.temperature
        self._generator = torch.Generator().manual_seed(options.seed)
        self._seen: dict[str, deque[NDArray[Any]]] = {
            name: deque(maxlen=settings.steps_seen(each.is_camera)) for name, each in inputs.items()
        }
        self._planned: deque[torch.Tensor] = deque()

    def reset(self) -> None:
        self._planned.clear()
        for steps in self._seen.values():
            steps.clear()

    def act(self, observed: Mapping[str, Observed], previous: ArrayLike | None) -> Action:
        settings = self._network.settings
        fitted = {name: self._fitted(name, observed[name]) for name in self._inputs}
        for name, seen in self._seen.items():  # The first step repeats, as in training.
            seen.extend([fitted[name]] * (1 if seen else seen.maxlen or 1))
        if not self._planned:
            self._planned.extend(self._chunk()[: self._played])
        output = self._planned.popleft()
        action: Any = output.numpy()
        if settings.action_names:
            action = choose(output, self._temperature, self._generator)
        return Action(action, action_name(settings, action))

    def _chunk(self) -> torch.Tensor:
        like = self._network.action_mean
        seen = {
            n: torch.from_numpy(np.stack(x)[None]).to(like.device) for n, x in self._seen.items()
        }
        noise = torch.randn(1, *like.shape, generator=self._generator) * self._temperature
        return self._network.predict(seen, noise.to(like.device))[0].cpu()

    def _fitted(self, name: str, observed: Observed) -> NDArray[Any]:
        """A copy, since the caller may reuse its buffer. A vector may be whole, or its part."""
        values, each = as_values(observed), self._inputs[name]
        if each.is_camera:
            size = self._network.settings.frame_size
            try:
                return fitted_frame(values, each.packed, size)[..., each.part].copy()
            except ShardlineError as error:
                raise ShardlineError(f"{name}: {error}") from error
        values = values[each.part] if values.shape == each.packed else values
        if values.shape != each.shape or values.dtype.kind not in "biuf":
            raise ShardlineError(f"{name} is {each.shape[0]} numbers, not {values.shape}.")
        if not np.isfinite(values).all():
            raise ShardlineError(f"A number in {name} is not finite.")
        return values.astype(np.float32)
