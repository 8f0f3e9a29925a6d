"""A log in CSV, JSON Lines, Parquet or Arrow, as an array for each column.

An array holds numbers with NaN for a gap, or text with "" for one, or else objects: the list of
keys that are held in each row. Nested JSON gives names such as `mouse.dx`.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...pipeline.base.limits import MAX_ACTION_NAME, MAX_COLUMNS
from ...pipeline.errors import ShardlineError
from ..reading.tables import open_table
from ..reading.text_files import parse_json_text, read_lines
from . import step_tables, table
from .keys import ACTIONS
from .step_tables import StepTable, as_array

Log = dict[str, NDArray[Any] | None]  # None for a column that is none of those.

_JSON = (".jsonl", ".ndjson")
SUFFIXES = (*table.SUFFIXES, *_JSON, *step_tables.SUFFIXES)

_KNOWN = re.compile(r"t|time.*|keys?|event|type|act(ion)?s?.*|frame.*", re.IGNORECASE)
_LIST = re.compile(r"[\[(](.*)[\])]", re.DOTALL)
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_KEY_LISTS = ("mouse.buttons",)  # VPT numbers the buttons, which may then look like a vector.


def read_log(path: Path, encoding: str | None) -> Log:
    if path.suffix.lower() in _JSON:
        records = [dict(_flattened(record)) for record in json_records(path, encoding)]
        names = dict.fromkeys(name for record in records for name in record)
        if len(names) > MAX_COLUMNS:
            raise ShardlineError(f"a log may have at most {MAX_COLUMNS:,} keys")
        return {name: _array(name, [record.get(name) for record in records]) for name in names}
    if path.suffix.lower() in table.SUFFIXES:
        return _read_csv(path, encoding)
    values, log = StepTable(path, path.parent).values, {}
    for name, column in zip(values.column_names, values.columns, strict=True):
        array = None if name in _KEY_LISTS else as_array(column)
        is_numbers = array is not None and array.size and array.dtype.kind != "U"
        log[name] = array if is_numbers else _array(name, _as_list(column))
    return log if len(values) else {}


def first_columns(path: Path) -> set[str] | None:
    """Their names, from the start of the file."""
    with suppress(ShardlineError):
        if path.suffix.lower() in _JSON:
            return set(next(json_records(path, None), ()))
        if path.suffix.lower() in table.SUFFIXES:
            return set(open_table(path, None, _KNOWN.fullmatch).header)
        return set(StepTable(path, path.parent).schema.names)
    return None


def json_records(path: Path, encoding: str | None) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        try:
            if line.strip():
                if not isinstance(record := parse_json_text(line, as_written=False), dict):
                    raise ValueError("it is not an object")
                yield record
        except ValueError as error:
            raise ShardlineError(
                f"a line is not JSON: line {number} of {path.name}: {error}"
            ) from error


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _as_list(column: Any) -> list[Any]:
    """Python's times end at microseconds."""
    kind = re.sub(r"^(timestamp|duration)\[ns.*", r"\1[us]", str(column.type))
    return list((column if kind == str(column.type) else column.cast(kind, safe=False)).to_pylist())


def _read_csv(path: Path, encoding: str | None) -> Log:
    opened = open_table(path, encoding, _KNOWN.fullmatch)
    if not (rows := list(opened.rows)):
        return {}
    columns = table.columns_of(opened, rows).items()
    return {name: from_cells(name, cells, opened.delimiter) for name, cells in columns}


def from_cells(name: str, cells: list[str], delimiter: str) -> NDArray[Any] | None:
    filled = [n for n, cell in enumerate(cells) if cell and cell.lower() != "nan"]
    has_codes = name.lower() in ACTIONS and any(map(table.CODE.fullmatch, cells))
    if not has_codes and all(table.is_number(cells[n]) for n in filled):
        try:
            numbers = table.numbers_in([cells[n] for n in filled], delimiter).tolist()
        except ValueError as error:
            raise ShardlineError(f"the column {name} is ambiguous: {error}") from error
        by_row = dict(zip(filled, numbers, strict=True))
        return _array(name, list(map(by_row.get, range(len(cells)))))
    is_lists = all(_LIST.fullmatch(cells[n]) for n in filled)
    return _array(name, [(_items(cell) if is_lists else cell) if cell else None for cell in cells])


def first_odd(values: NDArray[Any]) -> str:
    """For a message: the first value that is not a number."""
    texts = ["" if text == "nan" else text for text in map(str, values.tolist())]
    return repr(next((text for text in texts if not table.is_number(text)), "")[:40])


def is_faulty(texts: NDArray[Any]) -> bool:
    """Whether it is a column of numbers with a fault in it, rather than names."""
    found = np.unique(texts).tolist()
    numbers = {text for text in found if _NUMBER.fullmatch(text) and not table.CODE.fullmatch(text)}
    faults = set(filter(table.FAULT.fullmatch, found))
    return "." in "".join(numbers) or bool(numbers and faults and numbers | faults == set(found))


def unquoted(values: NDArray[Any]) -> NDArray[Any]:
    """Where numbers are needed. JSON often has quotes around large ones."""
    is_quoted = values.dtype.kind == "U" and all(map(_NUMBER.fullmatch, values.ravel().tolist()))
    return values.astype(float) if is_quoted else values


def _items(cell: str) -> list[Any]:
    """Of a list as JSON, Python or NumPy prints it."""
    found = re.findall(r"""'([^']*)'|"([^"]*)"|([^\s,]+)""", cell[1:-1])
    return [_number_or_text(bare) if bare else one or other for one, other, bare in found]


def _number_or_text(text: str) -> object:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def _array(name: str, values: Sequence[Any]) -> NDArray[Any] | None:
    kinds = {type(value) for value in values if value is not None}
    if kinds and kinds <= {datetime, timedelta}:
        return np.array([_seconds(value) for value in values])
    if kinds == {Decimal}:
        return np.array(values, float)
    if list in kinds:
        return _lists(name, [value or [] for value in values]) if kinds == {list} else None
    if str in kinds:
        texts = ["" if value is None else str(value) for value in values]
        if all(map(_NUMBER.fullmatch, filter(None, texts))) and "." in "".join(texts):
            return np.array([float(text or "nan") for text in texts])  # Numbers in quotes.
        return np.array(texts) if max(map(len, texts)) <= MAX_ACTION_NAME else None
    numbers = np.array([np.nan if value is None else value for value in values])
    return numbers if numbers.dtype.kind in "biuf" else None


def _seconds(value: datetime | timedelta | None) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    return value.timestamp() if value else np.nan


def _lists(name: str, lists: list[list[Any]]) -> NDArray[Any] | None:
    with suppress(ValueError):
        vectors = np.array(lists)
        if vectors.size and vectors.dtype.kind in "biuf" and name not in _KEY_LISTS:
            return vectors
    if not {type(item) for items in lists for item in items} <= {str, int}:
        return None
    return np.fromiter(lists, object, len(lists))
