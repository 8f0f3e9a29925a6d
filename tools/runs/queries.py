"""What the commands that choose among runs share."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from ...training.lineage.columns import QueryError

filter_option = click.option(
    "--filter",
    "filters",
    multiple=True,
    metavar="'COLUMN OP VALUE'",
    help="Keep the runs that match. OP is eq, ne, lt, le, gt, ge, in or not_in, or a sign like <=.",
)


@contextmanager
def as_usage() -> Iterator[None]:
    try:
        yield
    except QueryError as error:
        raise click.UsageError(str(error)) from error
