"""Words and their counts, from lists and from running text."""

import logging
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from importlib.resources import as_file, files
from pathlib import Path

from ...pipeline.errors import ShardlineError
from ..text_files import read_lines, read_rows
from .scripts import is_dense
from .settings import Text

# White space, dashes, and the punctuation of scripts that are written without spaces.
_BREAKS = re.compile(
    r"(?:--|[\s\u2013\u2014\u3001-\u3003\u3008-\u3011\uff01\uff08-\uff0f\uff1a-\uff1f])+"
)
_NUMBERED = re.compile(r"[^\W\d]+[ ,;]+[0-9][0-9.e-]*")

_log = logging.getLogger(__name__)


def load_words(
    lists: Sequence[Path], corpora: Sequence[Path], encoding: str | None, settings: Text
) -> dict[str, float]:
    """Each word's count. Without files, the built-in list."""
    if not lists and not corpora:
        with as_file(files(__package__) / "words.txt") as built_in:
            return load_words([built_in], [], None, settings)
    shortest, longest = settings.min_length, settings.max_length
    entries = [_listed(path, encoding) for path in lists]
    entries += [_counted(path, encoding, longest) for path in corpora]
    counts: dict[str, float] = defaultdict(float)
    for path, pairs in zip([*lists, *corpora], entries, strict=True):
        composed = ((unicodedata.normalize("NFC", word), count) for word, count in pairs)
        usable = [(w, count) for w, count in composed if count and shortest <= len(w) <= longest]
        if not usable and settings.word:
            raise ShardlineError(f"{path} has no word of {shortest} to {longest} characters.")
        for word, count in usable:
            counts[word] += count
    return dict(counts)


def _listed(path: Path, encoding: str | None) -> Iterator[tuple[str, float]]:
    lines = list(read_lines(path, encoding))
    if 2 * len(numbered := list(filter(_NUMBERED.fullmatch, lines))) > len(lines):
        _log.warning("%s: %r is drawn whole. A count must follow a tab.", path, numbered[0])
    for number, (word, *others) in read_rows(lines, "\t", path):
        rest = others[0].strip() if others else ""
        try:
            count = float(rest or 1)
        except ValueError:
            count = math.nan
        if 0 <= count < math.inf:
            yield word.strip(), count
        elif number > 1 or any(map(str.isdigit, rest)):  # Otherwise it is a header.
            raise ShardlineError(
                f"{path}, line {number}: after a tab comes the word's count, not {rest[:40]!r}."
            )


def _counted(path: Path, encoding: str | None, longest: int) -> Iterator[tuple[str, float]]:
    tokens = Counter(token for line in read_lines(path, encoding) for token in _BREAKS.split(line))
    for token, count in tokens.items():
        word = token.strip("".join(c for c in token if unicodedata.category(c).startswith("P")))
        if is_dense(word):
            yield from ((word[i : i + longest], count) for i in range(0, len(word), longest))
        else:
            yield word, count
