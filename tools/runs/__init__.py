"""`shardline runs`."""

import click

from .comparing import diff
from .editing import annotate
from .importing import import_runs
from .listing import list_runs
from .ranking import importance
from .showing import show
from .tracing import trace


@click.group(commands=[list_runs, show, diff, importance, trace, annotate, import_runs])
def runs() -> None:
    """List, compare and trace training runs."""
