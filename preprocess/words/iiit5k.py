"""IIIT5K's MATLAB files: traindata.mat, testdata.mat and the CharBound pair."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from ...pipeline.errors import ShardlineError
from ..splits import split_in
from .image_folder import find_image_folder, image_path
from .layout import Entry, Layout, ReadOptions


def detect(path: Path, options: ReadOptions) -> Layout | None:
    if path.suffix.lower() != ".mat" or not _holds_records(path):
        return None
    return Layout("IIIT5K .mat", path, partial(_entries, path, options))


def _holds_records(path: Path) -> bool:
    from scipy.io import whosmat

    try:
        return any(kind == "struct" for _, _, kind in whosmat(path))
    except Exception:  # If its name says that it is a list, reading it explains the fault.
        return split_in(path.name) is not None


def is_duplicate(path: Path) -> bool:
    """The full download lists each split twice."""
    twin = path.with_name(path.name.replace("CharBound.mat", "data.mat"))
    return twin != path and twin.exists()


def _entries(path: Path, options: ReadOptions) -> Iterator[Entry]:
    from scipy.io import loadmat

    try:
        variables = loadmat(path)
    except Exception as error:  # SciPy raises many types.
        raise ShardlineError(f"{path} cannot be read as a MATLAB file: {error}") from error
    for records in variables.values():
        columns = getattr(getattr(records, "dtype", None), "names", None) or ()
        label = next((name for name in ("GroundTruth", "chars") if name in columns), None)
        if label and "ImgName" in columns:
            break
    else:
        raise ShardlineError(f"{path} has no records with ImgName and GroundTruth or chars.")
    rows = [(_text(record["ImgName"]), _text(record[label])) for record in records.ravel()]
    folder = find_image_folder(path, [name for name, _ in rows], options)
    for name, text in rows:
        yield Entry(image_path(folder, name), text)


def _text(cell: object) -> str:
    return "".join(map(str, np.ravel(np.asarray(cell))))
