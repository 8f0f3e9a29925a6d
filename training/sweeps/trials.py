"""Run a sweep's trials, one after another, and prune the poor ones."""

import json
import logging
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, asdict, replace
from typing import Any

import optuna
from optuna.trial import TrialState

from ...pipeline.base.disk import OUT_OF_ROOM
from ...pipeline.remote.urls import local_path
from ..base.hardware import choose_device
from ..base.ranks import Ranks
from ..callbacks import Callback, RunContext
from ..lineage.descriptions import describe_failure
from ..recipe import Recipe
from ..runs.best import best_weights
from ..runs.folder import RunFolder
from ..settings import SettingError, defaults_of
from ..setup.launch import launch
from ..setup.plan import Plan, Request, default_settings, plan_run
from .journal import Journal
from .space import Space, parse_space, valid_point

_VALIDATIONS = 10  # Of each trial at least, unless the user has set validate_every.
_MOST_DEATHS = 3  # Of a trial's processes without a new checkpoint, as for lack of memory.
_STATUSES = {TrialState.COMPLETE: "finished", TrialState.PRUNED: "pruned"}
_STATUSES |= {TrialState.FAIL: "failed", TrialState.RUNNING: "running"}

_log = logging.getLogger(__name__)


class Sweep:
    """Refuses whatever it can before the first trial. `request.run` is the sweep's folder."""

    def __init__(
        self, kind: type[Recipe], request: Request, vary: Mapping[str, Any], prune: bool
    ) -> None:
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            raise SettingError(
                "A trial has one rank. Start the sweep once for each device instead."
            )
        self._kind, self._space = kind, parse_space(kind.Settings, vary)
        plan = _plan(kind, request, self._space)
        recipe, settings = plan.recipe, plan.recipe.settings
        every = min(settings.validate_every, max(1, settings.steps // _VALIDATIONS))
        self._request = replace(request, settings={"validate_every": every, **request.settings})
        self._metric, self._seed = recipe.best_metric, 0 if "seed" in vary else settings.seed
        # At a fifth of the steps and at three fifths, only the best third so far go on.
        halving = optuna.pruners.SuccessiveHalvingPruner(2 * max(1, settings.steps // 10), 3)
        self._journal = Journal(
            local_path(request.run),
            "maximize" if recipe.higher_is_better else "minimize",
            halving if prune else optuna.pruners.NopPruner(),
        )
        defaults = {name: x for name, x in defaults_of(kind.Settings).items() if x is not MISSING}
        self._journal.agree_on(_identity(plan, request, self._space), _as_stored(defaults))

    def run(
        self, trials: int, user: Mapping[str, Any], callbacks: Sequence[Callback]
    ) -> dict[str, Any]:
        """Until no trial is left for this process, or a signal stops one."""
        user = {"sweep": self._journal.root.resolve().name, **user}
        while True:
            with self._journal.claim(trials, self._space, self._seed) as trial:
                if trial is None:
                    return self._summary()
                values = ", ".join(f"{name}={value}" for name, value in trial.params.items())
                _log.info("Trial %d (%d in all): %s", trial.number, trials, values)
                outcome = self._outcome(trial, user, callbacks)
                if outcome["status"] == "stopped":
                    trial.set_user_attr("began_at", [])
                else:
                    self._conclude(trial, outcome)
                if "signal" in outcome:
                    return self._summary() | {"status": "stopped", "signal": outcome["signal"]}

    def _outcome(
        self, trial: Any, user: Mapping[str, Any], callbacks: Sequence[Callback]
    ) -> Mapping[str, Any]:
        run = RunFolder(self._journal.run_path(trial.number))
        began_at = [*trial.user_attrs.get("began_at", []), max(run.checkpoint_steps(), default=0)]
        if began_at.count(began_at[-1]) > _MOST_DEATHS:
            return {"status": "failed", "error": f"Its process died {_MOST_DEATHS} times."}
        trial.set_user_attr("began_at", began_at)
        settings = {**self._request.settings, **trial.params}
        request = replace(self._request, run=run.path, settings=settings)
        try:
            if run.record_path.exists() and run.record().get("status") in ("finished", "pruned"):
                return run.record()  # Only the journal had not been told.
            return (
                launch(self._kind, request, user, [_Pruning(trial, self._metric), *callbacks]) or {}
            )
        except Exception as error:
            if isinstance(error, OSError) and error.errno in OUT_OF_ROOM:
                trial.set_user_attr("began_at", [])
                raise  # Every other trial would fail too. This one goes on once there is room.
            return describe_failure(error)

    def _conclude(self, trial: Any, outcome: Mapping[str, Any]) -> None:
        study, score = self._journal.study, (outcome.get("best") or {}).get(self._metric)
        if outcome["status"] == "pruned":
            study.tell(trial, state=TrialState.PRUNED)
        elif score is not None:
            study.tell(trial, score)
        else:
            error = outcome.get("error", f"Its {self._metric} was never finite.")
            _log.warning("Trial %d failed, and the sweep goes on. %s", trial.number, error)
            trial.set_user_attr("error", error)
            study.tell(trial, state=TrialState.FAIL)

    def _summary(self) -> dict[str, Any]:
        study, path = self._journal.study, self._journal.run_path
        counts = Counter(_STATUSES[each.state] for each in study.trials)
        status = "running" if counts["running"] else "finished" if counts["finished"] else "failed"
        summary: dict[str, Any] = {"sweep": str(self._journal.root), "status": status}
        summary["trials"] = {name: counts[name] for name in _STATUSES.values()}
        failed = study.get_trials(states=[TrialState.FAIL])
        if errors := {path(each.number).name: each.user_attrs.get("error") for each in failed}:
            summary["errors"] = errors
        if counts["finished"]:
            best = study.best_trial
            weights = best_weights(RunFolder(path(best.number)))
            summary |= {"best_run": str(path(best.number)), "best": {self._metric: best.value}}
            summary |= {"settings": best.params, "best_weights": weights and str(weights)}
        return summary


class _Pruning(Callback):
    def __init__(self, trial: Any, metric: str) -> None:
        self._trial, self._metric = trial, metric

    def on_start(self, run: RunContext) -> None:
        self._stop_if_pruned(run)  # A kill may have come just after its last checkpoint.

    def on_validation(self, run: RunContext, scores: Mapping[str, Any]) -> None:
        """After a kill, steps come again, and the journal holds what was decided at them."""
        trial, score = self._trial, scores[self._metric]
        is_new = run.step > trial.user_attrs.get("reported", 0)
        if is_new and "pruned_at" not in trial.user_attrs:
            trial.report(math.nan if score is None else score, run.step)
            if run.step < run.record["settings"]["steps"] and trial.should_prune():
                trial.set_user_attr("pruned_at", run.step)
            trial.set_user_attr("reported", run.step)
        self._stop_if_pruned(run)

    def _stop_if_pruned(self, run: RunContext) -> None:
        if run.step >= self._trial.user_attrs.get("pruned_at", math.inf):
            run.stop(pruned=True)


def _plan(kind: type[Recipe], request: Request, space: Space) -> Plan:
    """Of a typical trial."""
    if both := sorted(space.keys() & request.settings.keys()):
        raise SettingError(f"{both[0]} is both set and varied.")
    fixed = default_settings(kind, request.preset or "quick", request) | dict(request.settings)
    settings = {**request.settings, **valid_point(kind.Settings, fixed, space)}
    ranks = Ranks(0, 1, choose_device(request.device))
    plan = plan_run(kind, replace(request, settings=settings), None, ranks)
    if plan.data.val is None:
        raise SettingError(
            "A sweep compares validations, and there is no data for them: use --val."
        )
    return plan


def _identity(plan: Plan, request: Request, space: Space) -> dict[str, Any]:
    """What all trials share. Processes may differ in their device and threads."""
    record, own = plan.record, ("threads", "speedups", "resident", "torch_compile", "log_every")
    data = {name: (record["data"][name] or {}).get("fingerprint") for name in ("train", "val")}
    settings = asdict(plan.recipe.settings)
    identity = {name: x for name, x in settings.items() if name not in (*own, *space)}
    identity |= {"--vary": space, "--data": data, "--init": record["init"]}
    identity |= {"recipe": record["recipe"], "--epochs": request.epochs}
    return _as_stored(identity)


def _as_stored(values: dict[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(values)))
