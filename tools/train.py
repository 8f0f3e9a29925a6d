"""`shardline train`."""

import signal
from typing import Any

import click

from ..training.recipes import RECIPES, find_recipe
from ..training.settings import SettingError, describe_settings, make_settings
from .common import (
    PATH,
    POSITIVE,
    backend_option,
    device_option,
    json_option,
    options,
    print_report,
    where_option,
    workers_option,
)

_SHORTCUTS = ("steps", "batch_size", "seed")  # Settings that have a flag of their own.


class _RecipeCommand(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        recipe = find_recipe(str(self.name))
        for preset, values in recipe.presets.items():
            with formatter.section(f"Settings for --set, in the preset {preset}"):
                settings = make_settings(recipe.settings_type, values)
                formatter.write_dl(describe_settings(settings), col_max=24)


_train_options = options(
    click.option("--data", type=PATH, required=True, multiple=True, help="The training dataset."),
    click.option("--val", type=PATH, help="[default: the val split of --data, else a holdout]"),
    click.option("--run", type=PATH, required=True, help="The folder for records and checkpoints."),
    click.option("--preset", help="[default: quick]"),
    click.option("--steps", type=POSITIVE, help="Optimiser steps in all."),
    click.option("--epochs", type=POSITIVE, help="Passes over the data, instead of --steps."),
    click.option("--batch-size", type=POSITIVE, help="Per rank. A resume keeps the global batch."),
    click.option("--seed", type=click.IntRange(min=0)),
    click.option("--init", type=PATH, help="Start from the layers that match in these weights."),
    where_option,
    backend_option,
    device_option,
    click.option(
        "--precision", type=click.Choice(["auto", "float32", "bfloat16", "float16"]), default="auto"
    ),
    workers_option,
    click.option("--set", "changes", multiple=True, metavar="KEY=VALUE", help="Change a setting."),
    json_option,
)


@click.group()
def train() -> None:
    """Train a recipe. Running the same command again continues the run."""


def _train(changes: tuple[str, ...], as_json: bool, **request: Any) -> None:
    context = click.get_current_context()
    if bad := next((change for change in changes if "=" not in change), None):
        raise click.UsageError(f"--set takes KEY=VALUE, not {bad!r}.")
    settings = dict(change.split("=", 1) for change in changes)
    settings |= {name: value for name in _SHORTCUTS if (value := request.pop(name)) is not None}
    if request["epochs"] and "steps" in settings:
        raise click.UsageError("Give --steps or --epochs, not both.")
    data, *more = request.pop("data")
    if more:
        raise click.UsageError("Give --data once. `pack-shards` can join several sources.")

    from ..training.launch import launch
    from ..training.planning import Request

    try:
        recipe = find_recipe(str(context.command.name))
        summary = launch(recipe, Request(data=data, settings=settings, **request))
    except SettingError as error:
        raise click.UsageError(str(error)) from error
    if summary is not None:
        print_report(summary, as_json)
        if summary["status"] == "stopped":  # Not 0, so that a script or a scheduler sees it.
            context.exit(128 + (summary["signal"] or signal.SIGTERM))


for _name in RECIPES:
    _help = f"Train the {_name} recipe. Running the same command again continues the run."
    train.command(_name, cls=_RecipeCommand, help=_help)(_train_options(_train))
