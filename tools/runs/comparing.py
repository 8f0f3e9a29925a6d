"""`shardline runs list`, `diff` and `importance`."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from ...training.lineage.columns import (
    QueryError,
    all_columns,
    default_columns,
    find_column,
    find_columns,
    varying_columns,
)
from ...training.lineage.listing import read_rows, select_rows
from ...training.lineage.rows import Row, Value, read_row
from ...training.run_folder import RunFolder
from ..common import PATH, POSITIVE, json_option, print_json, printable
from ..tables import print_table, to_csv

_PAGE = 10
_MOST_RANKED = 15

_filter_option = click.option(
    "--filter",
    "filters",
    multiple=True,
    metavar="'COLUMN OP VALUE'",
    help="Keep the runs that match. OP is eq, ne, lt, le, gt, ge, in or not_in, or a sign like <=.",
)


@contextmanager
def _as_usage() -> Iterator[None]:
    try:
        yield
    except QueryError as error:
        raise click.UsageError(str(error)) from error


@click.command("list")
@click.argument("root", type=PATH, default="runs")
@_filter_option
@click.option("--sort", metavar="COLUMN", help="[default: the latest update first]")
@click.option("--descending", is_flag=True)
@click.option("--columns", "wanted", metavar="A,B,...", help="A star matches many, as in 'user/*'.")
@click.option("--group-by", metavar="COLUMN", help="Such as pipeline, for identical pipelines.")
@click.option("--limit", type=POSITIVE, help="Runs on a page.  [default: all]")
@click.option("--page", type=POSITIVE, help=f"Counted from 1. Without --limit, a page has {_PAGE}.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
def list_runs(
    root: Path,
    filters: tuple[str, ...],
    sort: str | None,
    descending: bool,
    wanted: str | None,
    group_by: str | None,
    limit: int | None,
    page: int | None,
    as_csv: bool,
    as_json: bool,
) -> None:
    """List the runs under ROOT. CSV and JSON have all columns unless you pick some."""
    if as_csv and as_json:
        raise click.UsageError("Choose --csv or --json, not both.")
    found = read_rows(root)
    known = all_columns(found)
    with _as_usage():
        rows = select_rows(found, filters, sort, descending)
        group = find_column(group_by, known) if group_by and found else None
        if wanted and found:
            columns = find_columns(["run", *(name.strip() for name in wanted.split(","))], known)
        elif as_csv or as_json:
            columns = known
        else:
            sorted_by = [sort] if sort and found else []
            columns = find_columns([*default_columns(rows), *sorted_by], known)
    if group:
        rows = [row for members in _groups(rows, group).values() for row in members]
    matching = len(rows)
    if limit or page:
        size = limit or _PAGE
        rows = rows[size * ((page or 1) - 1) :][:size]
    if as_json:
        picked = ({name: row.get(name) for name in columns} for row in rows) if wanted else rows
        # A run to a line, since indenting is many times slower.
        click.echo("[", nl=False)
        sys.stdout.writelines(f"{',' * (i > 0)}\n{json.dumps(x)}" for i, x in enumerate(picked))
        sys.stdout.flush()
        click.echo("\n]")
    elif as_csv:
        click.echo(to_csv(columns, rows).encode(), nl=False)
    else:
        for value, members in _groups(rows, group).items():
            if group:
                title = f"{group} {'-' if value is None else value}: {_count(members)}"
                click.echo(f"\n{printable(title)}")
            cells = ([row.get(name) for name in columns] for row in members)
            print_table(_headers(columns, known), cells, whole=bool(wanted))
    if not found:
        click.echo(f"There is no run under {root}.", err=True)
    elif len(rows) < len(found):
        click.echo(f"{len(rows):,} shown; {matching:,} of {_count(found)} match.", err=True)


def _groups(rows: Sequence[Row], column: str | None) -> dict[Value | None, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.get(column) if column else None].append(row)
    return groups


def _headers(columns: Sequence[str], known: Sequence[str]) -> list[str]:
    """Without the group, where the short name leads to the same column."""
    shorts = (
        name.partition("/")[2] if name.startswith(("metric/", "setting/", "user/")) else name
        for name in columns
    )
    return [
        short if find_column(short, known) == name else name
        for short, name in zip(shorts, columns, strict=True)
    ]


def _count(runs: Sequence[object]) -> str:
    return f"{len(runs):,} run{'s' * (len(runs) != 1)}"


@click.command()
@click.argument("folders", nargs=-1, required=True, type=PATH, metavar="RUN RUN...")
@json_option
def diff(folders: tuple[Path, ...], as_json: bool) -> None:
    """Show what differs between runs: settings, data, pipeline, code, libraries and scores."""
    if len(folders) < 2:
        raise click.UsageError("Name at least two runs.")
    rows = [read_row(RunFolder(folder), str(folder), detailed=True) for folder in folders]
    names = [
        name
        for name in varying_columns(rows)
        if name not in ("run", "started", "updated", "model_path")
    ]
    if as_json:
        print_json({name: [row.get(name) for row in rows] for name in ["run", *names]})
    elif names:
        print_table(
            ["", *map(str, folders)],
            ([name, *(_exact(row.get(name)) for row in rows)] for name in names),
            whole=True,
        )
    else:
        click.echo("These runs do not differ.")


def _exact(value: Value | None) -> str | None:
    return None if value is None else str(value)


@click.command()
@click.argument("root", type=PATH, default="runs")
@click.option("--target", required=True, metavar="COLUMN", help="loss, or the name of a metric.")
@click.option("--method", type=click.Choice(["model", "correlation"]), default="model")
@_filter_option
@click.option("--ignore", multiple=True, metavar="COLUMN", help="Do not count it as a parameter.")
@click.option("--unfinished", is_flag=True, help="Also use runs that have not finished.")
@json_option
def importance(
    root: Path,
    target: str,
    method: str,
    filters: tuple[str, ...],
    ignore: tuple[str, ...],
    unfinished: bool,
    as_json: bool,
) -> None:
    """Rank the parameters that vary by how much they explain of a score."""
    from ...training.lineage.importance import rank_parameters

    if not (found := read_rows(root)):
        raise click.ClickException(f"There is no run under {root}.")
    known = all_columns(found)
    with _as_usage():
        rows = select_rows(found, filters, None, False)
        target, ignored = find_column(target, known), find_columns(ignore, known)
    ranking = rank_parameters(rows, target, method, ignored, unfinished)
    if as_json:
        print_json(ranking.parameters)
    else:
        _print_ranking(ranking.parameters)
    remarks = [f"{target} in {ranking.runs:,} runs. {ranking.verdict}"]
    remarks += [f"Left out, {why}: {', '.join(names)}." for why, names in ranking.left_out.items()]
    click.echo("\n".join(map(printable, remarks)), err=as_json)


def _print_ranking(entries: Sequence[dict[str, Any]]) -> None:
    twins = defaultdict(list)
    for entry in entries:
        twins[entry.get("same_as")].append(entry["parameter"])
    lines = []
    for entry in entries:
        if "same_as" not in entry:
            others = ", ".join(twins[entry["parameter"]])
            note = f"changes with {others}" if others else entry.get("note", "")
            lines.append([entry["parameter"], f"{entry['importance']:.3f}", note])
    print_table(["parameter", "importance", ""], lines[:_MOST_RANKED], whole=True)
    if len(lines) > _MOST_RANKED:
        click.echo(f"... and {len(lines) - _MOST_RANKED:,} more; --json lists all.")
