"""Find fonts, and learn which characters each can really draw."""

import io
import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import xxhash
from fontTools import agl
from fontTools.ttLib import TTFont
from PIL import ImageFont

from ...pipeline.errors import ShardlineError
from ...pipeline.folders import walk_files

FONT_SIZE = 32
SYSTEM = "system"

_SUFFIXES = (".ttf", ".otf", ".ttc")
_SYSTEM_FOLDERS = (
    *("/usr/share/fonts", "/usr/local/share/fonts", "/usr/share/texmf/fonts/opentype"),
    *("~/.local/share/fonts", "~/.fonts"),
    *("/System/Library/Fonts", "/Library/Fonts", "~/Library/Fonts"),
    *("$WINDIR/Fonts", "$LOCALAPPDATA/Microsoft/Windows/Fonts"),
)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Font:
    path: Path | None  # None for the font inside Pillow, which is always there.
    name: str
    hash: str
    characters: frozenset[str]


def load_fonts(places: Sequence[str], characters: frozenset[str]) -> list[Font]:
    """The fonts in files, folders or "system", each with the `characters` that it can draw."""
    if not places:
        _log.info("Using the built-in font. For real photographs, pass --fonts system.")
    paths: Sequence[Path | None] = [p for place in places for p in _font_files(place)] or [None]
    logging.getLogger("fontTools").setLevel(logging.ERROR)
    fonts = {}
    for path in paths:
        try:
            font = _inspect(path, characters)
        except Exception as error:  # fontTools and FreeType raise many types.
            _log.warning("Leaving out the font %s: %s", path, error)
            continue
        if font.characters - {" "}:
            fonts[font.hash] = font
    return sorted(fonts.values(), key=lambda font: (font.name, font.hash))


@lru_cache(maxsize=256)
def open_font(path: Path | None, shaped: bool = False) -> ImageFont.FreeTypeFont:
    engine = ImageFont.Layout.RAQM if shaped else ImageFont.Layout.BASIC
    file = path or io.BytesIO(_built_in_font())
    return ImageFont.FreeTypeFont(file, FONT_SIZE, layout_engine=engine)


def _built_in_font() -> bytes:
    font = ImageFont.load_default(FONT_SIZE)
    assert isinstance(font, ImageFont.FreeTypeFont)
    return font.font_bytes


def _font_files(place: str) -> list[Path]:
    if place == SYSTEM:
        folders = [Path(os.path.expandvars(os.path.expanduser(name))) for name in _SYSTEM_FOLDERS]
    elif Path(place).is_file():
        return [Path(place).absolute()]
    else:
        folders = [Path(place).absolute()]
    files = (path for folder in folders if folder.is_dir() for path in walk_files(folder))
    if found := [path for path in files if path.suffix.lower() in _SUFFIXES]:
        return found
    raise ShardlineError(f"--fonts {place}: found no {', '.join(_SUFFIXES)} files there.")


def _inspect(path: Path | None, characters: Iterable[str]) -> Font:
    content = path.read_bytes() if path else _built_in_font()
    glyph_names = TTFont(io.BytesIO(content), fontNumber=0, lazy=True).getBestCmap() or {}
    drawn = open_font(path)

    def can_draw(character: str) -> bool:
        if glyph_names.get(ord(character), ".notdef") == ".notdef":
            return False
        return not character.isalnum() or drawn.getmask(character).getbbox() is not None

    usable = frozenset(() if _draws_symbols(glyph_names) else filter(can_draw, characters))
    name = path.name if path else "built-in"
    return Font(path, name, xxhash.xxh3_128_hexdigest(content), usable)


def _draws_symbols(glyph_names: dict[int, str]) -> bool:
    """Symbol and dingbat fonts put glyphs named "alpha" or "a60" where the letter a belongs."""
    meanings = {
        letter: agl.toUnicode(name) or agl.toUnicode(name, isZapfDingbats=True)
        for letter in "abdeg"
        if (name := glyph_names.get(ord(letter)))
    }
    return any(meaning.lower() not in ("", letter) for letter, meaning in meanings.items())
