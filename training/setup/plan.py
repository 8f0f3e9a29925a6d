"""Settle a run's settings from the request, the preset, the data and any earlier launch.

A setting comes from the last of these that has it:

    a new run     the `Settings` class, the preset, what the recipe finds in the data, the request
    a resume      the run's record, the request

A resume may change the `may_change` settings. A change to another, the data or the transforms is
refused by name.
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ...pipeline import Dataset
from ...pipeline.base.disk import hash_file
from ...pipeline.dataset import as_of, folder_of, view_of
from ...pipeline.errors import ShardlineError
from ...pipeline.remote.urls import Place
from ...pipeline.transforms.base import describe_transform
from ..abilities import Presets, Pretrains
from ..base.hardware import choose_precision, default_threads
from ..base.ranks import Ranks
from ..lineage.descriptions import describe_data
from ..recipe import Recipe, presets_of, pretrain_steps, training_transforms
from ..registry import recipe_file, recipe_name
from ..runs.builtin import recorded_name
from ..runs.folder import find_weights
from ..runs.mirror import working_folder
from ..runs.schemas import TrainerData, TrainerRecord
from ..runs.weights import read_weights
from ..settings import SettingError, fixed_settings, is_resident, make_settings, patience
from .splits import RunData, choose_data

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for. On a resume, settings and `where` default to the recorded ones."""

    data: Dataset
    run: Place
    val: Dataset | None = None
    pretrain: Dataset | None = None
    where: str | None = None
    preset: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    epochs: int | None = None
    init: Path | None = None
    backend: str = "auto"
    hw_decoder_load: float | None = None
    device: str = "auto"
    precision: str = "auto"
    workers: int = 2


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    data: RunData
    record: dict[str, Any]  # What run.json says about how the run is set up.


def plan_run(
    recipe_type: type[Recipe], request: Request, earlier: TrainerRecord | None, ranks: Ranks
) -> Plan:
    name, presets = recipe_name(recipe_type), presets_of(recipe_type)
    if earlier:
        _refuse_changes(request.run, earlier, {"recipe": name})
    if request.epochs is not None and ("steps" in request.settings or request.epochs < 1):
        raise SettingError("Give a positive number of steps or of epochs, not both.")
    preset = request.preset or (earlier["preset"] if earlier else "quick")
    if preset not in presets:
        raise SettingError(f"{name} has no preset {preset!r}. Choose from {', '.join(presets)}.")
    if earlier:
        request = _as_started(request, earlier["data"])
    dataset = request.data
    defaults = earlier["settings"] if earlier else default_settings(recipe_type, preset, request)
    recipe = recipe_type(make_settings(recipe_type.Settings, {**defaults, **request.settings}))
    if not earlier:
        _check_phases(recipe, request)
    where = request.where or (earlier["data"]["where"] if earlier else None)
    chosen = dataset.where(where) if where else dataset
    is_remote = view_of(dataset).store.cache is not None
    in_few_shards = earlier["data"].get("holdout_in_few_shards", False) if earlier else is_remote
    data = choose_data(recipe, chosen, request.val, request.pretrain, in_few_shards)
    if patience(recipe.settings) and data.val is None:
        raise SettingError("early_stopping needs data to validate on. Name it with --val.")
    sides = {"val": request.val, "pretrain": request.pretrain}
    given = [each for each in (dataset, request.val, request.pretrain) if each is not None]
    execution = _execution(recipe, request, earlier["execution"] if earlier else {}, ranks)
    epoch_steps = _epoch_steps(recipe, data.train, execution["global_batch"])
    if data.pretrain is not None:
        _epoch_steps(recipe, data.pretrain, execution["global_batch"])
    is_open_ended = not earlier and "steps" not in request.settings
    if epochs := request.epochs or (is_open_ended and presets[preset].get("epochs")):
        steps = pretrain_steps(recipe) + epochs * epoch_steps
        recipe = recipe_type(replace(recipe.settings, steps=steps))
    if pretrain_steps(recipe) >= recipe.settings.steps:
        _log.warning("The run ends within its %d pretrain_steps.", pretrain_steps(recipe))
    init = {"path": recorded_name(request.init)} if request.init else None
    file = recipe_file(recipe_type)
    record: dict[str, Any] = {
        "recipe": name,
        "recipe_file": file and {"path": str(file), "hash": hash_file(file)},
        "preset": preset,
        "settings": asdict(recipe.settings),
        "data": {
            "path": str(folder_of(dataset)),
            "fingerprint": dataset.fingerprint,
            "commits": [commit for each in given for commit in view_of(each).store.commits],
            "where": where,
            "holdout_in_few_shards": in_few_shards,
            "train": describe_data(data.train),
            "val": data.val and describe_data(data.val),
            "pretrain": data.pretrain and describe_data(data.pretrain),
            "given": {side: describe_data(x) for side, x in sides.items() if x is not None},
            "shares": list(view_of(dataset).shares),
            "skipped": data.skipped,
        },
        "transforms": _describe_transforms(recipe, pretraining=False),
        "pretrain_transforms": data.pretrain and _describe_transforms(recipe, pretraining=True),
        "init": init,
        "execution": execution,
    }
    if earlier:
        record["init"] = init or earlier.get("init")
        before, after = (_identity(recipe_type, each) for each in (earlier, record))
        _refuse_changes(request.run, before, after)
        record["init"] = earlier.get("init")
        files = earlier.get("recipe_file") or {}, record["recipe_file"] or {}
        if files[0].get("hash") != files[1].get("hash"):
            _log.warning("The recipe's file has been edited since the run last trained.")
    return Plan(recipe, data, record)


def _as_started(request: Request, earlier: TrainerData) -> Request:
    """Without whatever has been appended to the datasets since the run began."""
    commits = earlier.get("commits") or [earlier["fingerprint"]]
    val, pretrain = (x if x is None else as_of(x, commits) for x in (request.val, request.pretrain))
    if (data := as_of(request.data, commits)) is not request.data:
        _log.info("Staying on %s as it was when the run began, before an append.", folder_of(data))
    return replace(request, data=data, val=val, pretrain=pretrain)


def default_settings(kind: type[Recipe], preset: str, request: Request) -> dict[str, Any]:
    """For a new run, before the user's own."""
    defaults = {name: value for name, value in presets_of(kind)[preset].items() if name != "epochs"}
    if issubclass(kind, Presets):
        origin = read_weights(find_weights(request.init))[1] if request.init else {}
        init = origin.get("settings", {}) if origin.get("recipe") == recipe_name(kind) else {}
        defaults |= kind.defaults(request.data, request.settings, init, preset)
    if issubclass(kind, Pretrains) and request.pretrain is None:
        defaults["pretrain_steps"] = 0
    return defaults | kind.settings_from(request.data)


def _check_phases(recipe: Recipe, request: Request) -> None:
    if request.pretrain is None and pretrain_steps(recipe):
        raise SettingError("pretrain_steps needs a dataset. Name it with --pretrain.")
    if request.pretrain is not None and not pretrain_steps(recipe):
        raise SettingError("--pretrain needs a recipe whose setting pretrain_steps is above 0.")


def _epoch_steps(recipe: Recipe, data: Dataset, global_batch: int) -> int:
    if recipe.settings.drop_last and len(data) < global_batch:
        raise ShardlineError(f"With drop_last, {len(data)} samples do not make one batch.")
    return (math.floor if recipe.settings.drop_last else math.ceil)(len(data) / global_batch)


def _execution(
    recipe: Recipe, request: Request, earlier: Mapping[str, Any], ranks: Ranks
) -> dict[str, Any]:
    """Threads, precision and backend all change the last bits, so a resume reuses them."""
    asked = request.precision
    precision = earlier.get("precision", "auto") if asked == "auto" else asked
    batch_size, accumulate = recipe.settings.batch_size, recipe.settings.accumulate
    # A rank's share of the cores depends on how many ranks there are.
    threads = earlier.get("threads") if earlier.get("ranks") == ranks.size else None
    backend = "native" if is_resident(recipe.settings) else earlier.get("backend", "auto")
    execution = {
        "device": ranks.device.type,
        "precision": choose_precision(precision, ranks.device),
        "backend": backend if request.backend == "auto" else request.backend,
        "threads": recipe.settings.threads or threads or default_threads(),
        "ranks": ranks.size,
        "global_batch": earlier.get("global_batch", batch_size * accumulate * ranks.size),
    }
    load = request.hw_decoder_load  # A GPU's two JPEG decoders round differently.
    if load is not None or "hw_decoder_load" in earlier:
        execution["hw_decoder_load"] = earlier["hw_decoder_load"] if load is None else load
    if execution["global_batch"] % ranks.size:
        raise ShardlineError(
            f"{request.run} has a global batch of {execution['global_batch']}, which "
            f"{ranks.size} ranks cannot share evenly. Use a number of ranks that divides it."
        )
    if earlier and (changes := _differences(earlier, execution)):
        _log.warning("Not bit for bit as an unbroken run, since: %s.", "; ".join(changes))
    return execution


def _describe_transforms(recipe: Recipe, pretraining: bool) -> list[dict[str, Any]]:
    transforms = training_transforms(recipe, pretraining)
    if not isinstance(transforms, list | tuple):
        raise ShardlineError("A recipe's transforms() gives a list, even of one transform.")
    return [describe_transform(each) for each in transforms]


def _identity(recipe_type: type[Recipe], record: Mapping[str, Any]) -> dict[str, Any]:
    """What makes a run the same run. Datasets may move, as long as their content stays."""

    def content(data: dict[str, Any] | None) -> str | None:
        return None if data is None else f"{data['fingerprint']} ({data['samples']:,} samples)"

    return {
        "preset": record["preset"],
        **fixed_settings(make_settings(recipe_type.Settings, record["settings"])),
        "training data": content(record["data"]["train"]),
        "validation data": content(record["data"]["val"]),
        "pretraining data": content(record["data"].get("pretrain")),
        "weights of the mix": record["data"].get("shares", []),
        "transforms": record["transforms"],
        "init": (record.get("init") or {}).get("path"),
    }


def _differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    changed = [name for name in after if before.get(name) != after[name]]
    return [f"{name} was {before.get(name)} and is now {after[name]}" for name in changed]


def _refuse_changes(run: Place, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
    if changes := _differences(before, after):
        listed = "".join(f"\n  {change}" for change in changes)
        raise ShardlineError(
            f"{run} holds a run that differs from this command:{listed}\n"
            "Repeat the first command, or choose another --run; "
            f"--init {working_folder(run)} keeps the weights."
        )
