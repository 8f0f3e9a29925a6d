"""Draw a word as a mask of ink."""

import random
import unicodedata
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageDraw

from .fonts import FONT_SIZE, Font, open_font

# Hangul jamo, and the scripts of South and South-East Asia, whose letters join or move.
_JOINING_BLOCKS = [(0x0900, 0x109F), (0x1100, 0x11FF), (0x1700, 0x1CFF), (0xA800, 0xABFF)]


def needs_shaping(text: str) -> bool:
    return not text.isascii() and any(
        unicodedata.category(character) in ("Mn", "Mc", "Me", "Cf")
        or unicodedata.bidirectional(character) in ("R", "AL")
        or any(first <= ord(character) <= last for first, last in _JOINING_BLOCKS)
        for character in text
    )


def draw_word(text: str, font: Font, spacing: float = 0, arch: float = 0) -> Image.Image:
    """A mask cropped to its ink. `spacing` and `arch` are in font sizes."""
    if needs_shaping(text):
        mask, _, _ = _render(font.path, text, shaped=True)
        return mask.crop(mask.getbbox())
    # Cached glyphs are several times faster than FreeType, and can be spaced and bent.
    placed, pen = [], 0.0
    for i, character in enumerate(text):
        glyph, left, top, advance = _glyph(font.path, character)
        from_middle = (2 * i + 1) / len(text) - 1
        placed.append((glyph, round(pen) + left, top + round(arch * FONT_SIZE * from_middle**2)))
        pen += advance + spacing * FONT_SIZE
    left, top = min(x for _, x, _ in placed), min(y for _, _, y in placed)
    right = max(x + glyph.width for glyph, x, _ in placed)
    bottom = max(y + glyph.height for glyph, _, y in placed)
    mask = Image.new("L", (right - left, bottom - top))
    for glyph, x, y in placed:
        mask.paste(255, (x - left, y - top), glyph)
    return mask.crop(mask.getbbox())


def draw_styled_word(text: str, font: Font, rng: random.Random) -> Image.Image:
    spacing = rng.uniform(0.05, 0.4) if rng.random() < 0.2 else rng.uniform(-0.04, 0.06)
    arch = rng.uniform(-0.3, 0.4) if len(text) > 3 and rng.random() < 0.08 else 0
    mask = draw_word(text, font, spacing, arch)
    # Hairlines would not survive blur and low resolution.
    for _ in range(max(0, round(rng.uniform(2, 3.5) - stroke_width(mask)))):
        mask = thicken(mask)
    return mask


def stroke_width(mask: Image.Image) -> float:
    """The mean width of strokes in pixels: twice the ink's area over its perimeter."""
    ink = np.asarray(mask, np.int16)
    perimeter = np.abs(np.diff(ink, axis=0)).sum() + np.abs(np.diff(ink, axis=1)).sum()
    return min(float(2 * ink.sum() / max(1, perimeter)), mask.height)


def thicken(mask: Image.Image) -> Image.Image:
    """Grow strokes by a pixel to the right and downwards."""
    width, height = mask.width + 1, mask.height + 1
    wide = ImageChops.lighter(
        mask.crop((0, 0, width, height)), mask.crop((-1, 0, width - 1, height))
    )
    return ImageChops.lighter(wide, wide.crop((0, -1, width, height - 1)))


@lru_cache(maxsize=50_000)
def _glyph(path: Path | None, character: str) -> tuple[Image.Image, int, int, float]:
    return *_render(path, character, shaped=False), open_font(path).getlength(character)


def _render(path: Path | None, text: str, shaped: bool) -> tuple[Image.Image, int, int]:
    """The mask, and where its corner is from the start of the baseline."""
    font = open_font(path, shaped)
    left, top, right, bottom = map(int, font.getbbox(text, anchor="ls"))
    mask = Image.new("L", (max(1, right - left), max(1, bottom - top)))
    ImageDraw.Draw(mask).text((-left, -top), text, 255, font, anchor="ls")
    return mask, left, top
