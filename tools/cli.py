"""The `shardline` and `pack-shards` commands."""

import click

from . import inspection
from .common import Commands
from .models import evaluate, export, predict
from .packing import pack_shards
from .runs import runs
from .train import train
from .ui import ui

__all__ = ["main", "pack_shards"]


@click.group(
    cls=Commands,
    commands=[pack_shards, *inspection.COMMANDS, train, evaluate, predict, export, runs, ui],
)
@click.version_option(package_name="shardline")
def main() -> None:
    """Pack data into shards, inspect it, train on it, and compare the runs."""
