"""HDF5: a group for each episode, as in robomimic and Minari, or arrays at the top, as in ALOHA."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...pipeline.base.extras import missing_extra
from ...pipeline.base.signatures import nature_of
from ...pipeline.base.walk import natural_key
from ...pipeline.errors import ShardlineError
from ..reading.splits import split_in
from ..reading.text_files import parse_json_text
from .boundaries import is_mark, marked_starts
from .chunked import Arrays, ChunkedArray, as_text, end_to_end, episode_of, explained, steps_in
from .episode import Episode, LazyEpisodes, ReadOptions, Recording
from .hdf5_links import Links
from .keys import ACTIONS, find_key, split_keys

SUFFIXES = (".hdf5", ".h5", ".hdf")

_MASKS = ("train", "valid", "val", "test")  # Others, such as 20_percent, are subsets.
_TASKS = ("language_instruction", "instruction", "task", "lang")
_RATES = ("fps", "frame_rate", "control_freq")
_JSON_ATTRIBUTES = ("env_args", "problem_info", "ep_meta")
_MAX_DEPTH = 8


def read_file(path: Path, options: ReadOptions) -> Recording:
    try:
        import h5py
    except ImportError as error:
        raise missing_extra("reading it needs h5py", "hdf5") from error

    if nature := nature_of(path):
        raise ShardlineError(f"not an HDF5 file: it is {nature}")
    with explained("the HDF5 file"):
        file, links = h5py.File(path, "r", locking=False), Links(path)
        facts = _facts(file) | (_facts(file["data"]) if "data" in file else {})
        groups = {} if _holds_actions(file, options) else _episode_groups(file, links, options)
        recording = (
            _grouped(file, groups, links, options) if groups else _flat(file, links, options)
        )
    rate = facts.get(find_key(facts, _RATES) or "")
    is_rate = isinstance(rate, int | float | np.integer | np.floating) and 0 < float(rate) < np.inf
    return recording._replace(rate=float(rate or 0) if is_rate else None)


def _grouped(file: Any, groups: dict[str, Any], links: Links, options: ReadOptions) -> Recording:
    first = next(iter(groups.values()))
    is_minari = {"observations", "terminations", "truncations"} <= set(first)
    splits = _splits(file, links)

    def episode(key: str, group: Any) -> Episode:
        with explained("the episode"):
            arrays, task = _arrays(group, links), _task(group)
        # robomimic stores every observation again, as the next one of the step before.
        repeated = [name for name in arrays if name.startswith("next_obs/")]
        kept = {name: array for name, array in arrays.items() if name not in repeated}
        found = episode_of(kept, options, has_last_frame=is_minari)
        left_out = (*found.left_out, *repeated)
        return found._replace(split=splits.get(key), task=task, left_out=left_out)

    layout = "Minari" if is_minari else "robomimic" if "/data/demo" in first.name else "HDF5"
    return Recording(layout, LazyEpisodes({k: partial(episode, k, x) for k, x in groups.items()}))


def _flat(file: Any, links: Links, options: ReadOptions) -> Recording:
    """One episode, or several end to end, as in D4RL."""
    arrays = _arrays(file, links)
    is_aloha = "observations/qpos" in arrays
    # ALOHA's recorder hands RGB to OpenCV's JPEG encoder, which takes it for BGR.
    is_swapped = arrays.pop("compress_len", None) is not None or file.attrs.get("compress")
    ends = _ends(arrays, options)
    episodes: list[Episode] | LazyEpisodes
    if len(ends) > 1:
        episodes = LazyEpisodes(end_to_end(arrays, ends, options))
    else:
        episodes = [episode_of(arrays, options)._replace(task=_task(file))]
    order = "bgr" if is_aloha and is_swapped else "rgb"
    return Recording("ALOHA" if is_aloha else "HDF5", episodes, channel_order=order)


def _ends(arrays: dict[str, ChunkedArray], options: ReadOptions) -> list[int]:
    steps = steps_in(arrays, options)
    key = find_key(arrays, ("episode_ends", "meta/episode_ends"))
    if key and arrays[key].dtype.kind in "iu" and arrays[key].rows != steps:
        return list(arrays.pop(key).whole().ravel().tolist())
    marks = {
        key: array.whole().ravel()
        for key, array in arrays.items()
        if is_mark(key) and array.rows == steps and array.shape in [(), (1,)]
    }
    return sorted({*marked_starts(marks), steps} - {0})


def _episode_groups(file: Any, links: Links, options: ReadOptions) -> dict[str, Any]:
    """Numbered groups at the top or one level down, or else several that each hold actions."""
    top = _groups(file, links)
    levels = [top, *(_groups(group, links) for group in top.values())]
    for groups in levels:
        numbered = {name: group for name, group in groups.items() if name[-1].isdigit()}
        holding = (name for name, group in groups.items() if _holds_actions(group, options))
        if len(named := list(holding)) > 1 or (named and numbered.keys() >= set(named)):
            return {name: x for name, x in groups.items() if name in numbered or name in named}
    # The actions are deeper down, or have another name.
    usual = re.compile(r"(demo|ep|traj|rollout|trial|run)[a-z_-]*\d+", re.IGNORECASE)
    found = ({name: x for name, x in groups.items() if usual.fullmatch(name)} for groups in levels)
    return next(filter(None, found), {})


def _groups(parent: Any, links: Links) -> dict[str, Any]:
    members = ((name, links.member(parent, name)) for name in sorted(parent, key=natural_key))
    return {name: member for name, member in members if hasattr(member, "keys")}


def _holds_actions(group: Any, options: ReadOptions) -> bool:
    chosen = split_keys(options.actions_key)
    return chosen[0].lstrip("/") in group if chosen else bool(find_key(list(group), ACTIONS))


def _arrays(group: Any, links: Links) -> dict[str, ChunkedArray]:
    found = _datasets(group, links, "", ())
    return {key: ChunkedArray(key, array, links.stored_size(array)) for key, array in found}


def _datasets(
    group: Any, links: Links, prefix: str, above: tuple[Any, ...]
) -> Iterator[tuple[str, Any]]:
    """h5py's own walk skips links. One that is followed may lead back up."""
    for name in sorted(group, key=natural_key):
        member = links.member(group, name)
        if not hasattr(member, "keys"):
            yield from [(prefix + name, member)] if getattr(member, "shape", None) else []
        elif member not in (group, *above) and len(above) < _MAX_DEPTH:
            yield from _datasets(member, links, f"{prefix}{name}/", (group, *above))


def _splits(file: Any, links: Links) -> dict[str, str | None]:
    """robomimic's masks list the names of their episodes."""
    masks = {name: links.member(file, f"mask/{name}") for name in _MASKS if f"mask/{name}" in file}
    arrays: Arrays = {
        name: ChunkedArray(name, x, links.stored_size(x)) for name, x in masks.items()
    }
    return {as_text(key): split_in(name) for name, x in arrays.items() for key in x.whole()}


def _task(group: Any) -> str | None:
    facts = _facts(group.parent) | _facts(group)
    task = facts.get(find_key(facts, _TASKS) or "")
    return as_text(task) if isinstance(task, str | bytes) else None


def _facts(group: Any) -> dict[str, Any]:
    """Its attributes, and those that robomimic and LIBERO keep as JSON. None is unpickled."""
    facts = {name: group.attrs[name] for name in (*_TASKS, *_RATES) if name in group.attrs}
    for name in _JSON_ATTRIBUTES:
        with suppress(KeyError, TypeError, ValueError):
            facts |= (described := parse_json_text(as_text(group.attrs[name]), as_written=False))
            facts |= described["env_kwargs"]
    return facts
