"""Choose what a crop says."""

import random
import string
from collections.abc import Sequence
from importlib.resources import as_file, files
from pathlib import Path

from ...pipeline.errors import ShardlineError
from ..text_files import read_lines
from .lettering import needs_shaping


def load_words(path: Path | None, encoding: str | None, max_length: int) -> list[str]:
    """A word or phrase per line, from `path` or the built-in list."""
    with as_file(files(__package__) / "words.txt") as built_in:
        lines = read_lines(path or built_in, encoding if path else None)
        words = [word for line in lines if 0 < len(word := line.strip()) <= max_length]
    if not words:
        raise ShardlineError(f"{path or built_in} has no line of at most {max_length} characters.")
    return words


def characters_of(words: Sequence[str]) -> frozenset[str]:
    """Every character that `choose_text` can make from `words`."""
    plain = "".join(set("".join(words)))
    return frozenset(plain + plain.upper() + plain.lower() + string.digits)


def choose_text(words: Sequence[str], max_length: int, rng: random.Random) -> str:
    """Mostly a word. Made-up words and numbers keep a model from learning the list by heart."""
    text, kind = rng.choice(words), rng.random()
    if kind < 0.05:
        text = "".join(rng.choices(string.digits, k=rng.randint(1, 5)))
    elif needs_shaping(text):
        pass  # Pieces of such words are not valid writing.
    elif kind < 0.12:
        text = "".join(rng.choice(rng.choice(words)) for _ in text)
    elif kind < 0.35:
        other = rng.choice(words)
        text = text[: rng.randint(1, 4)] + other[-rng.randint(1, 4) :]
    cased = rng.choices([text.upper(), text.capitalize(), text], [5, 3, 2])[0]
    return cased[:max_length].strip()
