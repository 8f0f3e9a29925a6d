"""`sweep`: `shardline sweep`, from Python."""

import os
import signal
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from ...pipeline import Dataset
from ...pipeline.base.extras import missing_extra
from ..callbacks import Callback, Callbacks
from ..recipe import Recipe
from ..registry import named_recipe
from ..settings import SettingError
from ..setup.plan import Request
from ..train import make_request, show_progress


def sweep(
    recipe: type[Recipe] | str,
    data: Dataset | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    vary: Mapping[str, str | Sequence[Any]],
    trials: int,
    prune: bool = True,
    user: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
    **options: Any,
) -> dict[str, Any]:
    """Train until the folder `out` holds `trials` runs. Other keywords are those of `fit`.

    Gives a dict. `trials` counts the runs by status. Once a trial has finished, it also has the
    `best_run`, that run's `best` score, its varied `settings` and its `best_weights`.

    Example:
        vary = {"learning_rate": "1e-4..1e-2:log", "optimizer": ["adamw", "muon"]}
        print(sweep("ocr", "words", "runs/sweep", vary=vary, trials=20, steps=2000)["settings"])
    """
    kind = named_recipe(recipe)
    show_progress()
    request = make_request(kind, data, out, options)
    summary = run_sweep(kind, request, user, callbacks, vary, trials, prune)
    if summary["status"] == "stopped":
        signal.raise_signal(summary["signal"] or signal.SIGTERM)
    return summary


def run_sweep(
    kind: type[Recipe],
    request: Request,
    user: Mapping[str, Any] | None,
    callbacks: Sequence[Callback],
    vary: Mapping[str, str | Sequence[Any]],
    trials: int,
    prune: bool,
) -> dict[str, Any]:
    if not find_spec("optuna"):
        raise missing_extra("A sweep needs Optuna", "sweep")
    if trials < 1:
        raise SettingError(f"A sweep has at least one trial, not {trials}.")
    Callbacks(callbacks)  # Refused now, and not in each trial.
    import optuna

    from .trials import Sweep

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return Sweep(kind, request, vary, prune).run(trials, user or {}, callbacks)
