"""A table with the paths of one pair in each row."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ...pipeline.disparity import DISPARITY_SUFFIXES
from ...pipeline.errors import ShardlineError
from ...pipeline.images import IMAGE_SUFFIXES
from ...pipeline.stereo_folders import Pair
from ..splits import split_in, split_named
from ..text_files import read_lines, read_rows
from .entries import Entry, ReadOptions

_LAYOUT = "a table of paths"
_DELIMITERS = "\t,;| "
_PATHS = ("left", "right", "disparity", "right_disparity")
# What a header may call each column, without words such as "image" and "path".
_NAMES = {
    "left": ("left", "l", "im0"),
    "right": ("right", "r", "im1"),
    "disparity": ("disp", "leftdisp", "displeft", "gt", "dispgt", "gtdisp", "groundtruth", "truth"),
    "right_disparity": ("rightdisp", "dispright"),
    "scale": ("scale", "dispscale"),
    "split": ("split",),
}
_FILLERS = re.compile(r"[\W_]|image|img|view|file(name)?|path|map|(?<=disp)arity")
_NO_VALUE = ("", "-", "na", "n/a", "nan", "none", "null")

_Rows = list[tuple[int, list[str]]]


def table_entries(path: Path, options: ReadOptions) -> Iterator[Entry]:
    rows = _rows(path, list(read_lines(path, options.text_encoding)))
    start = next((i for i, (_, cells) in enumerate(rows) if _count_files(cells)), len(rows))
    if start == len(rows):
        raise ShardlineError(f"{path} has no row with the paths of a left and a right image.")
    columns = _columns(path, rows[:start], rows[start:])
    for line, cells in rows[start:]:
        values = {
            name: cells[column].strip()
            for name, column in columns.items()
            if column < len(cells) and cells[column].strip().lower() not in _NO_VALUE
        }
        if not {"left", "right"} <= values.keys():
            yield Entry(
                Pair(_LAYOUT, path, path), line=str(line), problem="the row lacks a view's path"
            )
            continue
        files = {n: path.parent / values[n].replace("\\", "/") for n in _PATHS if n in values}
        split = split_named(values.get("split")) or split_in(path.name)
        yield Entry(Pair(_LAYOUT, **files), split, _scale(values.get("scale"), path, line))


def _rows(path: Path, lines: list[str]) -> _Rows:
    """Split by the delimiter that sets most file names apart."""

    def score(delimiter: str) -> int:
        cells = (cell.strip(' "') for line in lines[:100] for cell in line.split(delimiter))
        return _count_files(list(cells))

    return list(read_rows(lines, max(_DELIMITERS, key=score), path))


def _count_files(cells: Sequence[str]) -> int:
    suffixes = (*IMAGE_SUFFIXES, *DISPARITY_SUFFIXES)
    return sum(cell.strip().lower().endswith(suffixes) for cell in cells)


def _columns(path: Path, above: _Rows, body: _Rows) -> dict[str, int]:
    """By the header, which may follow a title. Without one, paths are in the order of _PATHS."""
    width = max(len(cells) for _, cells in body)
    with_files = [i for i in range(width) if any(_count_files(c[i : i + 1]) for _, c in body)]
    headers = [cells for _, cells in above if sum(bool(cell.strip()) for cell in cells) > 1]
    for cells in reversed(headers):
        plain = [_FILLERS.sub("", cell.lower()) for cell in cells]
        found = {name: i for name in _NAMES for i, cell in enumerate(plain) if cell in _NAMES[name]}
        has_truth = "disparity" in found or set(with_files) <= set(found.values())
        if {"left", "right"} <= found.keys() and has_truth:
            return found
    if any(len(cells) > max(with_files) for cells in headers) or not 2 <= len(with_files) <= 4:
        raise ShardlineError(
            f"{path}: cannot tell which column holds what. Give it a header with left and right, "
            "and if it has them disparity, right_disparity, scale and split."
        )
    return dict(zip(_PATHS, with_files, strict=False))


def _scale(text: str | None, path: Path, line: int) -> float | None:
    if text is None:
        return None
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ShardlineError(
        f"{path}, line {line}: the scale must be a positive number like 3 or 0.5, not {text!r}."
    )
