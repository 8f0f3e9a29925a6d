"""Rows as a table for the terminal, or as CSV."""

import csv
import io
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import click

from .common import printable

_WIDEST = 60


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], whole: bool = False
) -> None:
    """Long text loses its middle, unless it is wanted `whole`."""
    values = list(rows)
    lines = [[_cell(value, whole) for value in line] for line in [header, *values] if line]
    if not lines:
        return
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    is_numeric = [
        bool(values) and all(isinstance(row[i], int | float | None) for row in values)
        for i in range(len(widths))
    ]
    click.echo("\n".join(_line(line, widths, is_numeric) for line in lines))


def to_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(row.get(name)) for name in columns] for row in rows)
    return file.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, and shows it after an apostrophe."""
    if not isinstance(value, str):
        return value
    is_formula = value.startswith(("\t", "\r", "\n")) or value.lstrip().startswith(tuple("=+-@"))
    return ("'" * is_formula + value).encode(errors="backslashreplace").decode()


def _cell(value: object, whole: bool) -> str:
    if value is None:
        return "-"
    text = f"{value:.5g}" if isinstance(value, float) else printable(str(value))
    if whole or len(text) <= _WIDEST:
        return text
    return f"{text[: _WIDEST // 2]}…{text[1 - _WIDEST // 2 :]}"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    spacing = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)


def _line(cells: Sequence[str], widths: Sequence[int], is_numeric: Sequence[bool]) -> str:
    gaps = (" " * (width - _width(cell)) for cell, width in zip(cells, widths, strict=True))
    padded = zip(cells, gaps, is_numeric, strict=True)
    return "  ".join(gap + cell if right else cell + gap for cell, gap, right in padded).rstrip()
