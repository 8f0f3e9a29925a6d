"""Decide which samples a run trains and validates on."""

import logging
from dataclasses import dataclass
from functools import partial

from ...pipeline import Dataset
from ...pipeline.dataset import folder_of, view_of
from ...pipeline.errors import ShardlineError
from ..abilities import PreparesData
from ..base.classes import check_classes, class_names
from ..base.holdout import holdout
from ..recipe import Recipe, ability
from ..registry import recipe_name

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunData:
    train: Dataset
    val: Dataset | None
    skipped: dict[str, int]
    pretrain: Dataset | None


def choose_data(
    recipe: Recipe, data: Dataset, val: Dataset | None, pretrain: Dataset | None, few_shards: bool
) -> RunData:
    preparation = ability(recipe, PreparesData)
    train = _training_rows(preparation, data)
    if val is not None:
        preparation.check_data(val)
        check_classes(class_names(data), val)
        if unseen := [name for name in ("val", "test") if name in view_of(val).splits()]:
            val = val.split(unseen[0])
    elif "val" in view_of(data).splits():
        val = data.split("val")
    else:
        train, val = preparation.holdout(train, partial(holdout, recipe.settings, few_shards))
    train, skipped = _trainable(recipe, train)
    if pretrain is not None:
        pretrain = _trainable(recipe, _training_rows(preparation, pretrain))[0]
    return RunData(train, None if val is None else preparation.view(val, False), skipped, pretrain)


def _training_rows(preparation: PreparesData, data: Dataset) -> Dataset:
    preparation.check_data(data)
    if not len(data):
        raise ShardlineError(f"No sample of {folder_of(data)} is chosen: none matches --where.")
    train, splits = data, set(view_of(data).splits())
    if {"val", "test"} & splits:
        train = data.where("split IS NULL OR split NOT IN ('val', 'test')")
    if odd := sorted(splits - {"train", "val", "test"}):
        names = ", ".join(odd)
        _log.warning("Training on these splits too: %s. --where can leave them out.", names)
    if not len(train):
        raise ShardlineError(
            f"Every sample of {folder_of(data)} is in a val or test split, which training leaves "
            "out. To train on them, pack them under another name or, for words and stereo, with "
            "--split train."
        )
    return train


def _trainable(recipe: Recipe, data: Dataset) -> tuple[Dataset, dict[str, int]]:
    train, skipped = ability(recipe, PreparesData).trainable(data)
    reasons = "; ".join(f"{count:,} {reason}" for reason, count in skipped.items())
    if not len(train):
        raise ShardlineError(
            f"No sample of {folder_of(data)} can be trained on: {reasons}. "
            f"See the settings in `shardline train {recipe_name(type(recipe))} --help`."
        )
    if skipped:
        _log.warning("Leaving out of training: %s.", reasons)
    return ability(recipe, PreparesData).view(train, True), skipped
