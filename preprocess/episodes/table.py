"""Frames in image files, with a table that has a row of actions for each."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import islice, pairwise, zip_longest
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...pipeline.errors import ShardlineError
from ...pipeline.folders import list_folder, natural_key
from ..text_files import read_lines, read_rows
from ..words.layout import is_image_name
from .boundaries import is_label, is_mark, marked_starts
from .episode import Episode, ReadOptions, Recording, array_track, files_track, free_name

SUFFIXES = (".csv", ".tsv")

_HEAD = 50
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|true|false", re.IGNORECASE)
_LIST = re.compile(r"[\[(](.*)[\])]")
_NOTHING = ("", "nan", "na", "n/a", "none", "null")
_FRAME = re.compile(r"(frame|image|img)([ _-]?(id|index|idx|number|no))?", re.IGNORECASE)
_ACTION = re.compile(r"act(ion)?s?(?![a-z]).*", re.IGNORECASE)
_NOT_ACTION = re.compile(
    r"(rewards?|score|speed|t|step|index|id|episode|frame|unnamed|)(?![a-z])(?:[ _:-].*)?"
    r"|.*(time|elapsed|_ms$).*",
    re.IGNORECASE,
)

_Rows = Sequence[tuple[int, list[str]]]


def names_frames(path: Path, options: ReadOptions) -> bool:
    head = islice(read_lines(path, options.text_encoding, errors="replace"), _HEAD)
    return any(map(is_image_name, re.split(r'[\s,;|"]+', " ".join(head))))


def read_table(path: Path, options: ReadOptions) -> Recording:
    header, rows = _header_and_rows(path, options)
    if not rows:
        return Recording("frames and a table", [])
    columns = {name: [cells[i].strip() for _, cells in rows] for i, name in enumerate(header)}
    named = [name for name, cells in columns.items() if is_image_name(cells[0])]
    numbered = [name for name in columns if _FRAME.fullmatch(name)]
    if options.frames_key:
        named = _chosen(header, options.frames_key, "--frames-key")
    elif len(named) > 1:
        raise ShardlineError(
            f"several columns name images: {', '.join(named)}. Choose with --frames-key"
        )
    frames_column = next(iter(named or numbered), None)
    frames = _frames(path, None if frames_column is None else columns.pop(frames_column), rows)
    labels = {name: np.array(columns.pop(name)) for name in list(columns) if is_label(name)}
    if options.actions_key:
        chosen = _chosen(header, options.actions_key, "--actions-key", list(columns))
    else:
        others = [name for name, cells in columns.items() if not is_image_name(cells[0])]
        chosen = [name for name in others if _ACTION.fullmatch(name)]
        chosen = chosen or [n for n in others if not (_NOT_ACTION.fullmatch(n) or is_mark(n))]
    actions = _actions({name: columns.pop(name) for name in chosen}, rows, header)
    numbers = {name: values for name, c in columns.items() if (values := _numbers(c)) is not None}
    arrays = {"actions": actions} | {free_name(name): values for name, values in numbers.items()}
    starts = marked_starts(labels | {name: x for name, x in numbers.items() if is_mark(name)})
    episodes = []
    for start, stop in pairwise(sorted({0, *starts, len(rows)})):
        tracks = {name: array_track(values[start:stop]) for name, values in arrays.items()}
        tracks["frames"] = files_track(frames[start:stop])
        key = str(next(iter(labels.values()))[start]) if labels else str(start) if starts else None
        episodes.append(Episode(stop - start, tracks, key, tuple(chosen)))
    left_out = tuple(name for name in columns if name not in numbers)
    return Recording("frames and a table", episodes, left_out, tuple(frames))


def _header_and_rows(path: Path, options: ReadOptions) -> tuple[list[str], _Rows]:
    """Without a header, the columns are called 1, 2 and so on."""
    lines = list(read_lines(path, options.text_encoding))
    tail = [line for line in lines if line.strip()][-_HEAD:]
    # Beside another delimiter, a comma is a decimal one.
    delimiter = next((d for d in "\t;|" if 2 * sum(d in line for line in tail) > len(tail)), ",")
    rows = [row for row in read_rows(lines, delimiter, path) if row[1][0][:4] != "sep="]

    def is_data(cells: list[str]) -> bool:
        return any(is_image_name(cell.strip()) or _NUMBER.fullmatch(cell.strip()) for cell in cells)

    names_images = [any(is_image_name(cell.strip()) for cell in cells) for _, cells in rows[:_HEAD]]
    has_data = names_images if any(names_images) else [is_data(c) for _, c in rows[:_HEAD]]
    start = has_data.index(True) if True in has_data else 1
    above, rows = [cells for _, cells in rows[:start]], rows[start:]
    width = max((_filled(cells) for _, cells in rows[:1] + rows[-1:]), default=0)
    header = [cell.strip() for cell in above[-1]] if above else []
    if _filled(header) < width:  # That was a title.
        header = [str(number + 1) for number in range(width)]
    header = header[: _filled(header)]
    if len(set(header)) < len(header):
        raise ShardlineError(f"two columns have one name: {', '.join(header)}")
    for line, cells in rows:
        if len(cells) < len(header) or _filled(cells) > len(header):
            raise ShardlineError(
                f"a row has the wrong number of cells: line {line} has {len(cells)} instead of "
                f"{len(header)}"
            )
    return header, rows


def _filled(cells: Sequence[str]) -> int:
    return max((i + 1 for i, cell in enumerate(cells) if cell.strip()), default=0)


def _chosen(header: list[str], keys: str, flag: str, free: list[str] | None = None) -> list[str]:
    names = {str(i + 1): name for i, name in enumerate(header)}
    names |= {name.casefold(): name for name in header}
    wanted = [key.strip().casefold() for key in keys.split(",")]
    if missing := [key for key in wanted if names.get(key) not in (free or header)]:
        raise ShardlineError(
            f"no such column: {flag} names {missing[0]}, and there are {', '.join(free or header)}"
        )
    return list(dict.fromkeys(names[key] for key in wanted))


def _numbers(cells: Sequence[str]) -> NDArray[Any] | None:
    if not all(map(_NUMBER.fullmatch, cells)):
        return None
    plain = [
        {"true": "1", "false": "0"}.get(cell.lower(), cell.replace(",", ".")) for cell in cells
    ]
    is_whole = all(re.fullmatch(r"[-+]?\d{1,18}", cell) for cell in plain)
    return np.array([int(x) if is_whole else float(x) for x in plain])


def _actions(columns: dict[str, list[str]], rows: _Rows, header: list[str]) -> NDArray[Any]:
    """A lone column of names or whole numbers holds classes. Otherwise they are quantities."""
    advice = f"The columns are {', '.join(header)}. Choose with --actions-key"
    if not columns:
        raise ShardlineError(f"no column holds actions: {advice}")
    vectors = []
    for name, cells in (part for column in columns.items() for part in _unlisted(*column)):
        if (values := _numbers(cells)) is None:
            odd = [i for i, cell in enumerate(cells) if not _NUMBER.fullmatch(cell)]
            is_names = any(cells[i].lower() not in _NOTHING for i in odd) or len(odd) == len(cells)
            has_fractions = any(re.fullmatch(r"[-+]?\d*[.,]\d+", cell) for cell in cells)
            if list(columns) == [name] and is_names and not has_fractions:
                return np.array(cells)
            raise ShardlineError(
                f"an action is not a number: line {rows[odd[0]][0]} has {cells[odd[0]]!r} in the "
                f"column {name}. {advice}"
            )
        vectors.append(values)
    if len(vectors) == 1 and vectors[0].dtype.kind == "i":
        return vectors[0]
    return np.stack(vectors, axis=1).astype(np.float32).squeeze(1 if len(vectors) == 1 else ())


def _unlisted(name: str, cells: list[str]) -> list[tuple[str, list[str]]]:
    """Cells such as "[0.1, 0.5]", as pandas writes a list, make a column for each place."""
    lists = [
        re.split(r"[\s,]+", m[1].strip(" ,")) for cell in cells if (m := _LIST.fullmatch(cell))
    ]
    if len(lists) < len(cells) or not all(_NUMBER.fullmatch(x) for items in lists for x in items):
        return [(name, cells)]
    places = zip_longest(*lists, fillvalue="")
    return [(f"{name}[{number}]", list(values)) for number, values in enumerate(places)]


def _frames(path: Path, names: list[str] | None, rows: _Rows) -> list[Path]:
    if names and is_image_name(names[0]):
        return _named_frames(path, [name.replace("\\", "/") for name in names], rows)
    near = frames_near(path)
    if names is None:
        if len(near) != len(rows):
            raise ShardlineError(
                f"no column names the frames: and there are {len(near)} for {len(rows)} rows"
            )
        return near
    by_number: dict[int, Path] = {}
    for file in near:
        if (m := re.search(r"\d+$", file.stem)) and by_number.setdefault(int(m[0]), file) != file:
            raise ShardlineError(
                f"two frames have one number: {by_number[int(m[0])].name} and {file.name}. "
                "Name each row's file in a column"
            )
    numbers = [re.sub(r"[.,]0*$", "", name) for name in names]
    for (line, _), name in zip(rows, numbers, strict=True):
        if not name.isdecimal() or int(name) not in by_number:
            raise ShardlineError(f"a frame is missing: number {name}, in line {line}")
    return [by_number[int(name)] for name in numbers]


def _named_frames(path: Path, names: list[str], rows: _Rows) -> list[Path]:
    """Paths start where the recorder ran, perhaps on another machine, so their heads may go."""
    home, first = path.parent, PurePosixPath(names[0]).parts
    places = [(folder, 0) for folder in [home, *path.parents[1:4]]]
    places += [(home, drop) for drop in range(1, len(first))]
    places += [(folder, len(first) - 1) for folder in _frame_folders(path)]
    for folder, drop in places:
        if folder.joinpath(*first[drop:]).is_file():
            frames = [folder.joinpath(*PurePosixPath(name).parts[drop:]) for name in names]
            break
    else:
        raise ShardlineError(f"a frame is missing: {names[0]}, in line {rows[0][0]}")
    for (line, _), name, frame in zip(rows, names, frames, strict=True):
        if not frame.is_file():
            raise ShardlineError(f"a frame is missing: {name}, in line {line}")
    return frames


def _frame_folders(path: Path) -> list[Path]:
    """The folder named like the table, or else one that is called after frames."""
    folders = list_folder(path.parent)[1]
    own = [folder for folder in folders if folder.name == path.stem]
    return own or [f for f in folders if re.fullmatch("(frame|image|img)s?", f.name, re.IGNORECASE)]


def frames_near(path: Path) -> list[Path]:
    for folder in [*_frame_folders(path), path.parent]:
        if found := [file for file in list_folder(folder)[0] if is_image_name(file.name)]:
            if all(re.fullmatch(r"\d+(\.\d+)?", file.stem) for file in found):  # Perhaps times.
                return sorted(found, key=lambda file: Decimal(file.stem))
            return sorted(found, key=lambda file: natural_key(file.stem))
    return []
