"""zarr, as Diffusion Policy and UMI write it: `data/KEY` for all steps, and `meta/episode_ends`."""

import json
import os
import re
import zipfile
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...pipeline.base.extras import missing_extra
from ...pipeline.base.limits import HELD_RATIO, check_inflation
from ...pipeline.base.walk import natural_key, walk_files
from ...pipeline.errors import ShardlineError
from .chunked import ChunkedArray, end_to_end, explained
from .episode import LazyEpisodes, ReadOptions, Recording
from .keys import ACTIONS, split_keys
from .step_tables import is_whole

_ARRAY = re.compile(r"(.+)/(\.zarray|zarr\.json)")
_ENDS = re.compile(r"(.*?)(meta/)?episode_ends")
_GROUP = re.compile(rb'"node_type"\s*:\s*"group"')
_SPARSE = (
    "{} lacks {:,} of its {:,} chunks, which read as {}. zarr does not write a chunk that holds "
    "nothing else, but a copy may also be incomplete."
)


def is_folder(path: Path) -> bool:
    return any(os.path.isfile(path / name) for name in (".zgroup", "zarr.json"))


def is_zip(path: Path) -> bool:
    with suppress(ShardlineError), explained("the zip file"):
        return path.suffix.lower() == ".zip" and any(map(_ENDS.fullmatch, _array_paths(path)))
    return path.name.lower().endswith(".zarr.zip")


def read_store(path: Path, options: ReadOptions) -> Recording:
    try:
        import zarr
    except ImportError as error:
        raise missing_extra("reading it needs zarr", "zarr") from error

    _register_image_codecs()
    files = tuple(walk_files(path)) if path.is_dir() else ()
    with explained("the zarr store"):
        store = path if path.is_dir() else zarr.storage.ZipStore(_checked_zip(path), mode="r")
        paths, stored = _array_paths(path), sum(file.stat().st_size for file in files or [path])
    if not (ends := next(filter(None, map(_ENDS.fullmatch, paths)), None)):
        raise ShardlineError("the episodes are unclear: the zarr store has no meta/episode_ends")
    arrays, left_out, doubts = {}, [], []
    for name in paths:
        key = name.removeprefix(ends[1]).removeprefix("data/")
        if name != ends[0] and (key.startswith("meta/") or not name.startswith(ends[1])):
            continue
        try:
            with explained(f"the array {key}"):
                array = _checked(key, zarr.open_array(store, path=name, mode="r"))
                if array.ndim < 1:
                    left_out.append(key)
                    continue
                arrays[key] = ChunkedArray(key, array, stored)
                if (array.ndim > 3 or "act" in key) and (lack := _missing_chunks(array)):
                    doubts.append(_SPARSE.format(key, lack, array.nchunks, array.fill_value))
        except ShardlineError as error:
            if name == ends[0] or key in (*ACTIONS, *split_keys(options.actions_key)):
                raise
            if "imagecodecs" in str(error) and not find_spec("imagecodecs"):
                raise ShardlineError(f"{error}. Run pip install imagecodecs") from error
            doubts.append(f"Leaving out an array, as {error}.")
    listed = arrays.pop(ends[0].removeprefix(ends[1]), None)
    if not listed or listed.dtype.kind not in "iuf" or not is_whole(numbers := listed.whole()):
        raise ShardlineError("the episodes are unclear: episode_ends must hold whole numbers")
    episodes = LazyEpisodes(end_to_end(arrays, list(map(int, numbers.ravel())), options))
    return Recording("zarr", episodes, tuple(left_out), files, tuple(doubts))


@cache
def _register_image_codecs() -> None:
    """UMI compresses its frames with JPEG XL, which zarr knows only through imagecodecs."""
    with suppress(ImportError):
        import_module("imagecodecs.numcodecs").register_codecs(verbose=False)


def _array_paths(path: Path) -> list[str]:
    """From the files' names, since zarr's own listing stops at an array that it cannot open."""
    if path.is_dir():
        found = (file for name in (".zarray", "zarr.json") for file in path.rglob(name))
        described = {file.relative_to(path).as_posix(): file.read_bytes() for file in found}
    else:
        with zipfile.ZipFile(path) as archive:
            names = filter(_ARRAY.fullmatch, archive.namelist())
            described = {name: archive.open(name).read(1 << 20) for name in names}
    # All but groups, so that an array whose description is damaged is not passed over.
    matches = (
        _ARRAY.fullmatch(name) for name, text in described.items() if not _GROUP.search(text)
    )
    paths = {match[1] for match in matches if match}
    return sorted(
        (a for a in paths if not any(b.startswith(f"{a}/") for b in paths)), key=natural_key
    )


def _checked_zip(path: Path) -> Path:
    """zarr reads each member whole."""
    with zipfile.ZipFile(path) as archive:
        stored = path.stat().st_size
        for member in archive.infolist():
            check_inflation(member.filename, member.file_size, stored, HELD_RATIO)
    return path


def _checked(key: str, array: Any) -> Any:
    """An array of any type may name pickle as a codec, which runs when a chunk is read."""
    described = array.metadata.to_dict()
    codecs = [described.get(part) for part in ("filters", "compressor", "codecs")]
    if "pickle" in json.dumps(codecs, default=repr).lower():
        raise ShardlineError(f"a pickled array is never loaded: {key}")
    return array


def _missing_chunks(array: Any) -> int:
    return int(array.nchunks - array.nchunks_initialized) if array.size else 0
