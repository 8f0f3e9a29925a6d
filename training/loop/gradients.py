"""One update of the weights, which never waits for a GPU.

    a rank's batch ─▶ pieces ─▶ loss and backward ─▶ mean over all ranks ─▶ clip ─▶ optimiser
                      └─────── `compute`, or a CUDA graph of it ───────────────┘    `apply`

The loss, its count and the gradient's norm stay on the device, until the trainer reads them.
"""

import logging
import random
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from ...pipeline.base.batch import Batch
from ...pipeline.base.hashing import hash_key
from ...pipeline.loader import plan_of
from ..abilities import CarriesState, PreparesData, SumsLoss
from ..base.hardware import autocast
from ..base.ranks import Ranks
from ..base.readback import Number, number, read_later
from ..base.reduction import add_sums, split_loss, sum_and_count
from ..base.signals import StopRequest
from ..base.speedups import batch_tensors, cuda_speedups
from ..recipe import ability
from .graphs import Replayer
from .state import TrainingState

_CARRIED = "_carried"

_log = logging.getLogger(__name__)


_Outcome = tuple[list[Number], list[torch.Tensor | None], torch.Tensor | None, dict[str, Any]]


class Gradients:
    def __init__(self, state: TrainingState, ranks: Ranks, precision: str) -> None:
        self._state = state
        self._recipe = state.recipe
        self._lanes = ability(state.recipe, CarriesState)
        self._is_summed = isinstance(state.recipe, SumsLoss) and state.recipe.sums_loss
        self._settings = state.recipe.settings
        self._ranks = ranks
        self._precision = precision
        state.model.train()  # A model that overrides this often returns nothing.
        self._forward: Any = ranks.synchronised(state.model)
        if self._settings.torch_compile:
            self._forward = torch.compile(self._forward)
        self._peak_rates = [group["lr"] for group in state.optimizer.param_groups]
        self._parameters = list(state.model.parameters())
        # More than `accumulate`, if the run has come to fewer ranks.
        self._pieces = -(-plan_of(state.loader).rows // self._settings.batch_size)
        self.parts: dict[str, Any] = {}  # This rank's sums and counts, in the latest step.
        self._replayer: Replayer[_Outcome] | None = None
        if "graphs" in cuda_speedups(self._settings, ranks.device) and self._allows_graphs():
            self._replayer = Replayer(ranks.device)

    def compute(self, batch: Batch, stop: StopRequest) -> Callable[[], list[float]]:
        """The result reads the ranks' summed loss, count, samples and stops, then the norm."""
        state = self._state
        self._seed_step()
        for group, peak in zip(state.optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * self._recipe.schedule(state.step)
        real_rows = int(np.count_nonzero(batch["index"].numpy() >= 0))
        if self._replayer is None:
            sums = self._backward(batch, lambda: [real_rows, stop.is_made])
        else:
            batch = ability(self._recipe, PreparesData).before_cuda_graph(batch)
            sums = [*self._replayed(self._replayer, batch), real_rows, stop.is_made]
        state.scaler.unscale_(state.optimizer)
        return read_later([*sums, number(self._clip())], self._ranks.device)

    def apply(self) -> None:
        state = self._state
        state.scaler.step(state.optimizer)
        state.scaler.update(float(self._settings.loss_scale) or None)
        state.average.update(state.step)

    def _allows_graphs(self) -> bool:
        obstacles = {
            "the recipe is not capturable": not self._recipe.capturable,
            "there are several ranks": self._ranks.size > 1,
            "torch_compile is on": self._settings.torch_compile,
        }
        if reason := next((text for text, applies in obstacles.items() if applies), None):
            _log.warning("Training without CUDA graphs, since %s.", reason)
        return reason is None

    def _backward(self, batch: Batch, counts: Callable[[], list[int]] = list) -> list[Number]:
        """Make new gradients. Gives the ranks' sums of the loss, of its count and of `counts`."""
        for parameter in self._parameters:
            parameter.grad = None
        loss_sum, own_total, own_count, accumulated = self._accumulate(batch)
        sums = self._ranks.sum_on_device([own_total, own_count, *counts()])
        # Gradients are averaged over ranks, so this gives the mean over the global batch.
        count = 1 if self._is_summed else sums[1]
        factor = self._ranks.size / (count + (count == 0))
        for parameter in self._parameters if accumulated else ():
            if parameter.grad is not None:
                parameter.grad *= factor / accumulated
        torch.autograd.backward(self._state.scaler.scale(loss_sum * factor))
        return sums

    def _replayed(self, replayer: Replayer[_Outcome], batch: Batch) -> list[Number]:
        """`_backward` as a graph. The optimiser stays outside, so any kind and schedule work."""
        inputs = {name: value for name, value in batch.items() if torch.is_tensor(value)}
        if len(inputs) < sum(1 for _ in batch_tensors(batch)):  # Samples of several sizes.
            return self._backward(batch)
        if self._lanes.carried is not None:
            inputs[_CARRIED] = self._lanes.carried
        sums, gradients, self._lanes.carried, self.parts = replayer.call(self._recordable, inputs)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient
        return sums

    def _recordable(self, inputs: Batch) -> _Outcome:
        """Whatever changes from step to step goes in and comes out as a tensor."""
        self._lanes.carried = inputs.pop(_CARRIED, None)
        sums = self._backward(inputs)
        return sums, [p.grad for p in self._parameters], self._lanes.carried, self.parts

    def _accumulate(self, batch: Batch) -> tuple[torch.Tensor, Number, Number, float]:
        """Go through the batch in pieces, and backwards through all but the last.

        Gives the last one's loss, the sum and the count of all, and the factor that the gradients
        have so far, if any. The right one is known only once all ranks have counted.
        """
        recipe, lanes, rows = self._recipe, self._lanes, -(-len(batch["index"]) // self._pieces)
        pieces, carried, following = split_batch(batch, rows), lanes.carried, []
        self.parts = {}
        total: Number = 0.0
        count: Number = 0.0
        factor = 1 / len(batch["index"]) if len(pieces) > 1 else 0
        for i, piece in enumerate(pieces):
            if carried is not None and factor:
                lanes.carried = carried[i * rows : (i + 1) * rows]
            is_last = piece is pieces[-1]
            with nullcontext() if is_last else getattr(self._forward, "no_sync", nullcontext)():
                with autocast(self._ranks.device, self._precision):
                    loss, parts = split_loss(recipe.loss(self._forward, piece))
                    loss_sum, own = sum_and_count(loss, piece, "loss")
                if not is_last:
                    torch.autograd.backward(self._state.scaler.scale(loss_sum * factor))
            total, count = total + number(loss_sum), count + own
            for name, part in parts.items():
                part_sum, part_count = sum_and_count(part, piece, name)
                add_sums(self.parts, {name: (number(part_sum), part_count)})
            following += [] if lanes.carried is None else [lanes.carried]
        if following and factor:
            lanes.carried = torch.cat(following)
        return loss_sum, total, count, factor

    def _clip(self) -> torch.Tensor | float:
        """Gives a number that is finite if the gradient is."""
        dense = {p: p.grad for p in self._parameters if p.grad is not None and not p.grad.is_sparse}
        if limit := self._settings.clip_norm:
            return torch.nn.utils.clip_grad_norm_(list(dense), limit)
        return torch.stack(torch._foreach_norm(list(dense.values()))).sum() if dense else 0.0

    def _seed_step(self) -> None:
        seed = int(hash_key("step", self._settings.seed, self._state.step, self._ranks.rank))
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed >> 32)
        if self._ranks.device.type == "cuda":
            torch.cuda.manual_seed(seed)


def split_batch(batch: Batch, rows: int) -> list[Batch]:
    """Pieces that fit the device. What has no entry for each row goes whole with every piece."""
    count = len(batch["index"])
    if count <= rows:
        return [batch]
    sized = [n for n, x in batch.items() if isinstance(x, list | tuple) or getattr(x, "ndim", None)]
    by_row = [name for name in sized if len(batch[name]) == count]
    parts = [slice(first, first + rows) for first in range(0, count, rows)]
    return [batch | {name: batch[name][part] for name in by_row} for part in parts]
