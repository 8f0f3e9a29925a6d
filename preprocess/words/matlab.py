"""What the layouts in MATLAB files share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...pipeline.errors import ShardlineError


def variable_kinds(path: Path) -> dict[str, str] | None:
    """Such as "struct" or "cell", by name. None if the file cannot be read."""
    from scipy.io import whosmat

    try:
        return {name: kind for name, _, kind in whosmat(path)}
    except Exception:  # SciPy raises many types.
        return None


def read_variables(path: Path, names: Sequence[str] | None = None) -> dict[str, Any]:
    from scipy.io import loadmat

    try:
        return dict(loadmat(path, variable_names=names))
    except NotImplementedError as error:
        raise ShardlineError(f"{path} is in MATLAB's 7.3 format. Save it with -v7.") from error
    except Exception as error:
        raise ShardlineError(f"{path} cannot be read as a MATLAB file: {error}") from error


def strings_in(cell: object) -> list[str]:
    """The rows of a character array, or the strings of nested cells."""
    array = np.ravel(np.asarray(cell))
    if array.dtype == object:
        return [text for inner in array for text in strings_in(inner)]
    return list(map(str, array))
