"""`pack-shards episodes` and `pack-shards corpus`."""

import click

COMMANDS: list[click.Command] = []
