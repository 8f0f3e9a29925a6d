"""Turn a mask of ink into a crop: on plain paper, or as a camera would find it on a sign."""

import io
import math
import random

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from .lettering import thicken

Colour = tuple[int, int, int]

_MIN_CONTRAST = 45  # In grey levels between ink and ground.


def on_paper(word: Image.Image, rng: random.Random) -> Image.Image:
    margins = tuple(rng.randint(2, 5) for _ in range(4))
    ink, paper = (rng.randint(0, 60),) * 3, (rng.randint(200, 255),) * 3
    mask = ImageOps.expand(word, margins)
    image = Image.new("RGB", mask.size, paper)
    image.paste(ink, mask=mask)
    return image


def photographed(word: Image.Image, neighbour: Image.Image, rng: random.Random) -> Image.Image:
    mask = _frame(word, neighbour, rng)
    return _degrade(_paint(mask, rng), word.height, rng)


def _frame(word: Image.Image, neighbour: Image.Image, rng: random.Random) -> Image.Image:
    """View the word at an angle. All of it stays in the crop, and most of a neighbour does not."""
    width, height = word.size
    unit = max(height, 12)
    pad = 2 * unit
    sign = Image.new("L", (width + 2 * pad, height + 2 * pad))
    sign.paste(word, (pad, pad))
    margins = [unit * rng.betavariate(1.4, 2.6) * most for most in (0.7, 0.6, 0.7, 0.6)]
    _surround(sign, (pad, pad, pad + width, pad + height), neighbour, rng)

    # A long word may tilt only a little before it becomes a thin diagonal of its crop.
    tilt = max(-1, min(1, rng.gauss(0, 0.3))) * min(0.3, 1.2 * unit / width)
    slant, stretch = rng.gauss(0, 0.1), math.exp(rng.uniform(-0.45, 0.25))
    cos, sin = math.cos(tilt), math.sin(tilt)
    view = np.array([[cos, -sin], [sin, cos]]) @ np.array([[stretch, slant], [0, 1]])
    seen = np.array([[0, 0], [0, height], [width, height], [width, 0]]) @ view.T
    left, top = seen.min(axis=0) - margins[:2]
    right, bottom = seen.max(axis=0) + margins[2:]
    corners = np.array([[left, top], [left, bottom], [right, bottom], [right, top]])
    if rng.random() < 0.4:  # Perspective: the far end of the word looks smaller.
        upper, lower = rng.choice([(0, 1), (3, 2)])
        corners[upper, 1] -= rng.uniform(0, 0.25) * unit
        corners[lower, 1] += rng.uniform(0, 0.25) * unit
    quad = (corners @ np.linalg.inv(view).T + pad).ravel().tolist()
    size = (max(4, round(right - left)), max(4, round(bottom - top)))
    return sign.transform(size, Image.Transform.QUAD, quad, Image.Resampling.BILINEAR)


def _surround(
    sign: Image.Image,
    box: tuple[int, int, int, int],
    neighbour: Image.Image,
    rng: random.Random,
) -> None:
    """Add other words and the edges of the sign around `box`."""
    left, top, right, bottom = box
    unit = bottom - top
    for is_below in (False, True):
        gap = round(unit * rng.uniform(0.2, 0.5)) + 1
        if (kind := rng.random()) < 0.2:
            x = rng.randint(left - neighbour.width // 2, right)
            sign.paste(
                255, (x, bottom + gap if is_below else top - gap - neighbour.height), neighbour
            )
        elif kind < 0.35:
            thickness = rng.randint(1, unit + 1)
            y = bottom + gap if is_below else top - gap - thickness
            sign.paste(rng.randint(80, 255), (0, y, sign.width, y + thickness))
    for is_right in (False, True):
        gap = round(unit * rng.uniform(0.25, 0.5)) + 1
        if (kind := rng.random()) < 0.25:
            # Only a sliver of the next word, so that the label stays the whole truth.
            cut = unit // 5 + 1
            start = 0 if is_right else neighbour.width - cut
            sliver = neighbour.crop((start, 0, start + cut, neighbour.height))
            x = right + gap if is_right else left - gap - cut
            sign.paste(255, (x, bottom - sliver.height), sliver)
        elif kind < 0.32:
            x = right + gap if is_right else left - gap - unit
            sign.paste(rng.randint(80, 255), (x, 0, x + unit, sign.height))


def _paint(mask: Image.Image, rng: random.Random) -> Image.Image:
    ground = _colour(rng)
    ink = _contrasting(ground, rng)
    contrast = abs(_grey(ink) - _grey(ground))
    image = _mottled(ground, contrast * rng.uniform(0, 0.35), mask.size, rng)
    if (kind := rng.random()) < 0.12:
        outline = thicken(thicken(mask)).crop((1, 1, mask.width + 1, mask.height + 1))
        image.paste(_contrasting(ink, rng), mask=outline)
    elif kind < 0.27:
        x, y = rng.randint(-2, 2), rng.randint(-3, 0)
        shadow = mask.crop((x, y, mask.width + x, mask.height + y))
        image.paste(_contrasting(ink, rng), mask=shadow)
    image.paste(_mottled(ink, contrast * rng.uniform(0, 0.25), mask.size, rng), mask=mask)
    return image


def _degrade(image: Image.Image, text_height: int, rng: random.Random) -> Image.Image:
    """What lens, sensor and compression do, in step with the text's size so that it is legible."""
    if rng.random() < 0.7:
        image = image.filter(ImageFilter.GaussianBlur(text_height * rng.uniform(0.01, 0.06)))
    scale = min(1, rng.uniform(10, 28) / text_height)
    size = (max(4, round(image.width * scale)), max(4, round(image.height * scale)))
    image = image.resize(size, Image.Resampling.BILINEAR)
    if rng.random() < 0.6:
        grain = np.random.default_rng(rng.getrandbits(64)).standard_normal(size[::-1], np.float32)
        noisy = np.asarray(image) + grain[..., None] * rng.uniform(1, 7)
        image = Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
    if rng.random() < 0.6:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=rng.randint(35, 95))
        image = Image.open(file, formats=["JPEG"])
    return image


def _mottled(
    colour: Colour, depth: float, size: tuple[int, int], rng: random.Random
) -> Image.Image:
    """A colour under uneven light: a coarse random grid, enlarged smoothly."""
    grid = (rng.randint(2, 12), rng.randint(2, 5))
    shades = np.frombuffer(rng.randbytes(grid[0] * grid[1]), np.int8).reshape(*grid[::-1], 1)
    coarse = (shades * (depth / 128) + colour).clip(0, 255).astype(np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR)


def _colour(rng: random.Random) -> Colour:
    level, tint = rng.randint(0, 255), rng.choice([8, 25, 50, 90])
    red, green, blue = (max(0, min(255, level + rng.randint(-tint, tint))) for _ in range(3))
    return red, green, blue


def _contrasting(other: Colour, rng: random.Random) -> Colour:
    while abs(_grey(colour := _colour(rng)) - _grey(other)) < _MIN_CONTRAST:
        pass
    return colour


def _grey(colour: Colour) -> float:
    return 0.299 * colour[0] + 0.587 * colour[1] + 0.114 * colour[2]
