"""The training loop that all recipes share.

    next batch ─▶ step ─┬─ every log_every         a line for the console and metrics.jsonl
        ▲               ├─ every validate_every    validate, and note the best
        └───────────────┴─ every checkpoint_every  save, as at a new best, a stop and the end

On a GPU a step's loss is read during the next step, so that the device's queue never runs dry.
Every rank runs this loop, and only rank 0 writes.
"""

import logging
import math
from collections import deque
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any, NoReturn

import torch

from ...pipeline import Loader
from ...pipeline.base.batch import Batch
from ...pipeline.base.printing import printable_lines
from ...pipeline.errors import ShardlineError
from ...pipeline.fields.columns import SOURCE
from ..abilities import CarriesState, Reports
from ..base.pictures import read_picture
from ..base.ranks import Ranks
from ..base.readback import steps_ahead
from ..base.reduction import add_sums
from ..base.signals import StopRequest
from ..base.speedups import Autotuning, cuda_speedups
from ..callbacks import Callbacks
from ..recipe import ability, pretrain_steps
from ..runs.folder import RunFolder
from .evaluation import evaluate, evaluating, first_batch
from .gradients import Gradients
from .lookahead import Lookahead
from .progress import Meter, training_line, validation_line
from .state import TrainingState

_SMOOTHING = 0.001

_log = logging.getLogger(__name__)


class Trainer:
    def __init__(
        self, state: TrainingState, val: Loader | None, run: RunFolder, ranks: Ranks, precision: str
    ) -> None:
        self.callbacks = Callbacks()
        self.ending: str | None = None  # The status, if the run ends before its last step.
        self._state = state
        self._recipe = state.recipe
        self._lanes = ability(state.recipe, CarriesState)
        self._reports = ability(state.recipe, Reports)
        self._settings = state.recipe.settings
        self._val_loader = val
        self._run = run
        self._ranks = ranks
        self._precision = precision
        self._gradients = Gradients(state, ranks, precision)
        self._autotuning = Autotuning("autotune" in cuda_speedups(self._settings, ranks.device))
        self._unread: deque[tuple[int, torch.Tensor, Callable[[], list[float]]]] = deque()
        self._is_stopped = False  # Whether any rank has been asked to stop.
        self._parts: dict[str, Any] = {}  # This rank's, since all ranks' were last added up.
        self._meter = Meter()
        if state.carried is not None:
            self._lanes.carried = state.carried[ranks.rank :: ranks.size].to(ranks.device)
        if state.smoothed_loss is None:
            state.smoothed_loss = self._reports.initial_smoothed_loss

    def train(self, stop: StopRequest) -> None:
        """Run to the last step, or until asked to stop. Either way a checkpoint is the end."""
        state, settings = self._state, self._settings
        if state.owes_validation:
            self._validate(stop)
            self._checkpoint()
        with closing(Lookahead(state, stop)) as batches:
            is_ready = batches.fill(1 + steps_ahead(self._ranks.device), self._ranks)
            is_over = self._ends_early() or state.step >= settings.steps or not is_ready
            while not is_over:
                with self._meter.waiting_for_data():
                    batch = batches.take()
                self.step(batch, stop)
                self.callbacks.tell("on_step", state.step)
                is_last = state.step == settings.steps
                is_over = is_last or self._is_stopped
                reports = is_over or state.step % settings.log_every == 0
                validates = is_last or state.step % settings.validate_every == 0
                saves = is_over or state.step % settings.checkpoint_every == 0
                saves |= state.step in settings.milestones
                if not (reports or validates or saves):
                    continue
                self._read_figures()
                self._add_parts()
                if reports:
                    self._report()
                with self._meter.paused():
                    is_best = validates and self._validate(stop)
                    is_over |= self._ends_early() or state.owes_validation
                    if saves or is_best or is_over:
                        self._check_weights(batch)
                        self._checkpoint()
                        is_over = is_over or self._ends_early()
        stop.share_failure(self._ranks)

    def prune(self) -> None:
        best = [self._state.best["step"]] if self._state.best else []
        protected = {*self._settings.milestones, *best}
        self._run.prune_checkpoints(self._settings.keep_checkpoints, protected)

    def step(self, batch: Batch, stop: StopRequest) -> None:
        """One update, with no report, validation or checkpoint."""
        with self._autotuning.on(batch):
            figures = self._gradients.compute(batch, stop)
        self._unread.append((self._state.step + 1, batch["index"], figures))
        self._read_figures(leave=steps_ahead(self._ranks.device))
        add_sums(self._parts, self._gradients.parts)
        self._gradients.apply()
        self._state.step += 1

    def _read_figures(self, leave: int = 0) -> None:
        """Check and count the steps that have been queued, but for the last `leave`."""
        state = self._state
        while len(self._unread) > leave:
            step, index, read = self._unread.popleft()
            total, count, samples, stops, norm = read()
            if not math.isfinite(total):
                self._fail(f"The loss is {total}", step, index)
            if not state.scaler.is_enabled() and not math.isfinite(norm):  # A scaler expects it.
                self._fail("The gradient is not finite", step, index)
            if self._settings.loss_scale and not math.isfinite(norm):  # It may never recover.
                _log.warning("Step %d overflowed and is skipped. Lower loss_scale.", step)
            state.loss_sum += total
            state.loss_count += count
            if state.peak_loss is None or total / (count or 1) > state.peak_loss:
                state.peak_step, state.peak_loss = step, total / (count or 1)
            if state.smoothed_loss is not None and count:
                state.smoothed_loss += _SMOOTHING * (total / count - state.smoothed_loss)
            self._meter.add_step(samples)
            self._is_stopped |= stops > 0

    def _add_parts(self) -> None:
        own = {name: list(map(float, pair)) for name, pair in self._parts.items()}
        for parts in self._ranks.gather(own):
            add_sums(self._state.loss_parts, parts)
        self._parts = {}

    def _ends_early(self) -> bool:
        asked = self._ranks.gather(self.callbacks.ending)[0]
        self.ending = asked or ("finished" if self._state.has_stalled else None)
        return self.ending is not None

    def _report(self) -> None:
        state, steps = self._state, self._settings.steps
        line = {
            "step": state.step,
            "loss": state.loss_sum / (state.loss_count or 1),
            "peak_step": state.peak_step,
            "peak_loss": state.peak_loss,
            "learning_rate": float(state.optimizer.param_groups[0]["lr"]),
            **self._meter.means(steps - state.step),
        }
        for name, (total, count) in state.loss_parts.items():
            line[name] = total / (count or 1) if math.isfinite(total) else None
        state.loss_parts = {}
        state.loss_sum = state.loss_count = 0
        state.peak_loss, self._meter = None, Meter()
        if state.smoothed_loss is not None:
            line["smoothed_loss"] = state.smoothed_loss
        if self._ranks.is_first:
            with self._meter.paused(), evaluating(state.model):
                figures, text = self._reports.report(state.model, line)
            _log.info("%s", printable_lines(f"{training_line(line, steps)}\n{text}".rstrip()))
            self._run.append_metrics({"kind": "train"} | line | figures)
            with self._meter.paused():
                self.callbacks.tell("on_log", state.step, line | figures)

    def _validate(self, stop: StopRequest) -> bool:
        """Tells whether this step is the best so far."""
        with self._state.average.applied():
            return self._score(stop)

    def _score(self, stop: StopRequest) -> bool:
        state, recipe = self._state, self._recipe
        if self._val_loader is None:
            return False
        self._ranks.share_buffers(state.model)
        batches = stop.until_made(self._val_loader)
        scores = evaluate(recipe, state.model, batches, self._ranks, self._precision)
        state.owes_validation = self._ranks.sum([stop.is_made])[0] > 0
        if state.owes_validation:
            return False
        state.validation = {"step": state.step} | scores
        _log.info("%s", validation_line(state.validation))
        if self._ranks.is_first:
            self._run.append_metrics({"kind": "validation"} | state.validation)
        self.callbacks.tell("on_validation", state.step, dict(state.validation))
        is_shown = self._ranks.is_first and isinstance(recipe, Reports)
        if is_shown and (first := stop.attempt(partial(first_batch, self._val_loader))):
            self._show(first)
        score, best = self._goodness(scores), self._goodness(state.best or scores)
        is_fresh = not state.best or score > best or state.step <= pretrain_steps(recipe)
        state.stale_validations = 0 if is_fresh else state.stale_validations + 1
        if score >= best:
            state.best = state.validation
        return state.best is state.validation

    def _show(self, batch: Batch) -> None:
        model, step = self._state.model, self._state.step
        with evaluating(model):
            text, pictures = (
                self._reports.example_text(model, batch),
                self._reports.images(model, batch),
            )
        if text:
            _log.info("%s", printable_lines(text))
        files = {n: self._run.add_picture(n, read_picture(x), step) for n, x in pictures.items()}
        if files:
            self.callbacks.tell("on_images", step, files)

    def _goodness(self, scores: dict[str, Any]) -> float:
        value = scores[self._recipe.best_metric]
        sign = 1 if self._recipe.higher_is_better else -1
        return -math.inf if value is None else float(sign * value)

    def _check_weights(self, batch: Batch) -> None:
        state = self._state
        # A buffer may hold infinity on purpose, as an attention mask does.
        is_spoilt = any(buffer.isnan().any() for buffer in state.model.buffers())
        if is_spoilt or not all(weight.isfinite().all() for weight in state.model.parameters()):
            self._fail("The weights are not finite", state.step, batch["index"])

    def _note_damaged(self) -> None:
        loaders = [*self._state.loaders.values(), self._val_loader]
        own = [each for loader in loaders if loader is not None for each in loader.skipped]
        found = chain(self._state.damaged, *self._ranks.gather(own))
        errors = {
            each["error"]: each["source"] for each in found
        }  # Each names its file and sample.
        self._state.damaged = [{"source": name, "error": text} for text, name in errors.items()]

    def _checkpoint(self) -> None:
        state = self._state
        self._note_damaged()
        if self._lanes.carried is not None:
            state.carried = self._ranks.gather_rows(self._lanes.carried)
        if self._ranks.is_first:
            state.save(path := self._run.checkpoint_path(state.step))
            self.prune()
            self.callbacks.tell("on_checkpoint", state.step, path)

    def _fail(self, problem: str, step: int, index: torch.Tensor) -> NoReturn:
        samples = self._state.loader_at(step - 1).data.take(index[index >= 0].numpy())
        sources = dict.fromkeys(samples.column(SOURCE).to_pylist())
        advice = "Try a lower learning_rate."
        if saved := self._run.latest_checkpoint():
            advice = f"The last good checkpoint is {saved}. To go on from it with a lower "
            advice += "learning_rate, start a new run with --init."
        raise ShardlineError(f"{problem} at step {step}, on samples {', '.join(sources)}. {advice}")
