"""Cut lines into cells, and read the numbers in them."""

import csv
import logging
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ...pipeline.base.limits import MAX_COLUMNS, MAX_LINE
from ...pipeline.errors import ShardlineError
from .listed_files import is_file_name
from .text_files import HEAD

NO_VALUE = re.compile(r"-?|na|n/a|nan|none|null", re.IGNORECASE)
NUMBER = re.compile(r"[-+\u2212]?(\d++[.,]?\d*+|[.,]\d++)(e[-+]?\d++)?", re.IGNORECASE)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")

_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_OPEN = re.compile(r'"(?:[^"]|"")*+')
_TAB_CELL = re.compile(rf"(?:^|\t)({_QUOTED.pattern}(?=\t|$)|[^\t]*)")
_BARE = re.compile(r"[-+.,0-9eE]*|NA")  # What R and pandas leave without quotes.

_log = logging.getLogger(__name__)


class Row(NamedTuple):
    line: int
    cells: list[str]
    problem: str | None = None
    text: str = ""  # The line as it is written, where quotes are CSV's and the row has only one.


def split_rows(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Without the blank rows. Every cell stays text."""
    rows = _tab_rows(path, iter(lines)) if delimiter == "\t" else _csv_rows(path, lines, delimiter)
    for row in rows:
        if len(row.cells) > MAX_COLUMNS:
            raise ShardlineError(
                f"{path}, line {row.line}: a row may have at most {MAX_COLUMNS:,} cells."
            )
        if any(map(str.strip, row.cells)) and row.cells != ["```"]:  # As pasted from Markdown.
            yield row


def decimals(texts: Sequence[str], delimiter: str) -> list[float]:
    """One column's numbers, and NaN for what is none. Raises ValueError if a mark is ambiguous."""
    numbers = [text if NUMBER.fullmatch(text) else "nan" for text in texts]
    return list(map(float, with_points(numbers, delimiter)))


def with_points(numbers: Sequence[str], delimiter: str) -> list[str]:
    """One column's NUMBERs, as Python writes them. Raises ValueError if a mark is ambiguous."""
    commas, points = ([number for number in numbers if mark in number] for mark in ",.")
    # Spreadsheets separate with semicolons where the comma is the decimal mark.
    foreign = points if delimiter == ";" else commas
    might_group = foreign and all(map(THOUSANDS.fullmatch, foreign))
    # Numbers that all have three decimals come from a program, and not from a spreadsheet.
    is_fixed = delimiter == ";" and len(points) == len(numbers)
    if (commas and points) or (might_group and not is_fixed):
        raise ValueError(
            f"the mark in {foreign[0]} may set off decimals or thousands. Save the table with "
            "commas between cells, decimal points, and nothing between thousands"
        )
    return [number.replace(",", ".").replace("\u2212", "-") for number in numbers]


def _csv_rows(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    start, length, last = 1, 0, ""

    def bounded() -> Iterator[str]:
        nonlocal length, last
        for line in lines:
            if (length := length + len(line) + 1) > MAX_LINE + 1:
                raise csv.Error(f"a row may have at most {MAX_LINE:,} characters")
            yield (last := line) + "\n"

    reader = csv.reader(bounded(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            broken = (cell for cell in cells if "\n" in cell and delimiter in cell)
            if any(is_file_name(x) for cell in broken for x in re.split(f"[\n{delimiter}]", cell)):
                raise csv.Error("a quote opens a cell that takes in other rows")
            yield Row(start, cells, text=last if reader.line_num == start else "")
            start, length = reader.line_num + 1, 0
    except csv.Error as error:
        raise ShardlineError(
            f"{path}, line {start}: {error}. A cell that starts with a quote must end with one, "
            'and quotes inside it are doubled: "Best is written """Best".'
        ) from error


def _tab_rows(path: Path, lines: Iterator[str]) -> Iterator[Row]:
    """In most tab-separated lists a quote is just a character, so only clear quoting is undone."""
    ahead: deque[str] = deque()
    number, width, has_warned = 1, 0, False
    while (line := ahead.popleft() if ahead else next(lines, None)) is not None:
        while (rest := _rest_of_cell(line, ahead, lines)) and len(line) <= MAX_LINE:
            line = "\n".join([line, *(ahead.popleft() for _ in range(rest))])
        cells = line.split("\t")
        if '"' in line:
            if len(cells) > width and len(joined := _TAB_CELL.findall(line)) == width:
                cells = joined  # A tab inside quotes.
            cells, kept = _unquoted(cells)
            if kept and not has_warned:
                has_warned = True
                _log.warning(
                    "%s, line %d: keeping the quotes of %.40s, as of others like it. If they are "
                    "not part of the text, save the table as CSV.",
                    *(path, number, kept[0]),
                )
        width = len(cells)
        yield Row(number, cells)
        number += line.count("\n") + 1


def _rest_of_cell(line: str, ahead: deque[str], lines: Iterator[str]) -> int:
    """How many more lines an open quote takes. None of its text has a tab, as another row would."""
    if not _OPEN.fullmatch(line[line.rfind("\t") + 1 :]):
        return 0
    ahead.extend(islice(lines, HEAD - len(ahead)))
    for count, following in enumerate(ahead, 1):
        text, tab, _ = following.partition("\t")
        if _QUOTED.fullmatch(f'"{text}'):
            return count if tab or "\t" in line else 0
        if tab or not _OPEN.fullmatch(f'"{text}'):
            break
    return 0


def _unquoted(cells: list[str]) -> tuple[list[str], list[str]]:
    """The cells, and those of them that keep their quotes."""
    quoted = {cell for cell in cells if _QUOTED.fullmatch(cell)}
    is_all = all(cell in quoted or _BARE.fullmatch(cell) for cell in cells)
    is_meant = is_all or any(is_file_name(cell[1:-1]) for cell in quoted)
    undone = {cell for cell in quoted if is_meant or re.search('["\t\n]', cell[1:-1])}
    texts = [cell[1:-1].replace('""', '"') if cell in undone else cell for cell in cells]
    return texts, sorted(quoted - undone)
