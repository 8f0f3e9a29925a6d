"""The training loop that all recipes share."""

import logging
import math
import random
from contextlib import closing, nullcontext
from typing import Any, NoReturn

import numpy as np
import torch

from ..pipeline import Loader
from ..pipeline.batch import Batch
from ..pipeline.errors import ShardlineError
from ..pipeline.format.index import SOURCE
from ..pipeline.order import hash_key
from ..pipeline.printing import printable_lines
from .accumulation import split_batch
from .evaluation import evaluate, evaluating
from .hardware import autocast
from .progress import Meter, training_line, validation_line
from .ranks import Ranks
from .run_folder import RunFolder
from .state import TrainingState
from .stopping import StopRequest
from .tallies import tally

_SMOOTHING = 0.001

_log = logging.getLogger(__name__)


class Trainer:
    def __init__(
        self,
        state: TrainingState,
        val_loader: Loader | None,
        run: RunFolder,
        ranks: Ranks,
        precision: str,
    ) -> None:
        self._state = state
        self._recipe = state.recipe
        self._settings = state.recipe.settings
        self._val_loader = val_loader
        self._run = run
        self._ranks = ranks
        self._precision = precision
        state.model.train()  # A model that overrides this often returns nothing.
        self._forward = ranks.synchronised(state.model)
        self._peak_rates = [group["lr"] for group in state.optimizer.param_groups]
        self._parameters = list(state.model.parameters())
        # More than `accumulate`, if the run has come to fewer ranks.
        self._pieces = -(-state.loader._global_batch // ranks.size // self._settings.batch_size)
        self._meter = Meter()
        if state.carried is not None:
            self._recipe._carried = state.carried[ranks.rank :: ranks.size].to(ranks.device)
        if state.smoothed_loss is None:
            state.smoothed_loss = self._recipe._first_loss

    def train(self, stop: StopRequest) -> None:
        """Run to the last step, or until asked to stop. Either way a checkpoint is the end."""
        state, settings = self._state, self._settings
        is_over = state.step >= settings.steps
        with closing(state.batches()) as batches:
            while not is_over:
                with self._meter.waiting_for_data():
                    batch = next(batches)
                is_stopped = self._step(batch, stop)
                is_last = state.step == settings.steps
                is_over = is_last or is_stopped
                if is_over or state.step % settings.log_every == 0:
                    self._report()
                with self._meter.paused():
                    is_due = is_last or state.step % settings.validate_every == 0
                    is_best = is_due and self._validate()
                    is_due = is_over or state.step % settings.checkpoint_every == 0
                    if is_due or is_best or state.step in settings.milestones:
                        self._checkpoint(batch)

    def prune(self) -> None:
        best = [self._state.best["step"]] if self._state.best else []
        protected = {*self._settings.milestones, *best}
        self._run.prune_checkpoints(self._settings.keep_checkpoints, protected)

    def _step(self, batch: Batch, stop: StopRequest) -> bool:
        """One update. Tells whether any rank has been asked to stop."""
        state, ranks = self._state, self._ranks
        self._seed_step()
        for group, peak in zip(state.optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * self._recipe.schedule(state.step)
        for parameter in self._parameters:
            parameter.grad = None
        loss_sum, own_total, own_count, accumulated = self._accumulate(batch)
        real_rows = int(np.count_nonzero(batch["index"].numpy() >= 0))
        total, count, samples, stops = ranks.sum([own_total, own_count, real_rows, stop.signal])
        if not math.isfinite(total):
            self._fail(f"The loss is {total}", state.step + 1, batch)
        # Gradients are averaged over ranks, so this gives the mean over the global batch.
        factor = ranks.size / (1 if self._recipe._minimises_sum else count or 1)
        for parameter in self._parameters if accumulated else ():
            if parameter.grad is not None:
                parameter.grad *= factor / accumulated
        torch.autograd.backward(state.scaler.scale(loss_sum * factor))
        state.scaler.unscale_(state.optimizer)
        norm = self._clip()
        if not state.scaler.is_enabled() and not math.isfinite(norm):  # A scaler expects overflows.
            self._fail("The gradient is not finite", state.step + 1, batch)
        if self._settings.loss_scale and not math.isfinite(norm):  # It may never recover.
            _log.warning("Step %d overflowed and is skipped. Lower loss_scale.", state.step + 1)
        state.scaler.step(state.optimizer)
        state.scaler.update(float(self._settings.loss_scale) or None)
        state.step += 1
        state.loss_sum += total
        state.loss_count += count
        if state.peak_loss is None or total / (count or 1) > state.peak_loss:
            state.peak_step, state.peak_loss = state.step, total / (count or 1)
        if state.smoothed_loss is not None and count:
            state.smoothed_loss += _SMOOTHING * (total / count - state.smoothed_loss)
        self._meter.add_step(samples)
        return stops > 0

    def _accumulate(self, batch: Batch) -> tuple[torch.Tensor, float, float, float]:
        """Go through the batch in pieces, and backwards through all but the last.

        Gives the last one's loss, the sum and the count of all, and the factor that the gradients
        have so far, if any. The right one is known only once all ranks have counted.
        """
        recipe, rows = self._recipe, -(-len(batch["index"]) // self._pieces)
        pieces, carried, following = split_batch(batch, rows), recipe._carried, []
        total = count = 0.0
        factor = 1 / len(batch["index"]) if len(pieces) > 1 else 0
        for number, piece in enumerate(pieces):
            if carried is not None and factor:
                recipe._carried = carried[number * rows : (number + 1) * rows]
            is_last = piece is pieces[-1]
            with nullcontext() if is_last else getattr(self._forward, "no_sync", nullcontext)():
                with autocast(self._ranks.device, self._precision):
                    loss_sum, own = tally(recipe.loss(self._forward, piece), piece, "loss")
                if not is_last:
                    torch.autograd.backward(self._state.scaler.scale(loss_sum * factor))
            total, count = total + loss_sum.item(), count + own
            following += [] if recipe._carried is None else [recipe._carried]
        if following and factor:
            recipe._carried = torch.cat(following)
        return loss_sum, total, count, factor

    def _clip(self) -> torch.Tensor:
        """Gives a number that is finite if the gradient is."""
        dense = {p: p.grad for p in self._parameters if p.grad is not None and not p.grad.is_sparse}
        if limit := self._settings.clip_norm:
            return torch.nn.utils.clip_grad_norm_(list(dense), limit)
        return (
            torch.stack(torch._foreach_norm(list(dense.values()))).sum()
            if dense
            else torch.zeros(())
        )

    def _seed_step(self) -> None:
        seed = int(hash_key("step", self._settings.seed, self._state.step, self._ranks.rank))
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed >> 32)
        if self._ranks.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _report(self) -> None:
        state, steps = self._state, self._settings.steps
        line = {
            "step": state.step,
            "loss": state.loss_sum / (state.loss_count or 1),
            "peak_step": state.peak_step,
            "peak_loss": state.peak_loss,
            "learning_rate": float(state.optimizer.param_groups[0]["lr"]),
            **self._meter.take(steps - state.step),
        }
        state.loss_sum = state.loss_count = 0
        state.peak_loss = None
        if state.smoothed_loss is not None:
            line["smoothed_loss"] = state.smoothed_loss
        if self._ranks.is_first:
            with self._meter.paused(), evaluating(state.model):
                figures, text = self._recipe._report(state.model, line)
            _log.info("%s", printable_lines(f"{training_line(line, steps)}\n{text}".rstrip()))
            self._run.append_metrics({"kind": "train"} | line | figures)

    def _validate(self) -> bool:
        """Tells whether this step is the best so far."""
        state, recipe = self._state, self._recipe
        if self._val_loader is None:
            return False
        self._ranks.share_buffers(state.model)
        scores = evaluate(recipe, state.model, self._val_loader, self._ranks, self._precision)
        state.validation = {"step": state.step} | scores
        _log.info("%s", validation_line(state.validation))
        if self._ranks.is_first:
            self._run.append_metrics({"kind": "validation"} | state.validation)
            with evaluating(state.model):
                if example := recipe._example(state.model, self._val_loader):
                    _log.info("%s", printable_lines(example))
        if state.best is None or self._merit(scores) >= self._merit(state.best):
            state.best = state.validation
        return state.best is state.validation

    def _merit(self, scores: dict[str, Any]) -> float:
        value = scores[self._recipe.best_metric]
        if value is None:
            return -math.inf
        return float(value if self._recipe.higher_is_better else -value)

    def _checkpoint(self, batch: Batch) -> None:
        state = self._state
        # A buffer may hold infinity on purpose, as an attention mask does.
        is_spoilt = any(buffer.isnan().any() for buffer in state.model.buffers())
        if is_spoilt or not all(weight.isfinite().all() for weight in state.model.parameters()):
            self._fail("The weights are not finite", state.step, batch)
        if self._recipe._carried is not None:
            state.carried = self._ranks.gather_rows(self._recipe._carried)
        if self._ranks.is_first:
            state.save(self._run.checkpoint_path(state.step))
            self.prune()

    def _fail(self, problem: str, step: int, batch: Batch) -> NoReturn:
        index = batch["index"][batch["index"] >= 0].tolist()
        sources = self._state.loader_at(step - 1)._data.take(index).column(SOURCE).to_pylist()
        sources = list(dict.fromkeys(sources))
        saved = self._run.checkpoint_steps()
        advice = "Try a lower learning_rate."
        if saved:
            advice = (
                f"The last good checkpoint is {self._run.checkpoint_path(saved[-1])}. "
                "To go on from it with a lower learning_rate, start a new run with --init."
            )
        raise ShardlineError(f"{problem} at step {step}, on samples {', '.join(sources)}. {advice}")
