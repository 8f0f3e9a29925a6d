"""Keys and buttons as actions: each is a dimension, which is 1 while it is held."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...pipeline.base.limits import MAX_COLUMNS
from ...pipeline.errors import ShardlineError
from .keys import ACTION_COLUMN
from .timing import EXACT

Held = dict[str, NDArray[np.bool_]]  # For each key, a flag a step.

_KEY = re.compile(r"(key|button|btn)[ _]?(code|name|sym)?|code|name|input|vk", re.IGNORECASE)
_FLAG = re.compile(r"(is[ _]?)?(down|pressed)|state|value", re.IGNORECASE)
_DEVICE = r"(on|key(board)?|mouse|button|btn|joy|[ _.-])*"
_DOWN = re.compile(rf"{_DEVICE}(down|press(ed)?)", re.IGNORECASE)
_UP = re.compile(rf"{_DEVICE}(up|released?)", re.IGNORECASE)
_KIND = re.compile(r"(event)?[ _]?(type|kind)?|action|state", re.IGNORECASE)
_IGNORED = "an event names a key, but is neither a press nor a release, and is left out."
_NO_PRESS = "a key is released before it is pressed, so it counts as held from the start."


class Events(NamedTuple):
    columns: list[str]  # That they were read from.
    keys: list[str]  # Of each row.
    changes: NDArray[Any]  # 1 for a press, -1 for a release, and 0 for another event.


class _Flags(Held):
    """A key gets its flags when it is first named."""

    def __init__(self, steps: int) -> None:
        self._steps = steps

    def __missing__(self, key: str) -> NDArray[np.bool_]:
        if len(self) == MAX_COLUMNS:
            raise ShardlineError(f"a log may name at most {MAX_COLUMNS:,} keys")
        return self.setdefault(key, np.zeros(self._steps, bool))


def find_events(log: Mapping[str, NDArray[Any]]) -> Events | None:
    """If a column names keys, and another says whether each went down or up."""
    plain = {
        name: values for name, values in log.items() if values.ndim == 1 and values.dtype != object
    }
    if not (named := [name for name in plain if _KEY.fullmatch(name.rpartition(".")[2])]):
        return None
    labels = zip(*(map(_label, plain[name].tolist()) for name in named), strict=True)
    keys = [next(filter(None, row), "") for row in labels]
    for name, values in plain.items():
        if name not in named and (changes := _changes(name, values)) is not None:
            has_key = np.array(list(map(bool, keys)))
            # Among a game's actions, up and down are directions.
            if not ACTION_COLUMN.fullmatch(name) or (
                changes[has_key].all() and "name" not in named
            ):
                return Events([*named, name], keys, changes * has_key)
    return None


def held_at(events: Events, times: NDArray[Any], steps: NDArray[Any]) -> Held:
    """At each step's time. A tap between two steps counts for the step before it."""
    held = _Flags(len(steps))
    since: dict[str, int] = {}
    firsts = steps.searchsorted(times - EXACT).tolist()  # The first step to see each event.
    for row in np.argsort(times, kind="stable").tolist():
        key, first = events.keys[row], firsts[row]
        if events.changes[row] > 0:
            since.setdefault(key, first)  # A held key repeats its press.
        elif events.changes[row] < 0 and (key in since or key not in held):
            start = since.pop(key, 0)  # Without a press, it was down from the start.
            held[key][max(0, min(start, first - 1)) : first] = True
    for key, start in since.items():
        held[key][start:] = True
    return dict(held)


def doubts_of(events: Events, times: NDArray[Any]) -> tuple[str, ...]:
    firsts: dict[str, int] = {}
    for row in np.argsort(times, kind="stable").tolist():
        if events.changes[row]:
            firsts.setdefault(events.keys[row], events.changes[row])
    is_ignored = any(key and not x for key, x in zip(events.keys, events.changes, strict=True))
    return (_IGNORED,) * is_ignored + (_NO_PRESS,) * (-1 in firsts.values())


def held_in_lists(column: str, lists: Sequence[list[Any]] | NDArray[Any]) -> Held:
    """From the keys of each step. A number is named after its column, as `mouse.buttons[0]`."""
    held = _Flags(len(lists))
    for step, keys in enumerate(lists):
        for key in keys:
            held[key if isinstance(key, str) else f"{column}[{key}]"][step] = True
    return dict(held)


def spread(own: Sequence[str], wanted: Sequence[str], actions: NDArray[Any]) -> NDArray[Any]:
    """An episode's actions with the dataset's dimensions, of which it may never use some."""
    places = {name: place for place, name in enumerate(own)}
    return np.pad(actions, [(0, 0), (0, 1)])[:, [places.get(name, -1) for name in wanted]]


def _label(value: Any) -> str:
    """In lower case, since shift may change a key between its press and its release."""
    if isinstance(value, float):
        return f"key {value:g}" if np.isfinite(value) else ""
    return unicodedata.normalize("NFC", value.lower()) if isinstance(value, str) else f"key {value}"


def _changes(name: str, values: NDArray[Any]) -> NDArray[Any] | None:
    last = name.rpartition(".")[2]
    if values.dtype.kind == "U":
        kinds, places = np.unique(values, return_inverse=True)
        signs = np.array([bool(_DOWN.fullmatch(x)) - bool(_UP.fullmatch(x)) for x in kinds])
        return signs[places] if _KIND.fullmatch(last) and signs.any() else None
    is_flag = _FLAG.fullmatch(last) and np.isin(values[np.isfinite(values)], (0, 1)).all()
    return (values == 1).astype(int) - (values == 0) if is_flag else None
