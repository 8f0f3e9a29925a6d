"""A word list or a regular expression, as an automaton over an alphabet's classes."""

import json
import logging
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from operator import itemgetter
from pathlib import Path

from ....pipeline.domains.english import vocabulary
from ....pipeline.errors import ShardlineError
from ...abilities import Words
from ...settings import SettingError
from .alphabet import Alphabet
from .automaton import Automaton, Edge

_RARITY = 0.3  # An English word's odds go with its count to this power.

_log = logging.getLogger(__name__)


def allowed_texts(alphabet: Alphabet, words: Words | None, regex: str | None) -> Automaton | None:
    if words is not None and regex is not None:
        raise SettingError("Give --words or --regex, not both.")
    if isinstance(words, str | os.PathLike):
        try:
            return _of_file(alphabet, Path(words).read_bytes())
        except OSError as error:
            raise ShardlineError(f"{words} cannot be read: {error.strerror}.") from error
        except UnicodeDecodeError as error:
            raise ShardlineError(f"{words} is not text in UTF-8: {error}.") from error
    if words is not None:
        return _of_words(alphabet, tuple(words))
    return None if regex is None else _of_regex(alphabet, regex)


@lru_cache(4)  # A program that reads crops one by one names the same list each time.
def _of_file(alphabet: Alphabet, content: bytes) -> Automaton:
    lines = content.decode(json.detect_encoding(content)).splitlines()
    return _of_words(alphabet, tuple(line.partition("\t")[0].strip() for line in lines))


@lru_cache(4)
def _of_words(alphabet: Alphabet, words: tuple[str, ...]) -> Automaton:
    spelt = _spelt(alphabet, listed := list(filter(None, words)))
    if not spelt:
        raise ShardlineError(f"None of the {len(listed)} words is in the model's alphabet.")
    if foreign := [word for word in listed if word not in spelt]:
        _log.warning("%d words are not in the model's alphabet, as %r.", len(foreign), foreign[0])
    return _trie(alphabet, ((classes, 0.0) for classes in spelt.values()))


@lru_cache(4)
def english_words(alphabet: Alphabet) -> Automaton:
    """Those that the alphabet can spell, if any. The rarer a word, the more it costs."""
    cases = (str.lower, str.title, str.upper) if alphabet.case_sensitive else (str.lower,)
    rising = sorted(vocabulary().items(), key=itemgetter(1))  # So `bill` counts over `Bill`.
    counts = {case(word): count for word, count in rising for case in cases}
    most, spelt = max(counts.values()), _spelt(alphabet, list(counts)).items()
    return _trie(alphabet, ((x, _RARITY * math.log(most / counts[word])) for word, x in spelt))


def _spelt(alphabet: Alphabet, words: list[str]) -> dict[str, list[int]]:
    """The classes of each word that is in the alphabet."""
    pairs = zip(words, alphabet.targets(words).each(), strict=True)
    return {word: classes for word, classes in pairs if classes and min(classes) >= 0}


def _trie(alphabet: Alphabet, words: Iterable[tuple[list[int], float]]) -> Automaton:
    """If the alphabet has a space, that leads from a word's end back to the start."""
    children: dict[tuple[int, int], int] = {}
    finals = {}
    for classes, cost in words:
        state = 0
        for number in classes:
            state = children.setdefault((state, number), len(children) + 1)
        finals[state] = cost
    edges = [(state, number, child) for (state, number), child in children.items()]
    if (space := alphabet.characters.find(" ")) >= 0:
        edges += [(state, space, 0) for state in finals]
    return Automaton(edges, finals, alphabet.blank)


@lru_cache(4)
def _of_regex(alphabet: Alphabet, regex: str) -> Automaton:
    from greenery.parse import NoMatch, parse

    try:
        machine = parse(_as_greenery_spells(regex, alphabet.case_sensitive)).to_fsm().reduce()
    except (NoMatch, ValueError, IndexError) as error:
        raise SettingError(
            f"The regex {regex} cannot be read. It may have characters, ., \\d, \\w, \\s, "
            "[a-z], [^a-z], (a|b), ?, *, + and {2,4}. Put \\ before a sign that stands for itself."
        ) from error
    live = [machine.initial, *filter(machine.islive, machine.states - {machine.initial})]
    numbers = {state: number for number, state in enumerate(live)}
    classes = {
        group: [number for number, c in enumerate(alphabet.characters) if group.accepts(c)]
        for group in machine.alphabet
    }
    letters: dict[int, set[tuple[int, int]]] = defaultdict(set)
    skips: dict[int, set[int]] = defaultdict(set)
    for state, source in numbers.items():
        for group, following in machine.map[state].items():
            if (target := numbers.get(following)) is not None:
                letters[source] |= {(number, target) for number in classes[group]}
                skips[source] |= {target for each in alphabet.ignore if group.accepts(each)}
        # A sign that the model passes over is left out, but a dot still stands for a character.
        skips[source] -= {target for _, target in letters[source]}
    edges: list[Edge] = []
    finals = set()
    for source in numbers.values():
        for state in _reachable(source, skips):
            edges += [(source, number, target) for number, target in letters[state]]
            finals |= {source} if live[state] in machine.finals else set()
    onward = {source: {target for _, target in letters[source]} | skips[source] for source in skips}
    if finals.isdisjoint(_reachable(0, onward)):
        raise SettingError(f"Nothing in the model's alphabet matches the regex {regex}.")
    return Automaton(sorted(edges), dict.fromkeys(finals, 0.0), alphabet.blank)


def _as_greenery_spells(regex: str, case_sensitive: bool) -> str:
    """It matches whole texts, so has no ^ or $, and refuses most escapes that are not needed."""
    if not case_sensitive:  # As labels are, but \D is not \d.
        regex = re.sub(r"(\\.)|(.)", lambda match: match[1] or match[2].lower(), regex)
    escaped = re.sub(r"\\([ -/:-@\[-`{-~])", lambda match: f"\\x{ord(match[1]):02x}", regex)
    return escaped.removeprefix("^").removesuffix("$")


def _reachable(start: int, following: dict[int, set[int]]) -> set[int]:
    found, fresh = {start}, {start}
    while fresh := {each for state in fresh for each in following[state]} - found:
        found |= fresh
    return found
