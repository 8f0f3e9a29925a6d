"""What sets some writing systems apart."""

import unicodedata

# Hangul jamo, and the scripts of South and South-East Asia, whose letters join or move.
_JOINING_BLOCKS = [(0x0900, 0x109F), (0x1100, 0x11FF), (0x1700, 0x1CFF), (0xA800, 0xABFF)]


def needs_shaping(text: str) -> bool:
    return not text.isascii() and any(
        unicodedata.category(character) in ("Mn", "Mc", "Me", "Cf")
        or unicodedata.bidirectional(character) in ("R", "AL", "AN")
        or any(first <= ord(character) <= last for first, last in _JOINING_BLOCKS)
        for character in text
    )


def is_dense(text: str) -> bool:
    """Chinese, Japanese and Korean have many strokes to a character, and few spaces."""
    return not text.isascii() and any(unicodedata.east_asian_width(c) == "W" for c in text)
