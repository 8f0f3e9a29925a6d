"""Decide which samples a run trains and validates on."""

import logging
from dataclasses import dataclass
from typing import Any

from ..pipeline import Dataset
from ..pipeline.errors import ShardlineError
from .recipe import Recipe

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunData:
    train: Dataset
    val: Dataset | None
    skipped: dict[str, int]


def choose_data(recipe: Recipe[Any], data: Dataset, val: Dataset | None) -> RunData:
    recipe.check(data)
    if not len(data):
        raise ShardlineError(f"No sample of {data._folder} matches --where.")
    train = data
    if {"val", "test"} & set(data._splits()):
        train = data.where("split IS NULL OR split NOT IN ('val', 'test')")
    if not len(train):
        raise ShardlineError(
            f"Every sample of {data._folder} is in a val or test split, which training leaves out. "
            "To train on them, pack them with --split train."
        )
    if val is not None:
        recipe.check(val)
        val = val.split("val") if "val" in val._splits() else val
    elif "val" in data._splits():
        val = data.split("val")
    else:
        settings = recipe.settings
        rest, held = train.holdout(min(settings.holdout, settings.holdout_limit / len(train)))
        train, val = (rest, held) if len(rest) and len(held) else (train, None)
    train, skipped = recipe.trainable(train)
    reasons = "; ".join(f"{count:,} {reason}" for reason, count in skipped.items())
    if not len(train):
        raise ShardlineError(
            f"No sample of {data._folder} can be trained on: {reasons}. "
            f"See the settings in `shardline train {recipe.name} --help`."
        )
    if skipped:
        _log.warning("Leaving out of training: %s.", reasons)
    return RunData(train, val, skipped)
