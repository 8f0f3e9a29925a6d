"""Rewrite CSV and JSON Lines as Arrow files, which workers can read from any row.

Every row is read twice: first for the columns' types, since the last row may still change one, and
then to be written. pyarrow's own readers fix the types by the first rows, give up on a file for one
bad line, and would turn 007 into 7 and a text that looks like a date into a time.
"""

import json
import logging
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from ...pipeline.base.limits import STREAMED_RATIO, check_inflation
from ...pipeline.errors import ShardlineError
from ..reading.cells import NO_VALUE, NUMBER, THOUSANDS, with_points
from ..reading.listing import with_progress
from ..reading.tables import filled_width
from ..reading.text_files import (
    parse_json_text,
    read_blocks,
    read_head,
    read_json_text,
)
from .arrays import leaf_of
from .columns import JSON_MARK, is_number
from .csv_rows import Csv, open_csv, tell_doubts
from .files import COMPRESSED, CSV, JSON

PROBLEM = "\0problem"  # The column that says why a row is a reject. No text file has such a name.

_CHUNK = 1024
_WHOLE = r"(?:0|[1-9][0-9]{0,17})"  # A leading zero or more digits make it a code, and no number.
_FRACTION = rf"(?:{_WHOLE}(?:[.,][0-9]*)?|[.,][0-9]+)(?:e[-+]?[0-9]+)?"
_CELL_TYPES: dict[pa.DataType, tuple[re.Pattern[str], Callable[[str], Any]]] = {
    pa.int64(): (re.compile(rf"[-+\u2212]?{_WHOLE}"), lambda cell: int(_plain(cell))),
    pa.float64(): (
        re.compile(rf"[-+\u2212]?(?:{_FRACTION}|inf)", re.I),
        lambda cell: float(_plain(cell)),
    ),
    pa.bool_(): (re.compile("true|false", re.I), lambda cell: cell.lower() == "true"),
}
_TEXT = pa.large_string()
_JSON = pa.large_binary()  # Only while types are being settled. No cell of a text file has it.

Record = dict[str, Any]

_log = logging.getLogger(__name__)


class TextFile(NamedTuple):
    path: Path
    shown: object
    format: str


class _CellTypes:
    """Finds the types of a CSV file's cells, and points out numbers that are in doubt."""

    def __init__(self, file: TextFile, encoding: str | None, told: set[str]) -> None:
        tell_doubts(table := _open_csv(file, encoding), file.shown)
        self._shown, self._delimiter, self._told = file.shown, table.delimiter, told
        self._forms: dict[str, dict[tuple[bool, bool, bool], str]] = {}  # A number of each form.

    def of(self, name: str, values: list[str]) -> pa.DataType:
        if not (cells := [x for cell in values if not NO_VALUE.fullmatch(x := cell.strip())]):
            return pa.null()
        if (kind := self._fitting(cells)) == _TEXT:
            self._tell_of_text(name, cells)
        elif self._delimiter == ";":
            forms = self._forms.setdefault(name, {})
            for cell in cells:
                forms.setdefault(("," in cell, "." in cell, bool(THOUSANDS.fullmatch(cell))), cell)
        return kind

    def check_marks(self, types: dict[str, pa.DataType]) -> None:
        for name, forms in self._forms.items():
            try:
                if types[name] == pa.float64():
                    with_points(list(forms.values()), self._delimiter)
            except ValueError as error:
                raise ShardlineError(
                    f"{self._shown}: the column {name!r} is ambiguous: {error}. "
                    f"Or keep it as it is, with --type {name}=text."
                ) from error

    def _fitting(self, cells: list[str]) -> pa.DataType:
        if self._delimiter != ";" and "," in "".join(cells):  # 8,20 may also be two labels.
            return _TEXT
        kinds = (kind for kind, (form, _) in _CELL_TYPES.items() if all(map(form.fullmatch, cells)))
        return next(kinds, _TEXT)

    def _tell_of_text(self, name: str, cells: list[str]) -> None:
        if name not in self._told and 2 * sum(map(bool, map(NUMBER.fullmatch, cells))) > len(cells):
            self._told.add(name)
            odd = next((cell for cell in cells if self._fitting([cell]) == _TEXT), cells[0])
            _log.warning(
                "%s: the column %r is text and not numbers, since it has %.40r. If that is right, "
                "say so with --type %s=text.",
                *(self._shown, name, odd, name),
            )


def as_arrow(
    files: Sequence[TextFile], folder: Path, encoding: str | None, texts: Collection[str]
) -> list[Path]:
    """A file in `folder` for each, all with the same columns. The CSV columns `texts` stay text."""
    files = [file._replace(path=_inflated(file, folder / f"{n}")) for n, file in enumerate(files)]
    types = _types(files, encoding, texts)
    schema = pa.schema(
        pa.field(name, _TEXT, metadata=JSON_MARK) if kind == _JSON else (name, kind)
        for name, kind in types.items()
    )
    paths = [folder / f"{number}.arrow" for number in range(len(files))]
    for file, path in zip(files, paths, strict=True):
        with path.open("wb") as sink, pa.ipc.new_file(sink, schema) as writer:
            for chunk in _chunks(file, encoding):
                arrays = [_array(chunk, name, kind, file) for name, kind in types.items()]
                writer.write_batch(pa.record_batch(arrays, schema))
    return paths


def _types(
    files: Sequence[TextFile], encoding: str | None, texts: Collection[str]
) -> dict[str, pa.DataType]:
    types: dict[str, pa.DataType] = {}
    told: set[str] = set()
    for file in files:
        with _naming(file):
            cells = _CellTypes(file, encoding, told) if file.format == CSV else None
        for chunk in _chunks(file, encoding):
            for name in dict.fromkeys(name for record in chunk for name in record):
                values = [value for record in chunk if (value := record.get(name)) is not None]
                is_typed = name in {PROBLEM, *texts}
                found = cells.of(name, values) if cells and not is_typed else _json_type(values)
                types[name] = _joined(types.get(name, found), found, file.format)
        if cells:
            cells.check_marks(types)
    if list(types) == [PROBLEM]:
        file, first = next((file, chunk[0]) for file in files for chunk in _chunks(file, encoding))
        raise ShardlineError(f"No row of {file.shown} can be read: {first[PROBLEM]}.")
    if len(files) == 1 and _wraps_a_table(files[0], encoding):
        raise _one_object(files[0])
    return {name: _TEXT if kind == pa.null() else kind for name, kind in types.items()}


def _wraps_a_table(file: TextFile, encoding: str | None) -> bool:
    if file.format != JSON or not _first_line(file, encoding).startswith("{"):
        return False
    first, *others = islice(_json_records(file, encoding), 2)
    return not others and all(isinstance(value, dict | list) for value in first.values())


def _one_object(file: TextFile) -> ShardlineError:
    return ShardlineError(
        f"{file.shown} is one JSON object, and not a table. Save a list with an object for each "
        'row, as pandas does with orient="records", or an object on each line.'
    )


def _inflated(file: TextFile, target: Path) -> Path:
    if not (suffix := file.path.suffix.lower()).endswith(COMPRESSED):
        return file.path
    codec, stored = pa.Codec.detect(suffix).name, file.path.stat().st_size
    with pa.input_stream(file.path, codec) as stream, target.open("wb") as out:
        while block := _read(stream, file):
            out.write(block)
            check_inflation(str(file.shown), out.tell(), stored, STREAMED_RATIO)
    return target


def _read(stream: Any, file: TextFile) -> bytes:
    try:
        return bytes(stream.read(1 << 20))
    except OSError as error:
        raise ShardlineError(f"{file.shown} is cut short or damaged: {error}.") from error


@contextmanager
def _naming(file: TextFile) -> Iterator[None]:
    try:
        yield
    except ShardlineError as error:  # The user knows nothing of a temporary copy.
        raise ShardlineError(str(error).replace(str(file.path), str(file.shown))) from error


def _chunks(file: TextFile, encoding: str | None) -> Iterator[list[Record]]:
    with _naming(file):
        read = _csv_records if file.format == CSV else _json_records
        records = iter(with_progress(read(file, encoding), " rows"))
        while chunk := list(islice(records, _CHUNK)):
            yield chunk


def _open_csv(file: TextFile, encoding: str | None) -> Csv:
    return open_csv(file.path, encoding, is_tsv=".tsv" in str(file.shown)[-8:].lower())


def _csv_records(file: TextFile, encoding: str | None) -> Iterator[Record]:
    table = _open_csv(file, encoding)
    names = [name or f"column_{n}" for n, name in enumerate(table.header, 1)]
    if twice := {name for name in names if names.count(name) > 1}:
        raise ShardlineError(
            f"{file.shown} has two columns called {min(twice)!r}. Its first line must name them."
        )
    needed = filled_width(table.header)  # A spreadsheet may have added empty columns.
    for row in table.rows:
        if len(row.cells) < needed or any(row.cells[len(names) :]):
            counts = f"line {row.line} has {len(row.cells)} instead of {len(names)}"
            yield {PROBLEM: f"a row has the wrong number of cells: {counts}"}
        else:
            cells = row.cells[: needed + filled_width(row.cells[needed:])]
            yield {name: cell or None for name, cell in zip(names, cells, strict=False)}


def _first_line(file: TextFile, encoding: str | None) -> str:
    return "".join(read_head(file.path, encoding)[:1]).strip()


def _json_records(file: TextFile, encoding: str | None) -> Iterator[Record]:
    first = _first_line(file, encoding)
    if file.format == JSON and first == "{":
        raise _one_object(file)
    # Lists of objects are often named .jsonl, too.
    if first.startswith("[") and (file.format == JSON or first[1:].lstrip()[:1] in ("", "{")):
        for number, item in enumerate(read_json_text(file.path, encoding, as_written=False), 1):
            yield _record(item, f"item {number}")
        return
    for number, line in enumerate(_long_lines(file.path, encoding), 1):
        if line.strip():
            try:
                item = parse_json_text(line, as_written=False)
            except ValueError as error:
                yield {PROBLEM: f"a line is not JSON: in line {number}, {error}"}
            else:
                yield _record(item, f"line {number}")


def _long_lines(path: Path, encoding: str | None) -> Iterator[str]:
    """One may hold a whole book."""
    pieces: list[str] = []
    for block in read_blocks(path, encoding):
        *lines, rest = block.split("\n")
        for line in lines:
            yield "".join([*pieces, line])
            pieces.clear()
        pieces.append(rest)
    yield "".join(pieces)


def _record(item: Any, place: str) -> Record:
    if not isinstance(item, dict):
        return {PROBLEM: f"a row is not a JSON object: {place}"}
    try:
        json.dumps(item, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        return {PROBLEM: f"the text is not valid Unicode: {place}"}
    return item


def _plain(number: str) -> str:
    return number.replace(",", ".").replace("\u2212", "-")


def _json_type(values: list[Any]) -> pa.DataType:
    with suppress(pa.ArrowException, OverflowError):
        if (kind := pa.array(values).type) == pa.string():
            return _TEXT
        has_truths = len({isinstance(value, bool) for value in values}) > 1
        if (is_number(leaf_of(kind)) or leaf_of(kind) == pa.null()) and not has_truths:
            return kind
    return _JSON


def _joined(first: pa.DataType, second: pa.DataType, format: str) -> pa.DataType:
    if _JSON in (first, second):
        return _JSON
    with suppress(pa.ArrowException):
        schemas = [pa.schema({"": kind}) for kind in (first, second)]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return _TEXT if format == CSV else _JSON


def _array(chunk: list[Record], name: str, kind: pa.DataType, file: TextFile) -> pa.Array:
    values = [record.get(name) for record in chunk]
    if kind == _JSON:
        return pa.array([None if x is None else json.dumps(x) for x in values], _TEXT)
    if file.format == CSV and kind in _CELL_TYPES:
        cells, parse = ((value or "").strip() for value in values), _CELL_TYPES[kind][1]
        values = [None if NO_VALUE.fullmatch(cell) else parse(cell) for cell in cells]
    try:
        return pa.array(values, kind)
    except (pa.ArrowException, OverflowError) as error:
        raise ShardlineError(
            f"{file.shown}: the column {name!r} has values that no one type holds: {error}."
        ) from error
