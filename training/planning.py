"""Settle a run's settings from the request, the preset, the data and any earlier launch."""

import logging
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ..pipeline import Dataset
from ..pipeline.errors import ShardlineError
from .data import RunData, choose_data
from .hardware import choose_precision, default_threads
from .ranks import Ranks
from .recipe import Recipe
from .settings import SettingError, fixed_settings, make_settings

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for. On a resume, whatever is left out stays as it was recorded."""

    data: Path
    run: Path
    val: Path | None = None
    where: str | None = None
    preset: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    epochs: int | None = None
    init: Path | None = None
    backend: str = "auto"
    device: str = "auto"
    precision: str = "auto"
    workers: int = 2


@dataclass(frozen=True)
class Plan:
    recipe: Recipe[Any]
    data: RunData
    record: dict[str, Any]  # What run.json says about how the run is set up.


def plan_run(
    recipe_type: type[Recipe[Any]], request: Request, earlier: dict[str, Any] | None, ranks: Ranks
) -> Plan:
    if earlier and earlier["recipe"] != recipe_type.name:
        _refuse_changes(request.run, {"recipe": earlier["recipe"]}, {"recipe": recipe_type.name})
    preset = request.preset or (earlier["preset"] if earlier else "quick")
    if preset not in recipe_type.presets:
        choices = ", ".join(recipe_type.presets)
        raise SettingError(f"{recipe_type.name} has no preset {preset!r}. Choose from {choices}.")
    dataset = Dataset(request.data)
    defaults = {**recipe_type.presets[preset], **recipe_type.settings_from(dataset)}
    values = {**(earlier["settings"] if earlier else defaults), **request.settings}
    recipe = recipe_type(make_settings(recipe_type.settings_type, values))
    chosen = dataset.where(request.where) if request.where else dataset
    data = choose_data(recipe, chosen, Dataset(request.val) if request.val else None)
    execution = _execution(recipe, request, earlier["execution"] if earlier else {}, ranks)
    if request.epochs:
        steps = request.epochs * math.ceil(len(data.train) / execution["global_batch"])
        recipe = recipe_type(replace(recipe.settings, steps=steps))
    init = {"path": str(request.init.resolve())} if request.init else None
    record = {
        "recipe": recipe.name,
        "preset": preset,
        "settings": asdict(recipe.settings),
        "data": {
            "path": str(request.data.resolve()),
            "fingerprint": dataset.fingerprint,
            "where": request.where,
            "train": _describe(data.train),
            "val": data.val and _describe(data.val),
            "skipped": data.skipped,
        },
        "init": init,
        "execution": execution,
    }
    if earlier:
        record["init"] = init or earlier.get("init")
        before, after = (_identity(recipe_type, each) for each in (earlier, record))
        _refuse_changes(request.run, before, after)
        record["init"] = earlier.get("init")
    return Plan(recipe, data, record)


def _execution(
    recipe: Recipe[Any], request: Request, earlier: dict[str, Any], ranks: Ranks
) -> dict[str, Any]:
    """Threads, precision and backend all change the last bits, so a resume reuses them."""
    precision = (
        earlier.get("precision", "auto") if request.precision == "auto" else request.precision
    )
    execution = {
        "device": ranks.device.type,
        "precision": choose_precision(precision, ranks.device),
        "backend": earlier.get("backend", "auto") if request.backend == "auto" else request.backend,
        "threads": recipe.settings.threads or earlier.get("threads") or default_threads(),
        "ranks": ranks.size,
        "global_batch": earlier.get("global_batch", recipe.settings.batch_size * ranks.size),
    }
    if execution["global_batch"] % ranks.size:
        raise ShardlineError(
            f"{request.run} has a global batch of {execution['global_batch']}, which "
            f"{ranks.size} ranks cannot share evenly. Use a number of ranks that divides it."
        )
    if earlier and (changes := _differences(earlier, execution)):
        _log.warning("Not bit for bit as an unbroken run, since: %s.", "; ".join(changes))
    return execution


def _describe(data: Dataset) -> dict[str, Any]:
    return {"path": str(data._folder), "fingerprint": data.fingerprint, "samples": len(data)}


def _identity(recipe_type: type[Recipe[Any]], record: dict[str, Any]) -> dict[str, Any]:
    """What makes a run the same run. Datasets may move, as long as their content stays."""

    def content(data: dict[str, Any] | None) -> str | None:
        return None if data is None else f"{data['fingerprint']} ({data['samples']:,} samples)"

    return {
        "preset": record["preset"],
        **fixed_settings(make_settings(recipe_type.settings_type, record["settings"])),
        "training data": content(record["data"]["train"]),
        "validation data": content(record["data"]["val"]),
        "init": (record.get("init") or {}).get("path"),
    }


def _differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    return [
        f"{name} was {before.get(name)} and is now {value}"
        for name, value in after.items()
        if before.get(name) != value
    ]


def _refuse_changes(run: Path, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
    if changes := _differences(before, after):
        listed = "".join(f"\n  {change}" for change in changes)
        raise ShardlineError(
            f"{run} holds a run that differs from this command:{listed}\n"
            f"Repeat the first command, or choose another --run; --init {run} keeps the weights."
        )
