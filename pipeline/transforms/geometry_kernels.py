"""The kernels behind the stages. Images are H×W×C in C order, given by address and size."""

import numba
import numpy as np
from numpy.typing import NDArray

from ..kernels import Bytes, Integers, kernel, pointer

_BITS = 22  # Of a weight. With this rounding, each pass equals Pillow's exactly.


@kernel
def pick_pixels(
    sources: Integers,
    source_sizes: Integers,
    boxes: Integers,
    targets: Integers,
    target_sizes: Integers,
    flips: NDArray[np.bool_],
    fill: Bytes,
    repeat_border: bool,
) -> None:
    """Copy the nearest pixel of each box. `fill` is one pixel's bytes, for outside the image."""
    pixel = len(fill)
    for i in range(len(sources)):
        (height, width), (top, left, box_height, box_width) = source_sizes[i], boxes[i]
        rows = _nearest(top, box_height, target_sizes[i, 0], height, flips[i, 0], repeat_border)
        columns = _nearest(left, box_width, target_sizes[i, 1], width, flips[i, 1], repeat_border)
        source = numba.carray(pointer(sources[i]), (height, width * pixel))
        target = numba.carray(pointer(targets[i]), (len(rows), len(columns) * pixel))
        x = 0
        while x < len(columns):  # A strip at a time: neighbouring columns copy as one run.
            end = x + 1
            while end < len(columns) and columns[x] >= 0 and columns[end] == columns[end - 1] + 1:
                end += 1
            start, source_start = x * pixel, columns[x] * pixel
            for y in range(len(rows)):
                run = target[y, start : end * pixel]
                if rows[y] < 0 or columns[x] < 0:
                    for j in range(len(run)):
                        run[j] = fill[j % pixel]
                else:
                    source_run = source[rows[y], source_start:]
                    for j in range(len(run)):
                        run[j] = source_run[j]
            x = end


@kernel
def pick_disparities(
    sources: Integers,
    source_sizes: Integers,
    boxes: Integers,
    targets: Integers,
    target_sizes: Integers,
) -> None:
    """Copy the nearest float32 of each box, times the factor by which the box is widened."""
    for i in range(len(sources)):
        (height, width), (top, left, box_height, box_width) = source_sizes[i], boxes[i]
        rows = _nearest(top, box_height, target_sizes[i, 0], height, False, False)
        columns = _nearest(left, box_width, target_sizes[i, 1], width, False, False)
        source = numba.carray(pointer(sources[i]), (height, 4 * width)).view(np.float32)
        target = numba.carray(pointer(targets[i]), (len(rows), 4 * len(columns))).view(np.float32)
        factor, inside = np.float32(len(columns) / box_width), columns[columns >= 0]
        for y in range(len(rows)):
            source_row, row = source[rows[y]], target[y]
            known = len(inside) if rows[y] >= 0 else 0  # Boxes only overhang the far sides.
            for x in range(known):
                row[x] = source_row[np.uint64(inside[x])] * factor
            row[known:] = np.nan


@kernel
def _nearest(
    start: int, length: int, count: int, limit: int, flip: bool, repeat_border: bool
) -> Integers:
    """The source index for each of `count` places along an axis, or -1 outside the image."""
    indices = np.empty(count, np.int64)
    for place in range(count):
        index = start + (2 * place + 1) * length // (2 * count)
        if repeat_border:
            index = min(max(index, 0), limit - 1)
        indices[count - 1 - place if flip else place] = index if 0 <= index < limit else -1
    return indices


@kernel
def resample_pixels(
    sources: Integers,
    source_sizes: Integers,
    boxes: Integers,
    targets: Integers,
    target_sizes: Integers,
    channels: int,
    is_cubic: bool,
) -> None:
    """Scale each box of uint8 pixels with an antialiasing filter.

    Down first, which vectorises, so that the slow pass across sees only the rows that remain.
    """
    for i in range(len(sources)):
        (height, width), (top, left, box_height, box_width) = source_sizes[i], boxes[i]
        source = numba.carray(pointer(sources[i]), (height, width * channels))
        target = numba.carray(
            pointer(targets[i]), (target_sizes[i, 0], target_sizes[i, 1] * channels)
        )
        firsts, counts, weights = _filter(box_height, target_sizes[i, 0], is_cubic)
        across = _filter(box_width, target_sizes[i, 1], is_cubic)
        sums = np.empty(box_width * channels, np.int32)
        wide = np.zeros(len(sums) + channels, np.uint8)  # `_stretch_across` reads one pixel more.
        is_stretch = channels == 3 and not is_cubic and across[1].max() <= 2
        for y in range(len(target)):
            sums[:] = 0
            for tap in range(counts[y]):
                row, weight = source[top + firsts[y] + tap, left * channels :], weights[y, tap]
                for j in range(len(sums)):
                    sums[j] += row[j] * weight
            for j in range(len(sums)):
                wide[j] = _rounded(sums[j])
            if is_stretch:
                _stretch_across(wide, target[y], across[0], across[2])
            else:
                _scale_across(wide, target[y], channels, *across)


@kernel
def _stretch_across(row: Bytes, out: Bytes, firsts: Integers, weights: NDArray[np.int32]) -> None:
    """Bilinear enlarging has two weights, neither negative, so it needs no inner loop or clamp."""
    for x in range(len(firsts)):
        at, first, second = 3 * firsts[x], weights[x, 0], weights[x, 1]
        for channel in range(3):
            total = row[np.uint64(at + channel)] * first + row[np.uint64(at + channel + 3)] * second
            out[np.uint64(3 * x + channel)] = (total + (1 << _BITS - 1)) >> _BITS


@kernel
def _scale_across(
    row: Bytes,
    out: Bytes,
    channels: int,
    firsts: Integers,
    counts: Integers,
    weights: NDArray[np.int32],
) -> None:
    for x in range(len(firsts)):
        if channels == 3:  # Three sums at once are much faster than one after another.
            red = green = blue = 0
            for tap in range(counts[x]):
                at, weight = np.uint64(3 * (firsts[x] + tap)), weights[x, tap]
                red += row[at] * weight
                green += row[at + np.uint64(1)] * weight
                blue += row[at + np.uint64(2)] * weight
            out[3 * x], out[3 * x + 1], out[3 * x + 2] = (
                _rounded(red),
                _rounded(green),
                _rounded(blue),
            )
            continue
        for channel in range(channels):
            total = 0
            for tap in range(counts[x]):
                total += row[(firsts[x] + tap) * channels + channel] * weights[x, tap]
            out[x * channels + channel] = _rounded(total)


@kernel
def _rounded(total: int) -> int:
    return min(max((total + (1 << _BITS - 1)) >> _BITS, 0), 255)


@kernel
def _filter(
    length: int, count: int, is_cubic: bool
) -> tuple[Integers, Integers, NDArray[np.int32]]:
    """For each of `count` outputs: its first input, its number of inputs, and their weights."""
    scale = length / count
    spread = max(scale, 1.0)  # When shrinking, the filter widens to cover every input.
    reach = spread * (2 if is_cubic else 1)
    firsts, counts = np.empty(count, np.int64), np.empty(count, np.int64)
    exact = np.empty(2 * int(np.ceil(reach)) + 1)
    weights = np.zeros((count, len(exact)), np.int32)
    for place in range(count):
        centre = (place + 0.5) * scale
        first = firsts[place] = max(int(centre - reach + 0.5), 0)
        taps = counts[place] = min(int(centre + reach + 0.5), length) - first
        total = 0.0
        for tap in range(taps):
            distance = abs((first + tap - centre + 0.5) * (1 / spread))
            exact[tap] = _catmull_rom(distance) if is_cubic else max(1 - distance, 0.0)
            total += exact[tap]
        for tap in range(taps):
            weights[place, tap] = int(
                exact[tap] / total * (1 << _BITS) + np.copysign(0.5, exact[tap])
            )
    return firsts, counts, weights


@kernel
def _catmull_rom(distance: float) -> float:
    if distance < 1:
        return (1.5 * distance - 2.5) * distance * distance + 1
    return (((distance - 5) * distance + 8) * distance - 4) * -0.5 if distance < 2 else 0.0
