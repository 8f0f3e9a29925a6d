"""Label lists: a line for each crop, in any of the usual styles."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path

from ...pipeline.images import IMAGE_SUFFIXES
from ..splits import split_named
from ..text_files import read_lines
from .image_folder import find_image_folder, image_path
from .layout import Entry, Layout, ReadOptions
from .tables import Row, choose_columns, find_delimiter, is_header, table_rows

SUFFIXES = (".txt", ".tsv", ".csv", ".jsonl", ".ndjson", ".json", ".lst", ".list")

_HEAD = 50
_IMAGE = rf".+?(?:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))})"
_ICDAR = re.compile(rf'({_IMAGE}), *"(.*)"\s*', re.IGNORECASE)
_MJSYNTH = re.compile(r"((?:.*[/\\])?\d+_([^/\\]+)_(\d+)\.jpe?g) +\3\s*", re.IGNORECASE)
_SPACED = re.compile(rf"({_IMAGE}) +(.*)", re.IGNORECASE)

_Reader = Callable[[Iterable[str]], Iterator[Row]]


def detect(path: Path, options: ReadOptions) -> Layout | None:
    # Leniently, so that a list in another encoding is still found, and then explained.
    lines = read_lines(path, options.text_encoding, errors="replace")
    style = _style(path, list(islice(filter(str.strip, lines), _HEAD)), options)
    return style and Layout(style[0], path, partial(_entries, path, style[1], options))


def _style(path: Path, head: list[str], options: ReadOptions) -> tuple[str, _Reader] | None:
    def mostly(test: Callable[[str], object]) -> bool:
        return 2 * sum(bool(test(line)) for line in head) > len(head)

    if mostly(lambda line: line.lstrip().startswith('{"') or line.lstrip().startswith('{ "')):
        if not (options.path_column or mostly(partial(re.match, _IMAGE, flags=re.IGNORECASE))):
            return None
        return "JSON Lines", partial(_json_rows, path, options)
    is_mjsynths = path.name.startswith("annotation") or mostly(
        partial(re.search, r"\d+[/\\]\d+[/\\]")
    )
    if is_mjsynths and mostly(_MJSYNTH.fullmatch):
        return "MJSynth", partial(_matched_rows, _MJSYNTH, str)
    # A CSV writer never puts a space before the quote, and escapes in another way.
    if mostly(lambda line: _ICDAR.fullmatch(line) and (', "' in line or '\\"' in line)):
        return "ICDAR gt.txt", partial(_matched_rows, _ICDAR, _unescape)
    # A label may hold a delimiter, but "a.png , hello" is a table.
    if mostly(lambda line: _SPACED.fullmatch(line) and not re.search(r"\t|^\S+ +[,;|].", line)):
        if options.path_column or options.text_column:
            return "space-separated list", partial(table_rows, path, " ", options)
        return "space-separated list", partial(_matched_rows, _SPACED, str)
    if delimiter := find_delimiter(head, options):
        name = "tab-separated list" if delimiter == "\t" else "CSV"
        return name, partial(table_rows, path, delimiter, options)
    return None


def _entries(path: Path, reader: _Reader, options: ReadOptions) -> Iterator[Entry]:
    rows = reader(read_lines(path, options.text_encoding))
    head = list(islice(rows, _HEAD))
    folder = find_image_folder(path, [row.image for row in head if row.image], options)
    for row in chain(head, rows):
        if row.problem or not row.image.strip():
            yield Entry(path, key=f"line {row.line}", problem=row.problem or "no image is named")
        else:
            yield Entry(image_path(folder, row.image), row.text, split=split_named(row.split))


def _matched_rows(
    pattern: re.Pattern[str], clean: Callable[[str], str], lines: Iterable[str]
) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if match := pattern.fullmatch(line):
            yield Row(number, match[1], clean(match[2]))
        elif line.strip() and not (number == 1 and is_header(re.split(r"[\s,]+", line))):
            yield Row(number, problem=f"the line is not an image and a label: {line[:80]!r}")


def _unescape(label: str) -> str:
    return re.sub(r'\\(["\\])', r"\1", label)


def _json_rows(path: Path, options: ReadOptions, lines: Iterable[str]) -> Iterator[Row]:
    keys: list[str] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            # A label written as 1.50 stays "1.50".
            record = dict(json.loads(line, parse_int=str, parse_float=str, parse_constant=str))
        except (ValueError, TypeError, RecursionError) as error:
            yield Row(number, problem=f"the line is not a JSON object: {error}")
            continue
        if not keys:
            names = list(record)
            columns = choose_columns(path, names, [[str(v) for v in record.values()]], options)
            keys = [names[columns[0]], names[columns[1]]]
        image, text, split = (record.get(key) for key in [*keys, "split"])
        if isinstance(image, str) and isinstance(text, str):
            yield Row(number, image, text, split if isinstance(split, str) else None)
        else:
            yield Row(number, problem=f"the line has no text under {keys[0]!r} or {keys[1]!r}")
