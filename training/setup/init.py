"""`--init`: start a new model from other weights.

A tensor is taken if its name and shape match. One whose rows stand for characters, classes or
actions is taken row by row instead, by those names, so that their number and order may differ.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ...pipeline.errors import ShardlineError
from ..abilities import ClassAxis, NamesClasses
from ..recipe import Recipe
from ..registry import RECIPES, built_in_recipe, recipe_name
from ..runs.schemas import WeightsRecord
from ..runs.weights import Tensors, model_tensors, read_weights
from ..settings import make_settings

_Classes = Mapping[str, Sequence[str]]

_log = logging.getLogger(__name__)


def load_matching(
    recipe: Recipe, model: nn.Module, classes: _Classes, path: Path
) -> dict[str, Any]:
    """Gives what was loaded and what was not, for the run's record."""
    tensors, record = read_weights(path)
    given, own = model_tensors(tensors), model.state_dict()
    if isinstance(recipe, NamesClasses) and (old := _declared_rows(recipe, record)):
        new = recipe.class_axes(classes)
    else:
        old, new = _output_rows(model, given, record.get("classes", {}), classes)
    matching = {n: t for n, t in given.items() if n in own and own[n].shape == t.shape}
    by_name = {}
    for name in (n for n in new if n in old and n in given and n in own and old[n] != new[n]):
        matching.pop(name, None)
        merged = own[name].clone()
        if count := _copy_rows(given[name], old[name], merged, new[name]):
            matching[name], by_name[name] = merged, [count, len(new[name].names)]
    if not matching:
        raise ShardlineError(f"No layer of {path} matches the model in name and shape.")
    model.load_state_dict(matching, strict=False)
    fresh, unused = [n for n in own if n not in matching], [n for n in given if n not in own]
    _log.info("Loaded %d of the model's %d tensors from %s.", len(matching), len(own), path)
    if by_name:
        counts = (f"{count} of {rows} in {name}" for name, (count, rows) in by_name.items())
        _log.info("Rows carried over by name: %s.", ", ".join(counts))
    if fresh:
        _log.warning("Missing or of another shape, so starting afresh: %s", ", ".join(fresh))
    if unused:
        _log.warning("Not in the model, so unused: %s", ", ".join(unused))
    return {"loaded": len(matching), "fresh": fresh, "unused": unused, "by_name": by_name}


def _copy_rows(source: torch.Tensor, old: ClassAxis, target: torch.Tensor, new: ClassAxis) -> int:
    """Gives how many. The others keep their first values."""
    source, target = source.movedim(old.axis, 0), target.movedim(new.axis, 0)
    if source.shape != (len(old.names), *target.shape[1:]) or len(target) != len(new.names):
        return 0
    places = {name: row for row, name in enumerate(old.names)}
    rows = [row for row, name in enumerate(new.names) if name in places]
    target[rows] = source[[places[new.names[row]] for row in rows]].to(target)
    return len(rows)


def _declared_rows(recipe: Recipe, record: WeightsRecord) -> Mapping[str, ClassAxis]:
    """Those of the weights, from the recipe as it was set up when it made them."""
    name = record.get("recipe")
    if name not in (*RECIPES, recipe_name(type(recipe))):
        return {}
    kind = built_in_recipe(name) if name in RECIPES else type(recipe)
    known = {each.name for each in fields(kind.Settings)}
    settings = {key: value for key, value in record.get("settings", {}).items() if key in known}
    origin = kind(make_settings(kind.Settings, settings))
    return origin.class_axes(record.get("classes", {})) if isinstance(origin, NamesClasses) else {}


def _output_rows(
    model: nn.Module, given: Tensors, old: _Classes, new: _Classes
) -> tuple[dict[str, ClassAxis], dict[str, ClassAxis]]:
    """For a recipe that does not say: its last layer, if that has a row for each class."""
    parameters = dict(model.named_parameters())
    layers = {name: name.rpartition(".")[0] for name in parameters}
    last = [name for name, layer in layers.items() if layer == [*layers.values()][-1]]
    for field in (each for each in new if each in old and list(old[each]) != list(new[each])):
        sizes = {(given[n].shape[:1], parameters[n].shape[:1]) for n in last if n in given}
        if sizes == {((len(old[field]),), (len(new[field]),))}:
            before, after = (dict.fromkeys(last, ClassAxis(each[field])) for each in (old, new))
            return before, after
        _log.warning(
            "The classes of %s differ from those of the --init weights, and the last layer does "
            "not have a row for each. To carry rows over by name, extend NamesClasses.",
            field,
        )
    return {}, {}
