"""The `shardline` and `pack-shards` commands."""

import click

from .common import Commands
from .inspection import info, verify
from .models import evaluate, export, predict
from .packing import pack_shards
from .train import train

__all__ = ["main", "pack_shards"]


@click.group(cls=Commands, commands=[pack_shards, info, verify, train, evaluate, predict, export])
@click.version_option(package_name="shardline")
def main() -> None:
    """Pack data into shards, inspect it, and train on it."""
