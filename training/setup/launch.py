"""Start or continue a run, and keep its record up to date.

    Request ─▶ plan_run ─▶ Plan ─▶ build_state ─▶ TrainingState ─▶ Trainer ─▶ model.safetensors
               settings,           loaders, model,  with the last
               splits              optimiser        checkpoint

Whatever can be refused is refused before anything is written to the run's folder.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ...pipeline.errors import ShardlineError
from ...pipeline.remote.retries import default_patience
from ...pipeline.remote.urls import Url
from ...pipeline.store.damaged import DamagedSample
from ..abilities import Calibrates
from ..base.hardware import choose_device, keep_freed_memory
from ..base.ranks import join_ranks
from ..base.signals import StopRequest
from ..base.speedups import allowing_tf32, cuda_speedups
from ..callbacks import Callback, Callbacks, RunContext
from ..lineage.descriptions import describe_failure, describe_origin, describe_training, plain
from ..lineage.phases import describe_graph, record_phase
from ..lineage.records import Recording
from ..loop.state import TrainingState
from ..loop.trainer import Trainer
from ..recipe import Recipe, pretrain_steps
from ..registry import recipe_file
from ..runs.best import best_weights, remark_on_best
from ..runs.folder import RunFolder, find_weights
from ..runs.mirror import Mirror, working_folder
from ..runs.schemas import Lineage
from ..runs.weights import save_weights
from ..settings import own_setting
from .components import build_state
from .init import load_matching
from .plan import Plan, Request, plan_run

# Torch's words for two mistakes that our defaults bring out, and the way round each.
_ADVICE = {
    "view size is not compatible": "Use reshape or flatten for view, or set channels_last=false.",
    "more than 1 value per channel": "An epoch ended in a batch of one row. Set drop_last=true.",
}

# What only the rank that meets it can tell.
_OWN_TROUBLES = ("shardline.pipeline.remote", "shardline.pipeline.loading.damage")

_log = logging.getLogger(__name__)


def launch(
    recipe_type: type[Recipe],
    request: Request,
    user: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
) -> dict[str, Any] | None:
    """Train, and give a summary on rank 0. `user` holds the user's own keys, for the record."""
    run, events = RunFolder(working_folder(request.run)), Callbacks(callbacks)
    mirror = Mirror(request.run, run) if isinstance(request.run, Url) else None
    with join_ranks(choose_device(request.device)) as ranks, ExitStack() as stack:
        stack.push(_add_advice)
        if not ranks.is_first:
            logging.getLogger("shardline").setLevel(logging.ERROR)
            for name in _OWN_TROUBLES:
                logging.getLogger(name).setLevel(logging.WARNING)
        if mirror:
            mirror.fetch(ranks)
        earlier = run.resumable_record()
        plan = plan_run(recipe_type, request, earlier, ranks)
        if patience := own_setting(plan.recipe.settings, "data_patience"):
            stack.enter_context(default_patience(patience))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(plan.record["execution"]["threads"])
        if ranks.device.type == "cpu":
            keep_freed_memory()
        if "tf32" in cuda_speedups(plan.recipe.settings, ranks.device):
            stack.enter_context(allowing_tf32())
        state, val_loader = build_state(plan, request.workers, ranks)
        if earlier is None and request.init:
            weights = find_weights(request.init)
            plan.record["init"] |= load_matching(plan.recipe, state.model, state.classes, weights)
            state.average.update(0)
            plan.record["init"] |= describe_origin(request.init)
        if ranks.is_first:
            stack.enter_context(run.locked())
        if run.resumable_record() != earlier:
            raise ShardlineError(f"Another process has just trained in {run.path}.")
        if earlier is not None:
            _resume(state, run)
        ranks.wait_for_all()  # Until all have read the folder, nobody writes to it.
        precision = plan.record["execution"]["precision"]
        trainer = Trainer(state, val_loader, run, ranks, precision)
        trainer.callbacks = events
        _announce(plan, state)
        stop, summary = stack.enter_context(StopRequest()), None
        if ranks.is_first:
            record = plan.record | _lineage(run, state, ranks.size, user or {})
            code = recipe_file(recipe_type)
            recording = Recording(run, record, earlier or Lineage(), state.step, code)
            uploading = mirror.uploading(stop) if mirror else nullcontext()
            summary = _train(trainer, state, run, recording, stop, uploading)
        else:
            trainer.train(stop)
        if stop.has_failed_together:
            ranks.wait_for_all()  # A launcher kills rank 0 as soon as any rank has failed.
        if isinstance(stop.failure, DamagedSample):
            _log.error("To go on without up to N damaged samples, add --set skip_damaged=N.")
        if stop.failure:
            raise stop.failure
        return summary


def _add_advice(kind: object, error: BaseException | None, traceback: object) -> None:
    for symptom, advice in _ADVICE.items():
        if error is not None and symptom in str(error):
            error.add_note(advice)


def _resume(state: TrainingState, run: RunFolder) -> None:
    state.load(run.checkpoint_path(run.checkpoint_steps()[-1]))
    steps = state.recipe.settings.steps
    if state.step > steps:
        raise ShardlineError(
            f"{run.path} is already at step {state.step}, past the {steps} asked for. "
            "Ask for more steps, or choose another --run."
        )
    _log.info("%s is at step %d of %d.", run.path, state.step, steps)


def _announce(plan: Plan, state: TrainingState) -> None:
    parameters = sum(parameter.numel() for parameter in state.model.parameters())
    counts = f"{parameters:,}", f"{len(plan.data.train):,}"
    val = f"{len(plan.data.val):,}" if plan.data.val else "none"
    how = "{device}, {precision}, {threads} threads".format_map(plan.record["execution"])
    _log.info("Training %s parameters on %s samples, validating on %s (%s).", *counts, val, how)


def _lineage(
    run: RunFolder, state: TrainingState, ranks: int, user: Mapping[str, Any]
) -> dict[str, Any]:
    recipe, pretrained = state.recipe, pretrain_steps(state.recipe)
    # The global batch never changes, so each phase's order holds from its first step on.
    start = {"epoch": 0, "position": 0}
    by_step = {1: state.pretrain_loader, pretrained + 1: state.loader}
    loaders = {step: loader for step, loader in by_step.items() if loader is not None}
    phases = [record_phase(run, loader, start, step) for step, loader in loaders.items()]
    loss = f"{type(recipe).__name__}.loss"
    training = describe_training(state.model, state.optimizer, loss, ranks)
    training["epoch"] = round(max(0, recipe.settings.steps - pretrained) / len(state.loader), 4)
    training["batch_size"] = phases[-1]["loader"]["batch_size"] // ranks
    # The main phase comes first, so that its columns match those of runs with only one.
    graph = describe_graph(list(loaders.values())[::-1])
    return {"training": training, "user": plain(user), "pipeline": graph, "feeds": phases}


def _train(
    trainer: Trainer,
    state: TrainingState,
    run: RunFolder,
    recording: Recording,
    stop: StopRequest,
    uploading: AbstractContextManager[None],
) -> dict[str, Any]:
    def record(status: str, **details: Any) -> dict[str, Any]:
        outcome = {"status": status, "step": state.step, **details}
        outcome |= {"validation": state.validation, "best": state.best}
        outcome |= {"damaged": state.damaged} if state.damaged else {}
        weights = run.model_path if status == "finished" else run.latest_checkpoint()
        recording.write(outcome, weights)
        if status != "running":
            trainer.callbacks.tell("on_end", state.step, dict(outcome))
        return outcome

    record("running")
    run.rewind_metrics(state.step)
    trainer.prune()
    with uploading:
        try:
            told = RunContext(
                path=run.path, record=recording.record, model=state.model, step=state.step
            )
            trainer.callbacks.start(told)
            trainer.train(stop)
            is_over = trainer.ending == "finished" or state.step >= state.recipe.settings.steps
            is_finished = is_over and not state.owes_validation
            with state.average.applied():
                is_finished = is_finished and _save_model(state, run.model_path, stop)
        except BaseException as error:
            record(**describe_failure(error))
            raise
        if is_finished:
            if state.has_stalled:
                _log.info(
                    "Ending early: no better score in %d validations.", state.stale_validations
                )
            outcome = record("finished")
        elif trainer.ending == "pruned":
            _log.info("Pruned at step %d.", state.step)
            outcome = record("pruned")
        else:
            _log.info("Stopped at step %d. Run the same command to continue.", state.step)
            failure = stop.failure and describe_failure(stop.failure)
            outcome = record(**failure) if failure else record("stopped", signal=stop.signal)
    weights = run.model_path if is_finished else run.latest_checkpoint()
    if remark := remark_on_best(state.recipe, outcome):
        _log.warning("%s", remark)
    outcome |= {"signal": stop.signal} if stop.signal else {}  # It may come in the last step.
    paths = {"weights": weights, "best_weights": best_weights(run)}
    return {"run": str(run.path), **outcome, **{key: x and str(x) for key, x in paths.items()}}


def _save_model(state: TrainingState, path: Path, stop: StopRequest) -> bool:
    """Unless the data that the recipe finishes on does not come."""
    recipe, model = state.recipe, state.model
    if isinstance(recipe, Calibrates):
        with closing(state.batches(lambda: state.step)) as batches:
            if (finished := stop.attempt(partial(recipe.finish, model, batches))) is None:
                return False
        recipe, model = finished
    save_weights(path, recipe, model.state_dict(), {"step": state.step, "classes": state.classes})
    return True
