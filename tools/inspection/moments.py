"""Summaries of numbers that come in pieces."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_BINS = 24
_KEPT = 1 << 18  # Values for the histogram.


def distribution(values: NDArray[Any]) -> dict[str, Any]:
    low, high = values.min().item(), values.max().item()
    histogram = _histogram(values, low, high)
    return {"min": low, "max": high, "mean": float(values.mean()), "histogram": histogram}


class Moments:
    """Of each column, without the values that are not finite."""

    def __init__(self) -> None:
        self.gaps = 0
        self._counts: Any = 0
        self._means: Any = 0.0
        self._squares: Any = 0.0  # Of the distances from the mean.
        self._extremes: list[Any] = []
        self._kept: list[NDArray[Any]] = []
        self._stride = 1

    @property
    def finite(self) -> int:
        return int(np.sum(self._counts))

    @np.errstate(over="ignore", invalid="ignore")
    def add(self, rows: NDArray[Any]) -> None:
        counts, means, squares = np.zeros((3, rows.shape[1]))
        for number, column in enumerate(rows.T):
            values = column[np.isfinite(column)] if rows.dtype.kind == "f" else column.copy()
            self.gaps += len(column) - len(values)
            if len(values):
                wide = values.astype(np.float64)
                counts[number], means[number] = len(wide), wide.mean()
                wide -= means[number]
                squares[number] = np.einsum("i,i", wide, wide)
                self._extremes += [values.min().item(), values.max().item()]
                self._keep(values)
        # Chan's update, which stays exact where the mean is far larger than the spread.
        shift, share = means - self._means, counts / np.maximum(self._counts + counts, 1)
        self._squares = self._squares + squares + shift**2 * self._counts * share
        self._means, self._counts = self._means + shift * share, self._counts + counts

    def means(self) -> list[float]:
        return list(np.where(self._counts, self._means, np.nan).tolist())

    def deviations(self) -> list[float]:
        return list(np.sqrt(self._squares / np.where(self._counts, self._counts, np.nan)).tolist())

    def distribution(self) -> dict[str, Any]:
        low, high = min(self._extremes), max(self._extremes)
        mean = float(np.average(self._means, weights=self._counts))
        histogram = _histogram(np.concatenate(self._kept), low, high)
        return {"min": low, "max": high, "mean": mean, "histogram": histogram}

    def _keep(self, values: NDArray[Any]) -> None:
        self._kept.append(values[:: self._stride].copy())
        while sum(map(len, self._kept)) > _KEPT or len(self._kept) > 1024:
            joined = np.concatenate(self._kept)
            thinning = 3 if len(joined) > _KEPT else 1
            self._kept, self._stride = [joined[::thinning]], self._stride * thinning


def _histogram(values: NDArray[Any], low: Any, high: Any) -> dict[str, list[float]]:
    """Counted from `low`, since floats cannot tell neighbouring timestamps or ids apart."""
    if values.dtype.kind in "iu":  # Whole bins, or some would hold one number more than others.
        width = (high - low) // _BINS + 1
        bins = (values.astype(np.uint64) - np.uint64(low % 2**64)) // np.uint64(width)
        count, first = (high - low) // width + 1, low + (width - 1) / 2
    else:
        width = high / _BINS - low / _BINS
        bins = (values.astype(np.float64) / _BINS - low / _BINS) / (width or 1) * _BINS
        count, first = _BINS if width else 1, low + width / 2
    counts = np.bincount(bins.astype(np.int64).clip(0, count - 1), minlength=count)
    centres = [first + width * number for number in range(count)]
    return {"centres": centres, "shares": (counts / len(values)).tolist()}
