"""Frames in image files, with a table that has a row of actions for each."""

import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...pipeline.base.limits import MAX_ACTION_NAME
from ...pipeline.base.walk import list_folder, natural_key
from ...pipeline.errors import ShardlineError
from ..reading.cells import NO_VALUE, NUMBER, Row, with_points
from ..reading.listed_files import is_image_name, locate, mentions_file
from ..reading.tables import DELIMITERS, Table, find_column, open_table
from ..reading.text_files import read_head
from .boundaries import is_label, is_mark, marked_starts
from .episode import (
    Episode,
    ReadOptions,
    Recording,
    array_track,
    camera_names,
    files_track,
    free_name,
)
from .keys import ACTION_COLUMN, FRAME_NUMBER, likely_actions

SUFFIXES = (".csv", ".tsv")
FAULT = re.compile(rf"{NO_VALUE.pattern}|-?inf|#[a-z/0]+[!?]|#n/a", re.IGNORECASE)
CODE = re.compile(r"0\d+")  # As a number, 007 would lose its zeros.

_MAX_DEPTH = 100
_BOOLEANS = {"true": "1", "false": "0"}
_FRACTION = re.compile(r"[-+]?[\d,.]*[.,]\d++")
_LIST = re.compile(r"[\[(](.*)[\])]", re.DOTALL)  # NumPy breaks a long one into lines.
_CUT_NUMBER = re.compile(r", ?(-0,\d+|-?\d+,0\d+)(,|$)")  # No program writes -0 or 05.
_DECIMAL_COMMAS = (
    "Taking a comma between digits as a decimal mark, as cells end at a comma and a space."
)
_CUT_NUMBERS = (
    "A table seems to have decimal commas, which cut its numbers into two columns. If so, save it "
    "with decimal points, or with semicolons between cells."
)

_Rows = Sequence[Row]

_log = logging.getLogger(__name__)


def names_frames(path: Path, options: ReadOptions) -> bool:
    return mentions_file(" ".join(read_head(path, options.text_encoding)), is_image_name)


def is_spaced(path: Path, options: ReadOptions) -> bool:
    """Whether most lines are a frame and numbers with spaces between them, as "0.jpg 1.5"."""
    rows = [re.split(" +", line.strip()) for line in read_head(path, options.text_encoding)]
    fits = (
        len(row) > 1 and is_image_name(row[0]) and all(map(NUMBER.fullmatch, row[1:]))
        for row in rows
    )
    return 2 * sum(fits) > len(rows)


def read_table(path: Path, options: ReadOptions) -> Recording:
    delimiters = " " if is_spaced(path, options) else DELIMITERS
    table = open_table(path, options.text_encoding, _is_known, delimiters)
    if not (rows := list(table.rows)):
        return Recording("frames and a table", [])
    doubts = []
    if table.delimiter == ",":
        if whole := _with_decimal_commas(table, rows):
            table, rows = table._replace(width=len(whole[0].cells)), whole
            doubts.append(_DECIMAL_COMMAS)
        elif not table.header and any(_CUT_NUMBER.search(row.text) for row in rows):
            doubts.append(_CUT_NUMBERS)
    columns = columns_of(table, rows)
    header = list(columns)
    named = [name for name, cells in columns.items() if is_image_name(cells[0])]
    numbered = [name for name in columns if FRAME_NUMBER.fullmatch(name)]
    if options.frames_key:
        named = _chosen(header, options.frames_key, "--frames-key")
    elif len(named) > 1:
        raise ShardlineError(
            f"several columns name images: {', '.join(named)}. Choose one with --frames-key, or "
            "several as a,b"
        )
    cameras = {
        name: _frames(path, columns.pop(column), rows)
        for name, column in camera_names(named or numbered[:1]).items()
    } or {"frames": _frames(path, None, rows)}
    labels = {name: np.array(columns.pop(name), object) for name in list(columns) if is_label(name)}
    if options.actions_key:
        chosen = _chosen(header, options.actions_key, "--actions-key")
        if taken := [name for name in chosen if name not in columns]:
            raise ShardlineError(f"--actions-key names the frames or the episodes: {taken[0]}")
    else:
        chosen = likely_actions([n for n, cells in columns.items() if not is_image_name(cells[0])])
    actions = _actions({name: columns.pop(name) for name in chosen}, rows, header, table.delimiter)
    numbers = {}
    for name, cells in columns.items():
        cells = _flags(name, cells, rows) if is_mark(name) and any(cells) else cells
        if all(map(is_number, cells)):
            with suppress(ValueError):  # It is then named among what is left out.
                numbers[name] = numbers_in(cells, table.delimiter)
    spelled = str.lower if len(set(map(str.lower, numbers))) == len(numbers) else str
    arrays = {"actions": actions} | {free_name(spelled(name)): x for name, x in numbers.items()}
    starts = marked_starts(labels | {name: x for name, x in numbers.items() if is_mark(name)})
    episodes = []
    for start, stop in pairwise(sorted({0, *starts, len(rows)})):
        tracks = {name: array_track(values[start:stop]) for name, values in arrays.items()}
        tracks |= {name: files_track(frames[start:stop]) for name, frames in cameras.items()}
        key = str(next(iter(labels.values()))[start]) if labels else str(start) if starts else None
        episodes.append(Episode(stop - start, tracks, key, tuple(chosen)))
    left_out = tuple(name for name in columns if name not in numbers)
    files = tuple(frame for frames in cameras.values() for frame in frames)
    return Recording("frames and a table", episodes, left_out, files, tuple(doubts))


def _with_decimal_commas(table: Table, rows: _Rows) -> list[Row] | None:
    """Some recorders put ", " between cells, and write numbers by the locale: -0,125, 0,5."""
    if table.header and all(len(row.cells) == len(table.header) for row in rows):
        return None
    split = [row._replace(cells=row.text.rstrip().split(", ")) for row in rows]
    numbers = [[cell for cell in row.cells if not is_image_name(cell)] for row in split]
    widths = {len(row.cells) for row in split} | {len(table.header or split[0].cells)}
    if len(widths) > 1 or len(numbers[0]) < 2:
        return None
    cells = [cell for row in numbers for cell in row]
    return split if all(map(NUMBER.fullmatch, cells)) and "," in "".join(cells) else None


def _is_known(name: str) -> bool:
    return bool(FRAME_NUMBER.fullmatch(name) or ACTION_COLUMN.fullmatch(name) or is_mark(name))


def columns_of(table: Table, rows: _Rows) -> dict[str, list[str]]:
    """Without a header, the columns are called 1, 2 and so on."""
    names = table.header or [""] * table.width
    used = {
        i
        for cells in [names, *(row.cells for row in rows)]
        for i, x in enumerate(cells)
        if x.strip()
    }
    width = min(table.width, max(used) + 1)
    if problem := next(filter(None, (table.misfit(row, width) for row in rows)), None):
        raise ShardlineError(problem)
    names = table.header[:width] or [str(number + 1) for number in range(width)]
    if len(set(names)) < width:
        raise ShardlineError(f"two columns have one name: {', '.join(names)}")
    return {name: [row.cells[i].strip() for row in rows] for i, name in enumerate(names)}


def _chosen(header: list[str], keys: str, flag: str) -> list[str]:
    columns = (find_column(header, len(header), key, flag) for key in keys.split(","))
    return list(dict.fromkeys(header[column] for column in columns))


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) or cell.lower() in _BOOLEANS


def _flags(name: str, cells: list[str], rows: _Rows) -> list[str]:
    """A column that says where episodes end. People fill in only the ends."""
    for row, cell in zip(rows, cells, strict=True):
        if cell and not is_number(cell):
            raise ShardlineError(
                f"a flag is not 0, 1, true or false: line {row.line} has {cell[:40]!r} in the "
                f"column {name}"
            )
    return [cell or "0" for cell in cells]


def numbers_in(cells: Sequence[str], delimiter: str) -> NDArray[Any]:
    """Raises ValueError if a mark is ambiguous."""
    plain = with_points([_BOOLEANS.get(cell.lower(), cell) for cell in cells], delimiter)
    is_whole = all(re.fullmatch(r"[-+]?\d{1,18}", cell) for cell in plain)
    return np.array([int(x) if is_whole else float(x) for x in plain])


def _actions(
    columns: dict[str, list[str]], rows: _Rows, header: list[str], delimiter: str
) -> NDArray[Any]:
    """A lone column of names or whole numbers holds classes. Otherwise they are quantities."""
    advice = f"The columns are {', '.join(header)}. Choose with --actions-key"
    if not columns:
        raise ShardlineError(f"no column holds actions: {advice}")
    vectors = []
    for name, cells in (part for column in columns.items() for part in _unlisted(*column, rows)):
        has_fractions = any(_FRACTION.fullmatch(cell[:40]) for cell in cells)
        may_be_names = list(columns) == [name] and any(cells) and not has_fractions
        is_code = CODE.fullmatch if may_be_names else lambda _: None
        if odd := [i for i, cell in enumerate(cells) if is_code(cell) or not is_number(cell)]:
            place = f"line {rows[odd[0]].line} has {cells[odd[0]][:40]!r} in the column {name}"
            is_names = len(odd) == len(cells) or not all(FAULT.fullmatch(cells[i]) for i in odd)
            if not (may_be_names and is_names):
                raise ShardlineError(f"an action is not a number: {place}. {advice}")
            if max(map(len, cells)) > MAX_ACTION_NAME:
                raise ShardlineError(f"an action is too long: over {MAX_ACTION_NAME:,} characters")
            if len(odd) < len(cells):
                _log.warning("The actions count as names, and not as numbers: %s.", place)
            return np.array(cells)
        try:
            vectors.append(numbers_in(cells, delimiter))
        except ValueError as error:
            raise ShardlineError(f"the column {name} is ambiguous: {error}") from error
    if len(vectors) == 1 and vectors[0].dtype.kind == "i":
        return vectors[0]
    with np.errstate(over="ignore"):  # The job rejects what is not finite.
        return np.stack(vectors, 1).astype(np.float32).squeeze(1 if len(vectors) == 1 else ())


def _unlisted(name: str, cells: list[str], rows: _Rows) -> list[tuple[str, list[str]]]:
    """Cells such as "[0.1, 0.5]", as pandas writes a list, make a column for each place."""
    lists = [m[1].replace(",", " ").split() for cell in cells if (m := _LIST.fullmatch(cell))]
    if len(lists) < len(cells) or not all(items and all(map(is_number, items)) for items in lists):
        return [(name, cells)]
    for row, items in zip(rows, lists, strict=True):
        if len(items) != len(lists[0]):
            raise ShardlineError(f"the actions differ in length: see line {row.line}")
    return [(f"{name}[{n}]", list(values)) for n, values in enumerate(zip(*lists, strict=True))]


def _frames(path: Path, names: list[str] | None, rows: _Rows) -> list[Path]:
    if names and is_image_name(names[0]):
        return _named_frames(path, [name.replace("\\", "/") for name in names], rows)
    near = frames_near(path)
    if names is None:
        if not near:
            raise ShardlineError(
                f"a video is missing: {path.stem}.mp4, and no pictures lie beside the table either"
            )
        if len(near) != len(rows):
            raise ShardlineError(
                f"no column names the frames: and there are {len(near)} for {len(rows)} rows, "
                f"from line {rows[0].line} on"
            )
        return near
    by_number: dict[int | Decimal, Path] = {}
    for file in near:
        if (m := re.search(r"\d+$", file.stem)) and by_number.setdefault(int(m[0]), file) != file:
            raise ShardlineError(
                f"two frames have one number: {by_number[int(m[0])].name} and {file.name}. "
                "Name each row's file in a column"
            )
    numbers = [_frame_number(name) for name in names]
    for row, name, number in zip(rows, names, numbers, strict=True):
        if number not in by_number:
            raise ShardlineError(f"a frame is missing: number {name[:40]!r}, in line {row.line}")
    return [by_number[number] for number in numbers]


def _frame_number(text: str) -> Decimal:
    """A spreadsheet may write 20 as 20.0 or as 2E+01."""
    with suppress(InvalidOperation):
        if NUMBER.fullmatch(text) and not re.search(r",\d{3}$", text):
            return Decimal(text.replace(",", "."))
    return Decimal(-1)


def _named_frames(path: Path, names: list[str], rows: _Rows) -> list[Path]:
    """Paths start where the recorder ran, perhaps on another machine, so their heads may go."""
    home, first = path.parent, PurePosixPath(names[0]).parts
    places = [(folder, 0) for folder in [home, *path.parents[1:4]]]
    places += [(home, drop) for drop in range(1, min(len(first), _MAX_DEPTH))]
    places += [(folder, len(first) - 1) for folder in _frame_folders(path)]

    def frame(folder: Path, drop: int, name: str) -> Path:
        return locate(folder, str(PurePosixPath(*PurePosixPath(name).parts[drop:])))

    place = next((each for each in places if os.path.isfile(frame(*each, names[0]))), places[0])
    frames = [frame(*place, name) for name in names]
    for row, name, file in zip(rows, names, frames, strict=True):
        if not os.path.isfile(file):
            raise ShardlineError(f"a frame is missing: {name[:200]}, in line {row.line}")
    return frames


def _frame_folders(path: Path) -> list[Path]:
    """The folder named like the table, or else one that is called after frames."""
    folders = _listed(path.parent)[1]
    own = [folder for folder in folders if folder.name == path.stem]
    return own or [f for f in folders if re.fullmatch("(frame|image|img)s?", f.name, re.IGNORECASE)]


def frames_near(path: Path) -> list[Path]:
    for folder in [*_frame_folders(path), path.parent]:
        if found := _listed(folder)[0]:
            if all(re.fullmatch(r"\d+(\.\d+)?", file.stem) for file in found):  # Perhaps times.
                return sorted(found, key=lambda file: Decimal(file.stem))
            return sorted(found, key=lambda file: natural_key(file.stem))
    return []


def _listed(folder: Path) -> tuple[list[Path], list[Path]]:
    """Its pictures and its subfolders. Each of thousands of logs in it asks for them."""
    return _listed_at(folder, folder.stat().st_mtime_ns)


@lru_cache(2)
def _listed_at(folder: Path, changed_at: int) -> tuple[list[Path], list[Path]]:
    files, folders = list_folder(folder)
    return [file for file in files if is_image_name(file.name)], folders
