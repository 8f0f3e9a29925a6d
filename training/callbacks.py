"""Code of your own that `fit` calls as a run goes on.

    on_start ─▶ step, on_step ─┬─ on_log
                  ▲            ├─ on_validation, on_images
                  └────────────┴─ on_checkpoint ─▶ on_end

Callbacks watch a run, and may end it. Only rank 0 calls them, and no checkpoint holds their state,
so whatever changes the model belongs in the recipe.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any

from torch import nn

from ..pipeline.errors import ShardlineError

_REST = 10  # After a failure, a logger is left alone for this many times as long as that took.

_log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class RunContext:
    """The run that a callback is told about. The trainer makes it.

    Attributes:
        path: The run's folder.
        record: What run.json says of this launch, such as its "settings".
        model: The network that is being trained.
        step: The number of steps so far.

    Example:
        class Announce(Callback):
            def on_checkpoint(self, run, file):
                print(f"{run.path.name} is safe up to step {run.step}.")
    """

    path: Path
    record: Mapping[str, Any]
    model: nn.Module
    step: int
    _ending: str | None = field(default=None, init=False)  # The status that `stop` has asked for.

    def stop(self, *, pruned: bool = False) -> None:
        """End the run at the first checkpoint, log line or validation from this step on.

        The run then counts as finished. A `pruned` one gets that status, and no model.safetensors.
        """
        self._ending = "pruned" if pruned else "finished"


class Callback:
    """Override the events that you need. An exception in one ends the run.

    Example:
        class GoodEnough(Callback):
            def on_validation(self, run, scores):
                if scores["word_accuracy"] > 0.9:
                    run.stop()

        fit("ocr", "words", "runs/first", callbacks=[GoodEnough()])
    """

    def on_start(self, run: RunContext) -> None:
        """Called when training starts. On a resume, `run.step` is the checkpoint's step."""

    def on_step(self, run: RunContext) -> None:
        """Called after each update of the weights. A GPU may still be working on it."""

    def on_log(self, run: RunContext, line: Mapping[str, Any]) -> None:
        """Called with each training line that is written to metrics.jsonl."""

    def on_validation(self, run: RunContext, scores: Mapping[str, Any]) -> None:
        """Called after each validation. A score that is not finite is None."""

    def on_images(self, run: RunContext, files: Mapping[str, Path]) -> None:
        """Called with the recipe's sample pictures, as PNG files by name."""

    def on_checkpoint(self, run: RunContext, file: Path) -> None:
        """Called once a checkpoint is written. The file may be deleted at a later checkpoint."""

    def on_end(self, run: RunContext, outcome: Mapping[str, Any]) -> None:
        """Called however training ends. `outcome` has "status", "step", "validation" and "best"."""


class Logger(Callback):
    """A callback whose exceptions cause a warning, and never end the run.

    If `on_start` fails, the logger is off until the next launch. After any other failure it is
    skipped for a while, so that a server that does not answer cannot take much of the run's time.

    Example:
        class ToDashboard(Logger):
            def on_log(self, run, line):
                requests.post(DASHBOARD, json=dict(line), timeout=5)
    """


class Callbacks:
    """Tells a launch's callbacks of each event. Only rank 0 starts it; until then it is idle."""

    def __init__(self, callbacks: Sequence[Callback] = ()) -> None:
        if not isinstance(callbacks, Sequence) or any(
            not isinstance(each, Callback) for each in callbacks
        ):
            raise ShardlineError(f"callbacks is a list of Callback objects, not {callbacks!r}.")
        self._callbacks = callbacks
        self._run: RunContext | None = None
        self._resting_until: dict[int, float] = {}

    @property
    def ending(self) -> str | None:
        return self._run._ending if self._run else None  # noqa: SLF001

    def start(self, run: RunContext) -> None:
        self._run = run if self._callbacks else None
        self.tell("on_start", run.step)

    def tell(self, event: str, step: int, *details: Any) -> None:
        if self._run is None:
            return
        self._run.step = step
        for number, callback in enumerate(self._callbacks):
            began, until = monotonic(), self._resting_until.get(number, -math.inf)
            if began < until and (event != "on_end" or until == math.inf):
                continue
            try:
                getattr(callback, event)(self._run, *details)
            except Exception as error:
                if not isinstance(callback, Logger):
                    raise
                if number not in self._resting_until:
                    name = type(callback).__name__
                    _log.warning("%s failed at step %d. Training goes on. %r", name, step, error)
                rest = math.inf if event == "on_start" else _REST * (monotonic() - began)
                self._resting_until[number] = monotonic() + rest
