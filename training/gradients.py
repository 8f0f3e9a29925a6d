"""One update of the weights, which never waits for a GPU."""

import random
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from ..pipeline.batch import Batch
from ..pipeline.order import hash_key
from .accumulation import split_batch
from .hardware import autocast
from .ranks import Ranks
from .readback import Number, number, read_later
from .state import TrainingState
from .stopping import StopRequest
from .tallies import tally


class Gradients:
    def __init__(self, state: TrainingState, ranks: Ranks, precision: str) -> None:
        self._state = state
        self._recipe = state.recipe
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
        self._pieces = -(-state.loader._global_batch // ranks.size // self._settings.batch_size)

    def compute(self, batch: Batch, stop: StopRequest) -> Callable[[], list[float]]:
        """The result reads the ranks' summed loss, count, samples and signals, then the norm."""
        state, ranks = self._state, self._ranks
        self._seed_step()
        for group, peak in zip(state.optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * self._recipe.schedule(state.step)
        for parameter in self._parameters:
            parameter.grad = None
        loss_sum, own_total, own_count, accumulated = self._accumulate(batch)
        real_rows = int(np.count_nonzero(batch["index"].numpy() >= 0))
        sums = ranks.sum_on_device([own_total, own_count, real_rows, stop.signal])
        # Gradients are averaged over ranks, so this gives the mean over the global batch.
        count = 1 if self._recipe._minimises_sum else sums[1]
        factor = ranks.size / (count + (count == 0))
        for parameter in self._parameters if accumulated else ():
            if parameter.grad is not None:
                parameter.grad *= factor / accumulated
        torch.autograd.backward(state.scaler.scale(loss_sum * factor))
        state.scaler.unscale_(state.optimizer)
        return read_later([*sums, number(self._clip())], ranks.device)

    def apply(self) -> None:
        state = self._state
        state.scaler.step(state.optimizer)
        state.scaler.update(float(self._settings.loss_scale) or None)

    def _accumulate(self, batch: Batch) -> tuple[torch.Tensor, Number, Number, float]:
        """Go through the batch in pieces, and backwards through all but the last.

        Gives the last one's loss, the sum and the count of all, and the factor that the gradients
        have so far, if any. The right one is known only once all ranks have counted.
        """
        recipe, rows = self._recipe, -(-len(batch["index"]) // self._pieces)
        pieces, carried, following = split_batch(batch, rows), recipe._carried, []
        total: Number = 0.0
        count: Number = 0.0
        factor = 1 / len(batch["index"]) if len(pieces) > 1 else 0
        for i, piece in enumerate(pieces):
            if carried is not None and factor:
                recipe._carried = carried[i * rows : (i + 1) * rows]
            is_last = piece is pieces[-1]
            with nullcontext() if is_last else getattr(self._forward, "no_sync", nullcontext)():
                with autocast(self._ranks.device, self._precision):
                    loss_sum, own = tally(recipe.loss(self._forward, piece), piece, "loss")
                if not is_last:
                    torch.autograd.backward(self._state.scaler.scale(loss_sum * factor))
            total, count = total + number(loss_sum), count + own
            following += [] if recipe._carried is None else [recipe._carried]
        if following and factor:
            recipe._carried = torch.cat(following)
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
