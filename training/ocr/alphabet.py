"""Between text and CTC classes. Class i is the alphabet's character i, and the blank comes last."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray

from ...pipeline.kernels import Integers

_UNKNOWN = -1


@dataclass(frozen=True)
class Labels:
    classes: Integers  # Of all labels, end to end.
    lengths: Integers

    def faults(self, steps: int) -> dict[str, NDArray[np.bool_]]:
        """Why CTC over `steps` cannot learn each label. A label has at most one reason."""
        count = len(self.lengths)
        rows = np.repeat(np.arange(count), self.lengths)
        is_foreign = np.bincount(rows[self.classes == _UNKNOWN], minlength=count) > 0
        # A doubled letter needs a blank between its halves.
        is_double = (self.classes[1:] == self.classes[:-1]) & (rows[1:] == rows[:-1])
        needed = self.lengths + np.bincount(rows[1:][is_double], minlength=count)
        return {
            "with an empty label": self.lengths == 0,
            "with characters outside the alphabet": is_foreign,
            f"too long for {steps} CTC steps": ~is_foreign & (needed > steps),
        }

    def select(self, keep: NDArray[np.bool_]) -> "Labels":
        return Labels(self.classes[np.repeat(keep, self.lengths)], self.lengths[keep])


class Alphabet:
    """Characters are taken literally, and never become a pattern."""

    def __init__(self, characters: str) -> None:
        self.blank = len(characters)
        self._characters = characters
        codes = _code_points(characters)
        self._class_of = np.full(codes.max() + 2, _UNKNOWN)  # The last stands for all higher codes.
        self._class_of[codes] = np.arange(len(codes))

    def encode(self, texts: pa.Array) -> Labels:
        lowered = pc.utf8_lower(texts)
        whole = pa.LargeListArray.from_arrays([0, len(lowered)], lowered)
        joined = pc.binary_join(whole, pa.scalar("", lowered.type))[0].as_py()
        classes = self._class_of.take(_code_points(joined), mode="clip")
        return Labels(classes, pc.utf8_length(lowered).to_numpy().astype(np.int64))

    def comparable(self, labels: Labels) -> list[str]:
        """Lower-cased, and stripped of characters outside the alphabet."""
        pieces = np.split(labels.classes, labels.lengths.cumsum()[:-1])
        return [self._text(piece[piece != _UNKNOWN]) for piece in pieces]

    def decode(self, log_probabilities: torch.Tensor) -> tuple[list[str], list[float]]:
        """Greedy readings of N×T×C, and the product of each one's step probabilities."""
        best, classes = log_probabilities.cpu().max(dim=2)
        is_new = classes.diff(dim=1, prepend=torch.full_like(classes[:, :1], -1)) != 0
        keep = (is_new & (classes != self.blank)).numpy()
        texts = [self._text(row[kept]) for row, kept in zip(classes.numpy(), keep, strict=True)]
        return texts, best.sum(dim=1).exp().tolist()

    def _text(self, classes: Integers) -> str:
        return "".join(self._characters[number] for number in classes.tolist())


def _code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)
