"""Work out how a source is laid out."""

import logging
from pathlib import Path

from ...pipeline.errors import ShardlineError
from ...pipeline.folders import list_folder
from ..splits import split_in
from . import iiit5k, lists, lmdb_crops, sidecars
from .layout import Layout, ReadOptions

# Each takes a file, and gives a layout if it can read it. A new layout is one more entry.
_FILE_READERS = [lmdb_crops.detect, iiit5k.detect, lists.detect]
_SUFFIXES = (".mdb", ".lmdb", ".mat", *lists.SUFFIXES)
_MAX_LISTS = 200  # A folder with more text files holds a label file per image.

_log = logging.getLogger(__name__)


def detect_layouts(source: Path, options: ReadOptions) -> list[Layout]:
    if source.is_file():
        layouts = [layout] if (layout := _in_file(source, options)) else []
    elif source.is_dir():
        unlabelled: list[Layout] = []
        layouts = _in_folder(source, options, unlabelled)
        if layouts and all(layout.name == sidecars.NAME for layout in layouts):
            layouts += unlabelled  # No list can account for these images, so they are rejects.
        if not layouts and options.images:
            layout = sidecars.in_two_folders(options.images, source, options)
            layouts = [layout] if layout else []
    else:
        raise ShardlineError(f"{source} does not exist.")
    if not layouts:
        raise ShardlineError(
            f"Found no labelled word crops in {source}. These are read: an LMDB database; "
            "MJSynth's annotation files; ICDAR's gt.txt; lists of an image's path and its label "
            "(tab- or space-separated, CSV or JSON Lines); IIIT5K's .mat files; and images with "
            "a .txt file each. For a table with unusual columns, pass --path-column."
        )
    return layouts


def _in_file(path: Path, options: ReadOptions) -> Layout | None:
    return next(filter(None, (detect(path, options) for detect in _FILE_READERS)), None)


def _in_folder(folder: Path, options: ReadOptions, unlabelled: list[Layout]) -> list[Layout]:
    files, subfolders = list_folder(folder)
    pairs = sidecars.pairs_in(files)
    labels = {label for _, label in pairs if label}
    candidates = [
        path
        for path in files
        if path.suffix.lower() in _SUFFIXES and path not in labels and not iiit5k.is_duplicate(path)
    ]
    if len(candidates) <= _MAX_LISTS and (
        found := [layout for path in candidates if (layout := _in_file(path, options))]
    ):
        return _without_overlap(folder, found)
    if not labels and (layout := sidecars.in_sibling_folders(subfolders, options)):
        return [layout]
    layouts: list[Layout] = []
    if pairs:
        (layouts if labels else unlabelled).append(sidecars.in_one_folder(folder, pairs, options))
    for subfolder in subfolders:
        layouts += _in_folder(subfolder, options, unlabelled)
    return layouts


def _without_overlap(folder: Path, found: list[Layout]) -> list[Layout]:
    """Several lists in one folder are either its splits, or may name the same images twice."""
    if len(found) == 1:
        return found
    of_splits = [layout for layout in found if split_in(layout.path.name)]
    splits = {split_in(layout.path.name) for layout in of_splits}
    if len(splits) < 2 or len(splits) < len(of_splits):
        names = ", ".join(layout.path.name for layout in found)
        raise ShardlineError(
            f"{folder} has several label files: {names}. Name the ones to pack instead."
        )
    for layout in found:
        if layout not in of_splits:
            _log.warning("Leaving out %s, because there are lists for each split.", layout.path)
    return of_splits
