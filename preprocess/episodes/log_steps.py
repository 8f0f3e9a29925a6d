"""From a log's columns, once they have a row for each step, to an episode's tracks."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...pipeline.errors import ShardlineError
from .episode import Episode, ReadOptions, Track, array_track, as_actions, free_name
from .held_keys import Held, held_in_lists
from .keys import FRAME_NUMBER, chosen_keys, likely_actions
from .logs import first_odd, is_faulty, unquoted

Arrays = dict[str, NDArray[Any]]

_VPT = ("keyboard.keys", "mouse.buttons", "mouse.dx", "mouse.dy", "mouse.dwheel")
_OBSERVED = re.compile(r"(obs(ervations?)?|states?|tick|milli)(?![a-z]).*", re.IGNORECASE)


class LogSteps(NamedTuple):
    arrays: Arrays  # By the names of their fields.
    action_columns: tuple[str, ...]
    has_keys: bool
    left_out: tuple[str, ...]

    def episode(self, start: int, stop: int, cameras: Mapping[str, Track]) -> Episode:
        tracks = {name: array_track(values[start:stop]) for name, values in self.arrays.items()}
        return Episode(
            stop - start,
            tracks | dict(cameras),
            action_columns=self.action_columns,
            has_keys=self.has_keys,
            left_out=self.left_out,
        )


def log_steps(
    log: Arrays,
    steps: int,
    options: ReadOptions,
    held: Held | None = None,
    clock: str | None = None,
) -> LogSteps:
    """`held` has the keys of a log of events, and `clock` is the column of times."""
    if _VPT[0] in log:  # VPT also counts hundreds of things, which differ from game to game.
        log = {name: values for name, values in log.items() if not name.startswith("stats.")}
    try:
        features = chosen_keys(log, options.features_key)
        others = {name: values for name, values in log.items() if name not in features}
        chosen = {name: others[name] for name in _action_columns(others, options, held, clock)}
        has_keys = held is not None or any(x.dtype == object for x in chosen.values())
        has_fault = any(x.dtype.kind == "U" and is_faulty(x) for x in chosen.values())
        if len(chosen) == 1 and not (has_keys or has_fault):
            ((name, values),) = chosen.items()
            actions = _narrowed(values) if values.dtype.kind == "f" else as_actions(values)
            names: tuple[str, ...] = (name,) * (values.ndim == 1)
        else:
            dimensions = {**(held or {}), **_dimensions(chosen)}
            actions, names = _side_by_side(dimensions, steps), tuple(dimensions)
        arrays = {"actions": actions}
        if features:
            arrays["features"] = _side_by_side(_dimensions({n: log[n] for n in features}), steps)
    except ShardlineError as error:
        raise ShardlineError(
            f"{error}. The columns are {', '.join(log) or 'none'}. Choose with --actions-key"
        ) from None
    rest = {name: values for name, values in others.items() if name not in chosen}
    kept = {n: x for n, x in rest.items() if x.dtype.kind in "biuf" and not np.isnan(x).any()}
    arrays |= {free_name(name): values for name, values in kept.items()}
    return LogSteps(arrays, names, has_keys, tuple(name for name in rest if name not in kept))


def _action_columns(
    log: Arrays, options: ReadOptions, held: Held | None, clock: str | None
) -> list[str]:
    if options.actions_key:
        return chosen_keys(log, options.actions_key)
    if _VPT[0] in log:
        return [name for name in _VPT if name in log]
    names = [
        name
        for name in log
        if not (name == clock or _OBSERVED.fullmatch(name) or FRAME_NUMBER.fullmatch(name))
    ]
    if held is not None:
        return likely_actions([name for name in names if log[name].dtype.kind != "U"])
    if not (names := likely_actions(names)):
        raise ShardlineError("no column holds actions: none has a usual name")
    return names


def _dimensions(columns: Arrays) -> Arrays:
    dimensions: Arrays = {}
    for name, column in columns.items():
        if (values := unquoted(column)).dtype.kind == "U":
            raise ShardlineError(f"a column does not hold numbers: {name} has {first_odd(values)}")
        if values.dtype == object:
            dimensions |= held_in_lists(name, values)
        elif values.ndim == 1:
            dimensions[name] = values
        else:
            flat = values.reshape(len(values), -1)
            dimensions |= {f"{name}[{n}]": part for n, part in enumerate(flat.T)}
    return dimensions


def _side_by_side(dimensions: Arrays, steps: int) -> NDArray[np.float32]:
    return _narrowed(np.array(list(dimensions.values())).reshape(len(dimensions), steps).T)


def _narrowed(values: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):  # The job rejects what is not finite.
        return values.astype(np.float32)
