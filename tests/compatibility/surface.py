"""The public names, parameters, commands, flags and settings.

`python -m tests.compatibility.surface` adds the new ones to surface.txt, and removes none.
A copy of that list is kept for each release, as RELEASE.surface.txt.
"""

import dataclasses
import inspect
import re
from collections import defaultdict
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import click

from shardline.tools.cli import main
from shardline.training.recipe import presets_of
from shardline.training.registry import RECIPES, built_in_recipe
from shardline.training.runs import builtin
from shardline.training.settings import SPEEDUPS

LIST_PATH = Path(__file__).with_name("surface.txt")
ROOT = Path(__file__).parents[2]

# Users get these classes' instances, and never make one.
MADE_FOR_USERS = {"Model", "RunContext"}
# Only Accelerate reads these, and they follow what it needs.
FOR_FRAMEWORKS = {("Loader", name) for name in ("batch_sampler", "collate_fn", "prefetch_factor")}

MODULES = (
    "pipeline",
    "pipeline.frameworks",
    "pipeline.transforms",
    "preprocess",
    "training",
    "training.abilities",
    "training.loggers",
)


def present():
    """Pairs of an owner and one thing that it offers."""
    found = set(_commands(main, "shardline"))
    for path in MODULES:
        module = import_module(f"shardline.{path}")
        for name in module.__all__:
            found |= {(module.__name__, name), *_members(name, getattr(module, name))}
    for name in RECIPES:
        recipe = built_in_recipe(name)
        found |= {(f"{name} presets", preset) for preset in presets_of(recipe)}
        found |= {(f"{name} settings", each.name) for each in dataclasses.fields(recipe.Settings)}
        for setting, kind in get_type_hints(recipe.Settings).items():
            choices = get_args(kind) if get_origin(kind) is Literal else ()
            found |= {(f"{name} settings", f"{setting}={choice}") for choice in choices}
    found |= {("speedups", name) for name in SPEEDUPS}
    found |= {("builtin", path.stem) for path in builtin.FOLDER.glob("*.safetensors")}
    return (found | set(_variables())) - FOR_FRAMEWORKS


def listed(path=LIST_PATH):
    lines = (line.split(": ") for line in path.read_text("utf-8").splitlines())
    return {(owner, item) for owner, items in lines for item in items.split()}


def as_text(pairs):
    by_owner = defaultdict(list)
    for owner, item in sorted(pairs):
        by_owner[owner].append(item)
    return "".join(f"{owner}: {' '.join(items)}\n" for owner, items in by_owner.items())


def _members(name, thing):
    if inspect.isfunction(thing):
        parameters = inspect.signature(thing).parameters.values()
        for place, each in enumerate(p for p in parameters if p.name not in ("self", "cls")):
            is_positional = each.kind == each.POSITIONAL_OR_KEYWORD
            yield f"{name}()", f"{place}={each.name}" if is_positional else each.name
    elif inspect.isclass(thing) and not issubclass(thing, Exception):
        if name not in MADE_FOR_USERS:
            yield from _members(name, thing.__init__)
        fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
        yield from ((name, each.name) for each in fields if not each.name.startswith("_"))
        for member in (each for each in dir(thing) if not each.startswith("_")):
            yield name, member
            if inspect.isroutine(value := getattr(thing, member)):
                yield from _members(f"{name}.{member}", getattr(value, "__func__", value))


def _variables():
    for folder in ("pipeline", "preprocess", "training", "tools"):
        for path in (ROOT / folder).rglob("*.py"):
            names = re.findall(r'"(SHARDLINE_\w+)"', path.read_text("utf-8"))
            yield from (("environment", name) for name in names)


def _commands(command, name):
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            choices = getattr(parameter.type, "choices", ())
            yield from ((name, flag) for flag in parameter.opts + parameter.secondary_opts)
            yield from ((name, f"{parameter.opts[0]}={choice}") for choice in choices)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for each in command.list_commands(context):
            yield name, each
            yield from _commands(command.get_command(context, each), f"{name} {each}")


if __name__ == "__main__":
    LIST_PATH.write_text(as_text(listed() | present()), "utf-8")
