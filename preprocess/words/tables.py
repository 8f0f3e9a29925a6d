"""Find the image and the label among a table's columns."""

import csv
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from ...pipeline.errors import ShardlineError
from ..text_files import read_rows
from .layout import ReadOptions, is_image_name

_DELIMITERS = "\t,;|"
_PATH_NAMES = {
    *("path", "file", "filename", "filepath", "image", "imagename", "imagepath", "imagefile"),
    *("img", "imgname", "imgpath"),
}
_TEXT_NAMES = {
    *("text", "label", "labels", "word", "words", "transcription", "transcript", "gt"),
    "groundtruth",
}
_HEAD = 50

_log = logging.getLogger(__name__)


class Row(NamedTuple):
    line: int
    image: str = ""
    text: str = ""
    split: str | None = None
    problem: str | None = None


def find_delimiter(head: Sequence[str], options: ReadOptions) -> str | None:
    """The delimiter that sets an image's name apart on most lines, or else yields a header."""
    tables = {
        delimiter: [
            cells
            for line in head
            if len(cells := next(csv.reader([line[:10_000]], delimiter=delimiter))) > 1
        ]
        for delimiter in _DELIMITERS
    }
    scores = {delimiter: sum(map(_names_image, rows)) for delimiter, rows in tables.items()}
    best = max(scores, key=scores.__getitem__)
    if scores[best] and (3 * scores[best] >= len(head) or len(head) < 8):
        return best
    for delimiter, rows in tables.items():
        if rows and (
            is_header(rows[0], options.path_column) or (options.path_column or "").isdigit()
        ):
            return delimiter
    return None


def table_rows(
    path: Path, delimiter: str, options: ReadOptions, lines: Iterable[str]
) -> Iterator[Row]:
    rows = read_rows(lines, delimiter, path)
    head = list(islice(rows, _HEAD))
    # Above the first row that names an image may stand a title and a header.
    start = next((i for i, (_, cells) in enumerate(head) if _names_image(cells)), None)
    above = head[:start]
    known = next(
        (i for i, (_, cells) in enumerate(above) if is_header(cells, options.path_column)), None
    )
    start = (start or 0) if known is None else known + 1
    body = [cells for _, cells in head[start:]]
    if not body:
        return
    header = head[start - 1][1] if start else []
    if known is None and len(header) < len(body[0]):
        header = []  # That was a title.
    image, text, split = choose_columns(path, header, body, options)
    width = max(len(header), image + 1, text + 1) if header else _usual_width(body)
    for line, cells in head[: start - bool(header)]:
        if sum(map(bool, cells)) > 1 or any(map(is_image_name, " ".join(cells).split())):
            yield Row(line, problem="the row is neither a title nor like the rows below it")
    if header and known is None:
        _log.warning("%s: taking line %d as the header.", path, head[start - 1][0])
    for line, cells in chain(head[start:], rows):
        if any("\n" in cells[column] for column in (image, text) if column < len(cells)):
            raise ShardlineError(
                f"{path}, line {line}: a quote opens a cell that runs over several lines. "
                'Write a label such as "Best as """Best", or separate the columns with tabs.'
            )
        if len(cells) <= max(image, text) or any(cells[width:]):
            problem = f"the row has the wrong number of cells: {len(cells)} instead of {width}"
            yield Row(line, problem=problem)
        else:
            has_split = split is not None and split < len(cells)
            yield Row(line, cells[image], cells[text], cells[split or 0] if has_split else None)


def choose_columns(
    path: Path, header: Sequence[str], body: Sequence[Sequence[str]], options: ReadOptions
) -> tuple[int, int, int | None]:
    """The numbers of the image's, the label's and any split's column."""
    names = [_plain(name) for name in header]
    width = max(len(names), _usual_width(body))
    columns = range(width)

    def cells(column: int) -> list[str]:
        return [row[column].strip() for row in body if column < len(row)]

    def choose(flag: str, chosen: str | None, *guesses: list[int]) -> int:
        if chosen is not None:
            guesses = (
                [i for i, name in enumerate(names) if name == _plain(chosen)],
                [i for i in columns if str(i + 1) == chosen],
            )
        found = next(filter(None, guesses), [])
        if len(found) != 1:
            listed = ", ".join(header) or f"1 to {width}"
            problem = (
                "cannot tell which column to read" if chosen is None else f"no column {chosen}"
            )
            raise ShardlineError(
                f"{path}: {problem}. The columns are {listed}. Choose with {flag}."
            )
        return found[0]

    with_images = [i for i in columns if 2 * sum(map(is_image_name, cells(i))) > len(body)]
    named = [i for i, name in enumerate(names) if name in _PATH_NAMES]
    both = [i for i in with_images if i in named]
    image = choose("--path-column", options.path_column, both, with_images, named)
    split = names.index("split") if "split" in names else None
    others = [i for i in columns if i not in (image, split)]
    named = [i for i in others if i < len(names) and names[i] in _TEXT_NAMES]
    filled = [i for i in others if any(cells(i))]
    return image, choose("--text-column", options.text_column, named, filled, others), split


def _usual_width(body: Sequence[Sequence[str]]) -> int:
    widths = sorted(map(len, body))
    return max(2, widths[(len(widths) - 1) // 2])


def _names_image(cells: Sequence[str]) -> bool:
    return any(is_image_name(cell.strip()) for cell in cells)


def is_header(cells: Sequence[str], path_column: str | None = None) -> bool:
    names = {_plain(path_column)} if path_column and not path_column.isdigit() else _PATH_NAMES
    return len(cells) > 1 and any(_plain(cell) in names for cell in cells)


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())
