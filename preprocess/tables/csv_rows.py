"""A CSV file's delimiter and header, where nothing is known of its columns."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from ...pipeline.errors import ShardlineError
from ..reading.cells import NUMBER, Row, split_rows
from ..reading.listed_files import is_file_name
from ..reading.tables import DELIMITERS, filled_width, find_delimiter, split_head
from ..reading.text_files import HEAD, read_head, read_lines

_log = logging.getLogger(__name__)


class Csv(NamedTuple):
    delimiter: str
    title: list[Row]
    header: list[str]  # A column without a name has "".
    rows: Iterator[Row]


def open_csv(path: Path, encoding: str | None, is_tsv: bool) -> Csv:
    lines = read_head(path, encoding)
    usual = "\t" if is_tsv else ","
    if is_tsv and any("\t" in line for line in lines):
        choices = [usual]
    elif any(split_head(lines[:1], each) for each in DELIMITERS):
        choices = [find_delimiter(lines[:1])]  # The lines below may hold any text.
    else:
        choices = [find_delimiter(lines), usual]  # It is a title, or else the only column.
    for delimiter in choices:
        rows = split_rows(path, read_lines(path, encoding), delimiter)
        try:
            head = list(islice(rows, HEAD))
        except ShardlineError:
            if delimiter == choices[-1]:
                raise
            continue
        if start := _title_rows([row.cells for row in head]):
            break
    header = [cell.strip() for cell in head[start].cells] if head else []
    return Csv(delimiter, head[:start], header, chain(head[start + 1 :], rows))


def tell_doubts(table: Csv, shown: object) -> None:
    if table.title:
        _log.warning("%s: taking the text up to line %d as a title.", shown, table.title[-1].line)
    names = list(filter(None, table.header))
    is_count = names == list(map(str, range(len(names))))  # As pandas names columns.
    if any(map(is_file_name, names)) or (all(map(NUMBER.fullmatch, names)) and not is_count):
        _log.warning(
            "%s: taking %.60r as the columns' names. If it is a sample, add a header above it.",
            *(shown, table.delimiter.join(table.header)),
        )


def _title_rows(head: Sequence[Sequence[str]]) -> int:
    """They are narrower than the table, and above names that are plainly followed by data."""
    if len(head) > 1 and head[0][0] == "sep=":  # A hint for Excel.
        return 1
    widths = list(map(filled_width, head))
    usual = median_low(widths[len(widths) // 2 :] or [0])
    start = next((n for n, width in enumerate(widths) if width >= usual), 0)
    are_data = [any(map(_is_value, cells)) for cells in head[start : start + 2]]
    return start if are_data == [False, True] else 0


def _is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.strip())) or is_file_name(cell)
