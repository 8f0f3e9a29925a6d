"""The generator's work on pixels.

A *field* holds the distance to the nearest edge of ink, positive inside. Heavier strokes, outlines
and soft shadows are then only other thresholds, and edges stay smooth at any scale.
A crop is float32 with a row for each colour, and `u`, `v` say where on the sign its pixels lie.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ...pipeline.kernels import Bytes, brief_kernel

Floats = NDArray[np.float32]
Tile = NDArray[np.int8]
Colour = tuple[float, float, float]

LEVELS = 16  # To a pixel of distance, in a uint8 field whose edge is at 128.
REACH = 6  # In pixels: a field says nothing of what is further outside.
TILE = 256  # The side of a pattern.
TILE_DEVIATION = 32

_F = np.float32


@brief_kernel
def distance_field(mask: Bytes) -> Bytes:
    """Of an antialiased mask that has `REACH` empty pixels all round."""
    cover = mask.astype(np.float32) / _F(255)
    outside, inside = _distance_to(cover), _distance_to(_F(1) - cover)
    field = np.empty(mask.shape, np.uint8)
    for y in range(mask.shape[0]):
        for x in range(mask.shape[1]):
            distance = inside[y, x] if mask[y, x] > 127 else -outside[y, x]
            level = min(255.0, 128.5 + LEVELS * distance)
            field[y, x] = level if distance > -REACH else 0
    return field


@brief_kernel
def _distance_to(cover: Floats) -> Floats:
    """Two sweeps of a chamfer transform. Partial cover places the edge within a pixel."""
    height, width = cover.shape
    far = np.full((height + 2, width + 2), 99, np.float32)
    for y in range(height):
        for x in range(width):
            if cover[y, x] > 0:
                far[y + 1, x + 1] = 0.5 - cover[y, x]
    for step in (1, -1):
        for row in range(height):
            y = row + 1 if step == 1 else height - row
            for column in range(width):
                x = column + 1 if step == 1 else width - column
                straight = min(far[y - step, x], far[y, x - step]) + _F(1)
                diagonal = min(far[y - step, x - 1], far[y - step, x + 1]) + _F(1.414)
                far[y, x] = min(far[y, x], straight, diagonal)
    return far[1:-1, 1:-1]


@brief_kernel
def stamp(sign: Bytes, field: Bytes, left: int, top: int) -> None:
    first, last = max(0, -left), min(field.shape[1], sign.shape[1] - left)
    for y in range(max(0, -top), min(field.shape[0], sign.shape[0] - top) if last > first else 0):
        source, target = field[y, first:last], sign[top + y, left + first : left + last]
        for x in range(len(source)):
            target[x] = max(target[x], source[x])


@brief_kernel
def locate(
    height: int, width: int, inverse: tuple[float, ...], depth: float, radius: float
) -> tuple[Floats, Floats]:
    """Undo an affine map, then perspective, then a bend, for each pixel of a crop."""
    a, b, c, d, e, f = inverse
    u, v = np.empty(height * width, np.float32), np.empty(height * width, np.float32)
    for y in range(height):
        across, down = u[y * width : (y + 1) * width], v[y * width : (y + 1) * width]
        start_u, start_v = _F(b * y + c), _F(e * y + f)
        for x in range(width):
            p, q = _F(a) * _F(x) + start_u, _F(d) * _F(x) + start_v
            nearness = np.reciprocal(max(_F(1) - _F(depth) * p, _F(0.2)))
            across[x], down[x] = p * nearness, q * nearness
    if radius:
        side, centre = _F(math.copysign(1, radius)), _F(radius)
        for i in range(len(u)):
            p, q = u[i] * side, (centre - v[i]) * side
            u[i], v[i] = centre * math.atan2(p, q), centre - side * math.sqrt(p * p + q * q)
    return u, v


@brief_kernel
def distances(sign: Bytes, u: Floats, v: Floats, x: float, y: float) -> Floats:
    """The field at (u + x, v + y), in pixels. Its outermost rows and columns must be empty."""
    height, width = sign.shape
    flat, stride, one = sign.ravel(), np.uint32(width), np.uint32(1)
    right, bottom = _F(width - 1.001), _F(height - 1.001)
    found = np.empty_like(u)
    for i in range(len(u)):
        p, q = min(max(u[i] + _F(x), _F(0)), right), min(max(v[i] + _F(y), _F(0)), bottom)
        column, row = np.uint32(p), np.uint32(q)
        at, across, down = row * stride + column, p - _F(column), q - _F(row)
        upper = _F(flat[at]) + across * (_F(flat[at + one]) - _F(flat[at]))
        at += stride
        lower = _F(flat[at]) + across * (_F(flat[at + one]) - _F(flat[at]))
        found[i] = (upper + down * (lower - upper) - _F(128)) * _F(1 / LEVELS)
    return found


@brief_kernel
def band(u: Floats, v: Floats, across: float, down: float, middle: float, half: float) -> Floats:
    """Distances for a straight stripe, whose middle is where across × u + down × v = middle."""
    found = np.empty_like(u)
    for i in range(len(u)):
        found[i] = _F(half) - abs(_F(across) * u[i] + _F(down) * v[i] - _F(middle))
    return found


@brief_kernel
def pattern(tile: Tile, u: Floats, v: Floats, scale: float, x: float, y: float) -> Floats:
    """A tile, repeated over the sign, with a deviation of 1."""
    flat, found = tile.ravel(), np.empty_like(u)
    for i in range(len(u)):
        column = np.int32(u[i] * _F(scale) + _F(x + 64 * TILE)) & (TILE - 1)
        row = np.int32(v[i] * _F(scale) + _F(y + 64 * TILE)) & (TILE - 1)
        found[i] = _F(flat[np.uint32(row * TILE + column)]) * _F(1 / TILE_DEVIATION)
    return found


@brief_kernel
def fill(colour: Colour, shades: Floats, depth: Colour) -> Floats:
    crop = np.empty((3, len(shades)), np.float32)
    for channel in range(3):
        plane, level, gain = crop[channel], _F(colour[channel]), _F(depth[channel])
        for i in range(len(shades)):
            plane[i] = level + gain * shades[i]
    return crop


@brief_kernel
def paint(
    crop: Floats,
    inside: Floats,
    grow: float,
    softness: float,
    colour: Colour,
    shades: Floats,
    depth: float,
) -> None:
    """Colour what is within `grow` of the inside, with an edge that is `softness` wide."""
    slope, shift = _F(1 / softness), _F(grow / softness + 0.5)
    for channel in range(3):
        plane, level = crop[channel], _F(colour[channel])
        for i in range(len(inside)):
            cover = min(max(inside[i] * slope + shift, _F(0)), _F(1))
            plane[i] += cover * (level + _F(depth) * shades[i] - plane[i])


@brief_kernel
def shade(crop: Floats, inside: Floats, softness: float, loss: float) -> None:
    """Take a share of the light from the inside."""
    slope = _F(1 / softness)
    for channel in range(3):
        plane = crop[channel]
        for i in range(len(inside)):
            plane[i] *= _F(1) - _F(loss) * min(max(inside[i] * slope + _F(0.5), _F(0)), _F(1))


@brief_kernel
def blur(crop: Floats, width: int, across: float, down: float) -> Floats:
    """Gaussian, with a deviation for each axis. The edge pixels are repeated."""
    height = crop.shape[1] // width
    reach = math.ceil(2.5 * max(across, down))
    wide = width + 2 * reach
    padded = np.empty((height + 2 * reach + 1) * wide, np.float32)
    once, twice = np.empty((height + 1) * wide, np.float32), np.empty(height * wide, np.float32)
    blurred = np.empty_like(crop)
    for channel in range(3):
        for y in range(height + 2 * reach + 1):
            start = min(max(y - reach, 0), height - 1) * width
            row = crop[channel, start : start + width]
            padded[y * wide : (y + 1) * wide] = row[0]
            padded[y * wide + reach + width : (y + 1) * wide] = row[-1]
            _copy(row, padded[y * wide + reach :])
        _smooth(padded, once, wide, reach, down)
        _smooth(once, twice, 1, reach, across)
        for y in range(height):
            _copy(twice[y * wide : y * wide + width], blurred[channel, y * width :])
    return blurred


@brief_kernel
def _copy(source: Floats, target: Floats) -> None:
    for i in range(len(source)):  # Numba's slice assignment is several times slower.
        target[i] = source[i]


@brief_kernel
def _smooth(source: Floats, target: Floats, stride: int, reach: int, deviation: float) -> None:
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / deviation) ** 2)
    total = weights.sum()
    target[:] = 0
    for tap in range(len(weights)):
        shifted, weight = source[tap * stride :], _F(weights[tap] / total)
        for i in range(len(target) if weight > 0.002 else 0):
            target[i] += weight * shifted[i]


@brief_kernel
def expose(crop: Floats, width: int, grain: Floats, start: int, noise: float) -> Bytes:
    """To H×W×3 bytes, with noise that is mostly the same in each colour."""
    count = crop.shape[1]
    for done in range(0, count, len(grain) // 2):
        common = grain[start:]
        for channel in range(3):
            plane = crop[channel, done : done + len(grain) // 2]
            own = grain[(start + 7919 * (channel + 1)) % (len(grain) // 2) :]
            for i in range(len(plane)):
                level = plane[i] + _F(noise) * (common[i] + _F(0.4) * own[i]) + _F(0.5)
                plane[i] = min(max(level, _F(0)), _F(255))
    pixels = np.empty(3 * count, np.uint8)
    red, green, blue = crop[0], crop[1], crop[2]
    for i in range(count):
        pixels[3 * i] = np.int32(red[i])
        pixels[3 * i + 1] = np.int32(green[i])
        pixels[3 * i + 2] = np.int32(blue[i])
    return pixels.reshape(count // width, width, 3)


@brief_kernel
def fit(pixels: Bytes, height: int, width: int) -> Bytes:
    """`fit_image` to within rounding. Through Pillow it takes as long as the rest of a crop."""
    rows, columns = pixels.shape[:2]
    used = min(width, -(-height * columns // rows))
    tall = _scale_rows(pixels.reshape(rows, 3 * columns).astype(np.float32), height)
    turned = np.empty((columns, 3 * height), np.float32)
    for y in range(height):
        for x in range(columns):
            for channel in range(3):
                turned[x, 3 * y + channel] = tall[y, 3 * x + channel]
    scaled = _scale_rows(turned, used).astype(np.int32)
    fitted = np.empty((height, width, 3), np.uint8)
    for x in range(width):
        column = scaled[min(x, used - 1)]
        for y in range(height):
            for channel in range(3):
                fitted[y, x, channel] = column[3 * y + channel]
    return fitted


@brief_kernel
def _scale_rows(rows: Floats, count: int) -> Floats:
    """Bicubic and antialiased, to whole levels from 0 to 255."""
    step = len(rows) / count
    spread = max(step, 1.0)
    scaled = np.zeros((count, rows.shape[1]), np.float32)
    for y in range(count):
        middle, total = (y + 0.5) * step, 0.0
        first, last = int(middle - 2 * spread + 0.5), int(middle + 2 * spread + 0.5)
        for tap in range(max(0, first), min(len(rows), last)):
            t = abs(tap + 0.5 - middle) / spread
            weight = (1.5 * t - 2.5) * t * t + 1 if t < 1 else ((2.5 - 0.5 * t) * t - 4) * t + 2
            total += weight
            for x in range(rows.shape[1]):
                scaled[y, x] += _F(weight) * rows[tap, x]
        gain = _F(1 / total)
        for x in range(rows.shape[1]):
            scaled[y, x] = min(max(np.rint(scaled[y, x] * gain), _F(0)), _F(255))
    return scaled
