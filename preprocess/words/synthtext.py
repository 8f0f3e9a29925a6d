"""SynthText's gt.mat: scenes, with a quadrilateral for each of their words."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from ...pipeline.errors import ShardlineError
from .image_folder import image_finder
from .layout import Entry, Layout, ReadOptions
from .matlab import read_variables, strings_in, variable_kinds

_VARIABLES = ("imnames", "wordBB", "txt")  # Not charBB, which is most of the file.


def detect(path: Path, options: ReadOptions) -> Layout | None:
    if path.suffix.lower() != ".mat":
        return None
    kinds = variable_kinds(path)
    # If its name says that it is one, reading it explains the fault.
    is_one = path.name == "gt.mat" if kinds is None else "wordBB" in kinds
    return Layout("SynthText", path, partial(_entries, path, options)) if is_one else None


def _entries(path: Path, options: ReadOptions) -> Iterator[Entry]:
    variables = read_variables(path, _VARIABLES)
    cells = [np.ravel(variables.get(name, [])) for name in _VARIABLES]
    if len({len(each) for each in cells}) > 1 or any(each.dtype != object for each in cells):
        raise ShardlineError(f"{path} needs imnames, wordBB and txt, with a cell for each scene.")
    names = ["".join(strings_in(cell)) for cell in cells[0]]
    find = image_finder(path, names, options)
    for name, boxes, lines in zip(names, *cells[1:], strict=True):
        scene, words = find(name), " ".join(strings_in(lines)).split()
        # One word's box is 2×4, since MATLAB drops a last axis of 1.
        shape = np.atleast_3d(boxes).shape
        if shape == (2, 4, len(words)):
            quads = np.atleast_3d(boxes).T.reshape(-1, 8).tolist()
            for number, (word, quad) in enumerate(zip(words, quads, strict=True), 1):
                yield Entry(scene, word, f"word {number}", quad=quad)
        elif words or np.size(boxes):
            problem = f"the scene's boxes do not match its words: {shape} for {len(words)}"
            yield Entry(scene, problem=problem)
