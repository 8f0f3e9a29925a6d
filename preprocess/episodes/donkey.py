"""Donkey Car's tubs: catalogs with a line of JSON for each step, and a folder of images."""

import os
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ...pipeline.base.walk import list_folder
from ...pipeline.errors import ShardlineError
from ..reading.text_files import parse_json_text, read_lines
from .episode import Episode, ReadOptions, Recording, array_track, camera_names, files_track
from .keys import split_keys

SUFFIX = ".catalog"

_FRAMES = "cam/image_array"
_ACTIONS = "user/angle,user/throttle"


def read_tub(path: Path, options: ReadOptions) -> Recording:
    """Every catalog beside `path`.

    A new session starts an episode, as does a deleted record. A run of records whose pictures are
    missing is an episode too, and a reject.
    """
    catalogs = [file for file in list_folder(path.parent)[0] if file.suffix == SUFFIX]
    manifest = path.with_name("manifest.json")
    deleted, keys = _deleted(manifest), options.actions_key or _ACTIONS
    cameras = camera_names(split_keys(options.frames_key or _FRAMES))
    frames: dict[str, list[Path]] = {name: [] for name in cameras}
    actions, places, problems = [], [], []
    for catalog in catalogs:
        for number, line in enumerate(read_lines(catalog, None), 1):
            where = f"in line {number} of {catalog.name}"
            try:
                if not line.strip() or int((record := _parsed(line))["_index"]) in deleted:
                    continue
                for name, key in cameras.items():
                    frames[name].append(path.parent / "images" / record[key])
                actions.append([float(record[key]) for key in keys.split(",")])
                index = int(record["_index"])
            except KeyError as error:
                raise ShardlineError(f"a record lacks a key: {error}, {where}") from error
            except (ValueError, TypeError, OverflowError) as error:
                raise ShardlineError(f"a record cannot be read: {error}, {where}") from error
            lost = [paths[-1].name for paths in frames.values() if not os.path.isfile(paths[-1])]
            problems.append(f"a frame is missing: {lost[0]}, {where}" if lost else None)
            places.append((record.get("_session_id"), bool(lost), index))
    cuts = [n for n, (a, b) in enumerate(pairwise(places), 1) if (*a[:2], a[2] + 1) != b]
    values, episodes = np.array(actions, np.float32), []
    for start, stop in pairwise([0, *cuts, len(places)] if places else []):
        tracks = {"actions": array_track(values[start:stop])}
        tracks |= {name: files_track(paths[start:stop]) for name, paths in frames.items()}
        key, columns = str(places[start][2]), tuple(keys.split(","))
        episodes.append(Episode(stop - start, tracks, key, columns, problem=problems[start]))
    files = (frame for paths in frames.values() for frame in paths)
    return Recording("Donkey Car", episodes, files=(*files, *catalogs[1:], manifest))


def _parsed(line: str) -> Any:
    return parse_json_text(line, as_written=False)


def _deleted(manifest: Path) -> set[int]:
    """Records that were deleted stay in their catalog. The manifest's last line lists them."""
    with suppress(FileNotFoundError):
        for line in read_lines(manifest, None):
            if '"deleted_indexes"' in line:
                try:
                    return set(_parsed(line)["deleted_indexes"])
                except (KeyError, TypeError, ValueError) as error:
                    raise ShardlineError(f"the tub's manifest is damaged: {error}") from error
        raise ShardlineError(
            f"the tub's manifest is cut off: {manifest.name} has no deleted_indexes. Remove it to "
            "pack every record"
        )
    return set()
