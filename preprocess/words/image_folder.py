"""Find the folder that a list's image paths are relative to."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...pipeline.errors import ShardlineError
from ...pipeline.folders import list_folder
from ..splits import split_in
from .layout import ReadOptions

_PROBES = 50


def image_path(folder: Path, name: str) -> Path:
    return folder / name.strip().replace("\\", "/")


def find_image_folder(list_path: Path, names: Sequence[str], options: ReadOptions) -> Path:
    """The list's own folder, else one inside it, else its parent, else one beside it."""
    if options.images:
        return options.images
    home = list_path.parent
    if not names:
        return home
    for candidates in _nearby(home):
        found = _holding_most(candidates, names[:_PROBES], split_in(list_path.name))
        if len(found) > 1:
            raise ShardlineError(
                f"The images of {list_path} could be in {' or '.join(map(str, found[:3]))}. "
                "Choose with --images."
            )
        if found:
            return found[0]
    raise ShardlineError(
        f"The images that {list_path} lists, such as {names[0]}, are not in or near {home}. "
        "Name their folder with --images."
    )


def _nearby(home: Path) -> Iterator[list[Path]]:
    for folder in (home, home.parent):
        yield [folder]
        yield list_folder(folder)[1]


def _holding_most(folders: list[Path], names: Sequence[str], split: str | None) -> list[Path]:
    counts = {
        folder: count
        for folder in folders
        if (count := sum(os.path.isfile(image_path(folder, name)) for name in names))
    }
    of_split = {
        folder: n for folder, n in counts.items() if split and split_in(folder.name) == split
    }
    counts = of_split or counts
    return [folder for folder, count in counts.items() if count == max(counts.values())]
