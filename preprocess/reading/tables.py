"""The one reader of tables: it finds the delimiter, any title, and the header."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from ...pipeline.errors import ShardlineError
from .cells import NUMBER, Row, split_rows
from .listed_files import is_file_name, mentions_file
from .text_files import HEAD, read_head, read_lines

DELIMITERS = "\t;|,"  # Beside another one, a comma is a decimal mark, so it comes last.


class Table(NamedTuple):
    delimiter: str
    header: list[str]  # Empty if there is none.
    start: int  # The last line of the header or, without one, of any title.
    width: int
    head: list[list[str]]  # The cells of the first rows.
    rows: Iterator[Row]

    def misfit(self, row: Row, needed: int) -> str | None:
        """What is wrong with a row of which the first `needed` cells are read."""
        if len(row.cells) >= needed and not any(map(str.strip, row.cells[self.width :])):
            return row.problem
        return row.problem or (
            f"a row has the wrong number of cells: line {row.line} has {len(row.cells)} instead "
            f"of {max(needed, self.width)}"
        )


def open_table(
    path: Path,
    encoding: str | None,
    is_known: Callable[[str], object],
    delimiters: str = DELIMITERS,
    is_file: Callable[[str], bool] = is_file_name,
) -> Table:
    """`is_known` tells the names that a header of this kind of table is likely to have."""
    delimiter = find_delimiter(read_head(path, encoding), delimiters)
    rows = split_rows(path, read_lines(path, encoding), delimiter)
    head = list(islice(rows, HEAD))
    start, has_header = _find_start([row.cells for row in head], is_known, is_file)
    above, body = head[: start - has_header], head[start:]
    header = [cell.strip() for cell in head[start - 1].cells] if has_header else []
    problem = "a row is neither a title nor like those below it: line {}"
    strays = [
        row._replace(problem=problem.format(row.line))
        for row in above
        if mentions_file(" ".join(row.cells))
    ]
    cells = [row.cells for row in body]
    width = len(header) or median_low(map(len, cells or [[]]))
    return Table(
        delimiter,
        header,
        head[start - 1].line if start else 0,
        width,
        cells,
        chain(strays, body, rows),
    )


def find_delimiter(head: Sequence[str], delimiters: str = DELIMITERS) -> str:
    """The one that sets most file names apart. Without those, the first that most lines have."""

    tables = {delimiter: split_head(head, delimiter) for delimiter in delimiters}
    files = {d: sum(is_file_name(x) for row in rows for x in row) for d, rows in tables.items()}
    if any(files.values()):
        return max(delimiters, key=lambda delimiter: (files[delimiter], len(tables[delimiter])))
    return next((d for d in delimiters if 2 * len(tables[d]) > len(head)), delimiters[-1])


def split_head(head: Sequence[str], delimiter: str) -> list[list[str]]:
    """Roughly, the cells of those lines that have several."""
    rows = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in head)
    return [cells for cells in rows if len(cells) > 1]


def find_column(header: Sequence[str], width: int, key: str, flag: str) -> int:
    """The column that an option gives by its name, or by its number from 1."""
    exact = [i for i, name in enumerate(header) if name == key.strip()]
    named = [i for i, name in enumerate(header) if plain_name(name) == plain_name(key)]
    found = exact or named or [i for i in range(width) if str(i + 1) == key.strip()]
    if len(found) != 1:
        raise ShardlineError(
            f"{'several such columns' if found else 'no such column'}: {flag} names {key}, and "
            f"there are {column_names(header, width)}"
        )
    return found[0]


def column_names(header: Sequence[str], width: int) -> str:
    return ", ".join(header) or f"1 to {width}"


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())


def _find_start(
    head: list[list[str]], is_known: Callable[[str], object], is_file: Callable[[str], bool]
) -> tuple[int, bool]:
    """The first row of data, and whether the one above it is the header."""
    with_file = [i for i, cells in enumerate(head) if any(map(is_file, cells))]
    with_number = [i for i, row in enumerate(head) if any(NUMBER.fullmatch(c.strip()) for c in row)]
    start = next(iter(with_file or with_number), min(1, len(head)))
    # The likeliest come first: the nearest to the data or, where that is in doubt, the highest.
    nearest = list(reversed(range(start)))
    places = nearest if with_file else [i for i in range(len(head)) if i not in with_number]
    widest = median_low(map(filled_width, head[start:] or [[]]))

    def known(i: int) -> int:
        is_title = with_file and widest > 1 and filled_width(head[i]) == 1
        return 0 if is_title else sum(bool(is_known(c.strip())) for c in head[i] if c.strip())

    if (best := max(places, key=known, default=None)) is not None and known(best):
        return best + 1, True
    header = next((i for i in nearest if filled_width(head[i]) >= widest), None)
    if header is None:
        return start, False
    names = [cell.strip() for cell in head[header] if cell.strip()]
    # A row of numbers is data that lacks its file, unless pandas has numbered the columns.
    if (
        all(map(NUMBER.fullmatch, names))
        and names != list(map(str, range(widest)))[: max(2, len(names))]
    ):
        return header, False
    return header + 1, True


def filled_width(cells: Sequence[str]) -> int:
    """The cells up to the last that is not empty."""
    return max((i + 1 for i, cell in enumerate(cells) if cell.strip()), default=0)
