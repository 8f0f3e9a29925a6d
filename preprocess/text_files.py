"""Text files as editors and spreadsheets save them."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..pipeline.errors import ShardlineError

_BOMS = [
    (codecs.BOM_UTF32_LE, "utf-32"),  # Begins like UTF-16's, so it comes first.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
]
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_NUMBER = re.compile(r"[-+.,0-9eE]*|NA")  # What R and pandas leave without quotes.


def read_lines(path: Path, encoding: str | None, errors: str = "strict") -> Iterator[str]:
    """Lines without their ends. A byte-order mark decides the encoding, then `encoding`."""
    return (line.removesuffix("\n") for line in _read(path, encoding, errors, as_blocks=False))


def read_blocks(path: Path, encoding: str | None) -> Iterator[str]:
    """The text exactly, line ends included, a million characters at a time."""
    return _read(path, encoding, "strict", as_blocks=True)


def _read(path: Path, encoding: str | None, errors: str, as_blocks: bool) -> Iterator[str]:
    with path.open("rb") as raw:
        start = raw.read(4)
    chosen = next((name for bom, name in _BOMS if start.startswith(bom)), encoding or "utf-8")
    problem = "it holds NUL characters, as UTF-16 does"
    try:
        with path.open(encoding=chosen, errors=errors, newline="" if as_blocks else None) as file:
            for text in iter(lambda: file.read(1 << 20), "") if as_blocks else file:
                if "\0" in text:
                    if errors == "strict":
                        break
                    text = text.replace("\0", "")
                yield text
            else:
                return
    except UnicodeError:
        lines = enumerate(read_lines(path, encoding, errors="replace"), 1)
        problem = next((f"see line {n}" for n, line in lines if "\ufffd" in line), "see its start")
    raise ShardlineError(
        f"{path} is not {chosen} text: {problem}. Name its encoding with --text-encoding, "
        "such as cp1252, gbk or utf-16-le."
    )


def read_rows(lines: Iterable[str], delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and cells of a table, without its blank rows. Every cell stays text."""
    rows = _tab_rows(lines) if delimiter == "\t" else _csv_rows(lines, delimiter, path)
    return ((number, cells) for number, cells in rows if any(cell.strip() for cell in cells))


def _csv_rows(lines: Iterable[str], delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        (line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise ShardlineError(
            f"{path}, line {start}: {error}. A cell that starts with a quote must end with one, "
            "and quotes inside it are doubled."
        ) from error


def _tab_rows(lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """In most tab-separated lists a quote is just a character, so only clear quoting is undone."""
    for number, line in enumerate(lines, 1):
        cells = line.split("\t")
        if '"' in line:
            is_all_quoted = all(_QUOTED.fullmatch(c) or _NUMBER.fullmatch(c) for c in cells)
            cells = [
                cell[1:-1].replace('""', '"')
                if _QUOTED.fullmatch(cell) and (is_all_quoted or '""' in cell[1:-1])
                else cell
                for cell in cells
            ]
        yield number, cells
