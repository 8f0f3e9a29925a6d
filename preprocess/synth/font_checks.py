"""Which characters a font draws as what they are, so that a label matches its picture."""

import string
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import lru_cache
from statistics import median

import numpy as np
from fontTools import agl
from numpy.typing import NDArray
from PIL import Image
from PIL.ImageFont import FreeTypeFont

_TALL, _SHORT = "bdhk", "aemnru"
_PROBES = "abcdefghkmnprstuvwxyz"
_THUMBNAIL = (8, 8)
_WORST_RANK = 0.25  # Fonts of pictures score 0.3 or more, and the oddest of letters 0.2.
_MOST_ALIKE = 5  # I, i, l, 1 and | may all be one stroke.

_Box = tuple[float, float, float, float]


def drawable(
    characters: frozenset[str], face: FreeTypeFont, names: Mapping[int, str], plain: FreeTypeFont
) -> frozenset[str]:
    """`names` has the font's glyph for each code point. `plain` is a font known to be ordinary."""
    wanted = characters | set(string.ascii_letters)
    boxes = {
        c: face.getbbox(c, anchor="ls") for c in wanted if names.get(ord(c), ".notdef") != ".notdef"
    }
    known = {c for c, box in boxes.items() if _has_ink_if_it_should(c, box)}
    known -= _stand_ins({c: boxes[c] for c in known if c.isascii()}, face)
    if _has_symbol_names(names) or _has_symbol_shapes(known, face, plain):
        return frozenset()
    if _has_ascenders(_TALL, _SHORT, known, face) is False:  # Capitals, large or small.
        known = {c for c in known if not c.islower()}
    if _has_ascenders(_TALL.upper(), _SHORT.upper(), known, face):
        known = {c for c in known if not c.isupper()}

    def is_its_capital(c: str) -> bool:
        return c.islower() and c.upper() in known and names[ord(c)] == names[ord(c.upper())]

    return frozenset(c for c in known & characters if not is_its_capital(c))


def _has_ink_if_it_should(character: str, box: _Box) -> bool:
    category = unicodedata.category(character)
    _, top, _, bottom = box
    if category == "Zs":  # Fonts made for TeX have a ligature there.
        return bottom <= top
    return category == "Cf" or (category != "Cc" and bottom > top)


def _stand_ins(boxes: Mapping[str, _Box], face: FreeTypeFont) -> set[str]:
    """Trial fonts draw one box or logo for all the characters that they hold back."""
    counts, alike = Counter(boxes.values()), defaultdict(list)
    for character, box in boxes.items():
        if counts[box] > _MOST_ALIKE:
            alike[box, bytes(face.getmask(character))].append(character)
    return {c for group in alike.values() if len(group) > _MOST_ALIKE for c in group}


def _has_ascenders(tall: str, short: str, known: set[str], face: FreeTypeFont) -> bool | None:
    """Whether these letters differ in height as small letters do. None if the font lacks them."""
    high, low = (
        [-face.getbbox(c, anchor="ls")[1] for c in group if c in known] for group in (tall, short)
    )
    return median(high) > 1.12 * median(low) if high and low else None


def _has_symbol_names(names: Mapping[int, str]) -> bool:
    """Symbol and dingbat fonts put glyphs named "alpha" or "a60" where the letter a belongs."""
    meanings = {
        letter: agl.toUnicode(name) or agl.toUnicode(name, isZapfDingbats=True)
        for letter in "abdeg"
        if (name := names.get(ord(letter)))
    }
    return any(meaning.lower() not in ("", letter) for letter, meaning in meanings.items())


def _has_symbol_shapes(known: set[str], face: FreeTypeFont, plain: FreeTypeFont) -> bool:
    """Others name their pictures after letters. They are no nearer to those than to any other."""
    cases = ("".join(c for c in case if c in known) for case in (_PROBES.upper(), _PROBES))
    probes = [case for case in cases if len(case) > len(_PROBES) // 2]
    ranks = (_mean_rank(case, face, lean, plain) for case in probes for lean in (0, 0.3))
    return bool(probes) and all(rank > _WORST_RANK for rank in ranks)


def _mean_rank(probes: str, face: FreeTypeFont, lean: float, plain: FreeTypeFont) -> float:
    """The share of the plain font's other letters that a glyph is more like than its own."""
    likeness = _shapes(probes, face, lean) @ _shapes(probes, plain, 0).T
    return float((likeness > likeness.diagonal()[:, None]).mean())


@lru_cache(maxsize=16)
def _shapes(characters: str, face: FreeTypeFont, lean: float) -> NDArray[np.float32]:
    """Thumbnails less what they all share, scaled so that a product of two is a correlation."""
    shapes = np.array([_thumbnail(c, face, lean) for c in characters], np.float32)
    shapes = shapes.reshape(len(characters), -1)
    shapes /= shapes.sum(axis=1, keepdims=True) + 1
    shapes -= shapes.mean(axis=0)
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True) + 1e-9
    return shapes


def _thumbnail(character: str, face: FreeTypeFont, lean: float) -> Image.Image:
    mask = face.getmask(character)
    width, height = mask.size
    upright = Image.frombytes("L", mask.size, bytes(mask)).transform(
        (width + round(lean * height) + 1, height), Image.Transform.AFFINE, (1, -lean, 0, 0, 1, 0)
    )
    return upright.crop(upright.getbbox()).resize(_THUMBNAIL, Image.Resampling.BILINEAR)
