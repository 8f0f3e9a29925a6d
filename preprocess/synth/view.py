"""Where the camera stands and how the crop is cut: the place on the sign of each pixel."""

import math
from random import Random
from typing import NamedTuple

from .kernels import Floats, locate
from .settings import Range
from .style import Style

_ARC_POINTS = [step / 4 for step in range(-4, 5)]


class View(NamedTuple):
    u: Floats  # From the middle of the word, in the sign's pixels.
    v: Floats
    width: int  # Of the crop.
    pixel: float  # The size on the sign of one of the crop's pixels.


def choose_view(
    half_width: float, half_height: float, unit: float, style: Style, margin: Range, rng: Random
) -> View:
    """All of the word's box stays in the crop."""
    radius = 2 * half_width / math.radians(style.curve) if style.curve else 0.0
    if radius:
        radius = math.copysign(max(abs(radius), 4 * half_height), radius)
    depth = style.perspective / max(half_width, 2 * unit)
    # Seen from the side a baseline slopes and stems stay upright. A camera that rolls turns both.
    slope = math.tan(math.radians(style.tilt))
    lean = -math.tan(math.radians(style.slant)) - slope * (rng.random() < 0.5)
    scale = style.text_height / unit
    a, b, c, d = scale * style.stretch, scale * lean, scale * style.stretch * slope, scale

    xs, ys = [], []
    for share in _ARC_POINTS if radius else (-1, 1):
        for side in (-half_height, half_height):
            x, y = share * half_width, side
            if radius:
                angle, distance = x / radius, radius - y
                x, y = distance * math.sin(angle), radius - distance * math.cos(angle)
            xs.append((a * x + b * y) / (1 + depth * x))
            ys.append((c * x + d * y) / (1 + depth * x))

    # Whoever cut the crop was either careful or not, on all sides alike.
    spread = (margin[1] - margin[0]) * rng.uniform(0.25, 1)
    gaps = [style.text_height * (margin[0] + spread * rng.random()) for _ in range(4)]
    left, top = min(xs) - gaps[0], min(ys) - gaps[1]
    width, height = math.ceil(max(xs) + gaps[2] - left), math.ceil(max(ys) + gaps[3] - top)
    x, y, area = left + 0.5, top + 0.5, a * d - b * c
    inverse = (d, -b, d * x - b * y, -c, a, a * y - c * x)
    u, v = locate(height, width, tuple([each / area for each in inverse]), depth, radius)
    return View(u, v, width, 1 / math.sqrt(area))
