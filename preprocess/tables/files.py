"""Find the tables in files, folders, patterns and URLs."""

import glob
import logging
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from braceexpand import braceexpand

from ...pipeline.base.disk import read_json
from ...pipeline.base.walk import is_clutter, natural_key, walk_files
from ...pipeline.errors import ShardlineError
from ...pipeline.format.staging import STAGING_NAME, is_dataset_folder
from ...pipeline.remote.urls import Place, Url
from ..reading.listing import SourceFiles, absolute_sources
from ..tars.archive import expand_sources

PARQUET, ARROW, JSON_LINES, CSV, JSON = "Parquet", "Arrow", "JSON Lines", "CSV", "JSON"
COMPRESSED = (".gz", ".bz2", ".zst")

# Of a folder with several formats, the first here is taken.
_SUFFIXES = {
    PARQUET: (".parquet", ".parq", ".pq", ".parquet.gzip"),
    ARROW: (".arrow", ".arrows", ".feather", ".ipc"),
    JSON_LINES: (".jsonl", ".ndjson"),
    CSV: (".csv", ".tsv"),
    JSON: (".json",),
}
_DESCRIPTIONS = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_DELTA_LOG = "_delta_log"

_log = logging.getLogger(__name__)


class TableFile(NamedTuple):
    place: Place
    name: str  # Below the folder that the sources share.
    format: str

    @property
    def is_metadata(self) -> bool:
        """Whether it describes a folder of pictures, as Hugging Face lays those out."""
        return _is_metadata(self.place)

    @property
    def partitions(self) -> dict[str, str | None]:
        """The columns that Spark and Hive keep in folders' names, as in `year=2024/`."""
        found = (re.fullmatch(r"(\w+)=(.*)", folder) for folder in self.name.split("/")[:-1])
        return {m[1]: None if m[2] == _HIVE_NULL else unquote(m[2]) for m in found if m}


class Found(NamedTuple):
    files: list[TableFile]
    origin: dict[str, Any]  # What the manifest says of the sources.
    local: SourceFiles | None


def find_tables(patterns: Sequence[str]) -> Found:
    are_urls = {"://" in pattern for pattern in patterns}
    if len(are_urls) > 1:
        raise ShardlineError("Give only URLs, or only local files. --append can add the others.")
    found = _remote(patterns) if True in are_urls else _local(patterns)
    formats = {file.format for file in found.files}
    if len(formats) > 1 and formats & {PARQUET, ARROW} and formats - {PARQUET, ARROW}:
        raise ShardlineError(
            f"The sources mix {' and '.join(sorted(formats))}. Pack one, and --append the other."
        )
    return found


def _local(patterns: Sequence[str]) -> Found:
    sources = absolute_sources(expand_sources(patterns))
    names, files = SourceFiles(sources), []
    for path in dict.fromkeys(path for source in sources for path in _local_tables(source)):
        files.append(TableFile(path, names.row(path)["source"], _named_format(path)))
    return Found(files, {"sources": list(map(str, sources))}, names)


def _local_tables(source: Path) -> Sequence[Any]:
    if not source.is_dir():
        return [source]
    tables = (path for path in walk_files(source) if _format(path) and not _is_output(path))
    return _chosen([path for path in tables if _is_saved(path)], source)


def _is_output(path: Path) -> bool:
    return STAGING_NAME in path.parts or is_dataset_folder(path.parent)


def _is_saved(path: Path) -> bool:
    """Beside the files of `save_to_disk`, Hugging Face keeps what it has computed from them."""
    if path.suffix != ".arrow" or not (state := path.with_name("state.json")).is_file():
        return True
    listed = read_json(state).get("_data_files")
    return not isinstance(listed, list) or {"filename": path.name} in listed


def _remote(patterns: Sequence[str]) -> Found:
    urls: list[Any] = []
    for url in (Url(name) for pattern in patterns for name in braceexpand(pattern, escape=False)):
        is_pattern = glob.has_magic(url.name) or glob.has_magic(str(url))
        if _format(url) and not is_pattern:
            urls.append(url)
            continue
        matches = sorted(url.find("" if is_pattern else "/**"), key=lambda x: natural_key(str(x)))
        urls += _chosen([x for x in matches if _format(x) and not is_clutter(x.name)], url)
    urls = list(dict.fromkeys(urls))
    levels = zip(*(str(url.parent).split("/") for url in urls), strict=False)
    root = "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))
    files = [TableFile(url, str(url)[len(root) + 1 :], _named_format(url)) for url in urls]
    return Found(files, {"sources": list(map(str, urls)), "root": root}, None)


def _chosen(tables: Sequence[Place], source: Place) -> Sequence[Place]:
    if logs := {table for table in tables if table.parent.name == _DELTA_LOG}:
        _log.warning(
            "%s holds a Delta table, whose log is not read. Rows that it has deleted or replaced "
            "are packed too, unless VACUUM has removed their files.",
            source,
        )
    tables = [table for table in tables if table.name not in _DESCRIPTIONS and table not in logs]
    if not tables:
        advice = " On a web server, name the files, with braces." * isinstance(source, Url)
        raise ShardlineError(f"{source} holds no {', '.join(_SUFFIXES)} table.{advice}")
    if not (chosen := list(filter(_is_metadata, tables))) or any(map(_is_binary_data, tables)):
        format = next(each for each in _SUFFIXES if each in set(map(_format, tables)))
        chosen = [table for table in tables if _format(table) == format]
    if others := set(tables) - set(chosen):
        _log.warning(
            "Leaving out %d tables of another kind, such as %s. Name them to pack them.",
            *(len(others), min(map(str, others))),
        )
    return chosen


def _is_metadata(place: Place) -> bool:
    return place.name.partition(".")[0] == "metadata" and _format(place) != JSON


def _is_binary_data(place: Place) -> bool:
    return _format(place) in (PARQUET, ARROW) and not _is_metadata(place)


def _format(place: Place) -> str | None:
    name = place.name.lower()
    if name.endswith(COMPRESSED):
        name = name.rpartition(".")[0]
    return next((format for format, ends in _SUFFIXES.items() if name.endswith(ends)), None)


def _named_format(place: Place) -> str:
    if format := _format(place):
        return format
    suffixes = ", ".join(suffix for each in _SUFFIXES.values() for suffix in each)
    raise ShardlineError(f"{place} is not named as a table. Its name must end in {suffixes}.")
