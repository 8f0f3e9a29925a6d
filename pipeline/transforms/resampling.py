"""The kernel that scales uint8 images with an antialiasing filter."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernels import Integers, copy_memory, copy_pixel, inlined, kernel, pointer

_BITS = 22  # Of a weight. With this rounding, each pass equals Pillow's exactly.
_TAPS = 4  # Rows that are blended in one sweep.
_BAND = 32  # Rows of the result that are made together, within the CPU's first cache.

Weights = NDArray[np.int32]


@kernel
def resample_pixels(
    sources: Integers,
    source_sizes: Integers,
    boxes: Integers,
    targets: Integers,
    target_sizes: Integers,
    channels: int,
    is_cubic: bool,
    mirrored: NDArray[np.bool_],
) -> None:
    """Scale each box, and turn the `mirrored` ones left to right.

    Only blending whole rows vectorises. So a band is scaled down the image, turned on its side,
    scaled in the same way again, and turned back.
    """
    cell = channels + (channels == 3)  # Four bytes move in one instruction, and three do not.
    widest, column = boxes[:, 3].max(), _BAND * cell
    sums = np.zeros(max(widest * channels, column), np.int32)
    memory = np.zeros(len(sums) + 1 + (widest + 1) * column, np.uint8)
    row: Any = np.int64(memory.ctypes.data)
    turned = row + len(sums) + 1
    scaled = turned + widest * column
    for i in range(len(sources)):
        (top, left, box_height, box_width), (height, width) = boxes[i], target_sizes[i]
        pitch = source_sizes[i, 1] * channels
        corner = sources[i] + top * pitch + left * channels
        down, across = _filter(box_height, height, is_cubic), _filter(box_width, width, is_cubic)
        for first in range(0, height, _BAND):
            rows = min(_BAND, height - first)
            for y in range(rows):
                _blend(corner, pitch, down, first + y, row, box_width * channels, sums)
                _spread(row, channels, turned + y * cell, column, box_width, cell)
            for x in range(width):
                _blend(turned, column, across, x, scaled, column, sums)
                at = first * width + (width - 1 - x if mirrored[i] else x)
                _spread(scaled, cell, targets[i] + at * channels, width * channels, rows, channels)
    memory[0] = 0  # Only its address is used above, which would not keep it alive.


@inlined
def _spread(source: int, step: int, target: int, target_step: int, count: int, size: int) -> None:
    """Copy `count` pixels of `size` bytes between two places with different spacings."""
    if size == 4:
        for x in range(count):
            copy_memory(target + x * target_step, source + x * step, 4)
    else:
        for x in range(count):
            copy_pixel(target + x * target_step, source + x * step, size)


@inlined
def _blend(
    source: int,
    pitch: int,
    taps: tuple[Integers, Integers, Weights],
    place: int,
    target: int,
    size: int,
    sums: Weights,
) -> None:
    """Write one row of `size` bytes: the weighted sum of the rows under the filter."""
    firsts, counts, weights = taps
    first, count, out = source + firsts[place] * pitch, counts[place], pointer(target)
    for tap in range(0, count, _TAPS):
        # Taps past the last have no weight, and read the last row again.
        a, b = pointer(first + tap * pitch), pointer(first + min(tap + 1, count - 1) * pitch)
        c = pointer(first + min(tap + 2, count - 1) * pitch)
        d = pointer(first + min(tap + 3, count - 1) * pitch)
        p, q = weights[place, tap], weights[place, tap + 1]
        r, s = weights[place, tap + 2], weights[place, tap + 3]
        if count <= 2:
            for j in range(size):
                out[j] = _rounded(a[j] * p + b[j] * q)
        elif count <= _TAPS:
            for j in range(size):
                out[j] = _rounded(a[j] * p + b[j] * q + c[j] * r + d[j] * s)
        else:
            for j in range(size):
                sums[j] += a[j] * p + b[j] * q + c[j] * r + d[j] * s
    if count > _TAPS:
        for j in range(size):
            out[j], sums[j] = _rounded(sums[j]), 0


@inlined
def _rounded(total: int) -> np.int32:
    """Numba's arithmetic has 64 bits. Clamping in 32 lets the compiler narrow the whole sum."""
    level = max(np.int32(total + (1 << _BITS - 1)), np.int32(0))
    return min(level, np.int32(255 << _BITS)) >> _BITS


@kernel
def _filter(length: int, count: int, is_cubic: bool) -> tuple[Integers, Integers, Weights]:
    """For each of `count` outputs: its first input, its number of inputs, and their weights."""
    scale = length / count
    spread = max(scale, 1.0)  # When shrinking, the filter widens to cover every input.
    reach = spread * (2 if is_cubic else 1)
    firsts, counts = np.empty(count, np.int64), np.empty(count, np.int64)
    exact = np.empty(2 * int(np.ceil(reach)) + 1)
    weights = np.zeros((count, len(exact) + _TAPS), np.int32)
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
