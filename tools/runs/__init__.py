"""`shardline runs`."""

import click

from .comparing import diff, importance, list_runs
from .editing import annotate, import_runs
from .showing import show
from .tracing import trace


@click.group(commands=[list_runs, show, diff, importance, trace, annotate, import_runs])
def runs() -> None:
    """List, compare and trace training runs."""
