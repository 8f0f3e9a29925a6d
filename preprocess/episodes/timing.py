"""Match the rows of a log to the frames of its video."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...pipeline.base.arrays import Integers
from ...pipeline.base.limits import MAX_STEPS
from ...pipeline.codecs.video import Video
from ...pipeline.errors import ShardlineError
from .keys import NONE
from .logs import first_odd, unquoted
from .videos import check_count, check_drift

EXACT = 1e-3  # Seconds within which two times are the same.

_UNITS = {"s": 1, "sec": 1, "secs": 1, "seconds": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_UNIT = rf"[ _(\[]*({'|'.join(_UNITS)})?[)\]]?"
_TIME = re.compile(
    rf"_?(ts?|time[ _]?stamp|time|elapsed(?:[ _]?time)?|seconds){_UNIT}", re.IGNORECASE
)
_EPOCHS = {1e17: 1e-9, 1e14: 1e-6, 1e11: 1e-3}  # The unit of a time since 1970 shows in its size.
_SLACK = 0.5  # Seconds by which a log and its video may differ in length.
_BY_TIME = ". To match them by time, pass --rate"
_BY_ORDER = ". If each row is a frame all the same, pass --time-key none"
_FROM_CLOCK = "the log has a clock's times, so its first row counts as the video's start."
_TRIMMED = "the log does not cover the first or the last frames, which are left out."
_GAP = "the log has a gap, through which the row before it holds."
_PICKED = "the log's frame numbers pick some of the frames, of which the first counts as 0."
_FROM_FIRST = "the log's frame numbers start at {}, which counts as the video's first frame."


class Match(NamedTuple):
    frames: Integers  # Of each step.
    rows: Integers  # Of each step.
    owners: Integers  # For each row, the step that it falls in, or -1 before the first.
    rate: float  # Steps a second.
    doubts: tuple[str, ...] = ()


def time_column(log: Mapping[str, NDArray[Any]], key: str | None) -> str | None:
    if key and key not in log and key != NONE:
        raise ShardlineError(
            f"no such column: --time-key names {key}, and there are {', '.join(log)}"
        )
    return (key if key in log else None) if key else next(filter(_TIME.fullmatch, log), None)


def seconds_in(name: str, values: NDArray[Any]) -> NDArray[Any]:
    if (values := unquoted(values)).dtype.kind == "U":
        with suppress(ValueError):
            values = np.array([datetime.fromisoformat(text).timestamp() for text in values])
    if values.ndim != 1 or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise ShardlineError(
            f"a time is not a number: the column {name} has {first_odd(values)}{_BY_ORDER}"
        )
    named = re.search(r"(?:[ _(\[]|time|stamp)(ms|us|ns)[)\]]?$", name, re.IGNORECASE)
    by_size = next((unit for least, unit in _EPOCHS.items() if values[0] > least), 1)
    return np.asarray(values.astype(float) * float(_UNITS[named[1].lower()] if named else by_size))


def steps_of(video: Video, rate: float | None) -> tuple[NDArray[Any], Integers]:
    """Each step's time and frame. Without a `rate`, each frame is a step."""
    times = video.times - video.times[0]
    if not rate:
        return times, np.arange(len(video))
    count = int((times[-1] + 0.5 / max(rate, video.rate)) * rate) + 1
    if count > max(MAX_STEPS, len(video)):
        raise ShardlineError(
            f"too many steps: the video's {len(video):,} frames claim to last {times[-1]:,.0f} s, "
            f"which is {count:,} steps at this --rate"
        )
    steps = np.arange(count) / rate
    return steps, times.searchsorted(steps + 0.5 / max(rate, video.rate), "right") - 1


def match_in_order(video: Video, name: str, count: int, rate: float | None) -> Match:
    """Each row is a frame."""
    doubts, frames = check_count(name, len(video), count), steps_of(video, rate)[1]
    rows = frames[frames < count]
    latest = rows[rows.searchsorted(np.arange(count), "right") - 1]
    return Match(rows, rows, rows.searchsorted(latest), rate or video.rate, doubts)


def match_by_number(video: Video, name: str, numbers: Integers, rate: float | None) -> Match:
    """A column of frame numbers may count the rows, or pick some of the frames."""
    if ((gaps := np.diff(numbers)) < 1).any():
        raise ShardlineError(f"the frame numbers do not rise: see row {gaps.argmin() + 2:,}")
    # Numbers that span the whole video show what they count from.
    spans_all = numbers[-1] - numbers[0] + 1 == len(video)
    frames = numbers - numbers[0] * spans_all
    is_count = frames[0] in (0, 1) and (gaps == 1).all()
    if is_count or frames[0] < 0 or frames[-1] >= len(video):
        match = match_in_order(video, name, len(numbers), rate)
        is_unsure = bool(numbers[0]) and len(numbers) < len(video)
        return match._replace(doubts=match.doubts + (_FROM_FIRST.format(numbers[0]),) * is_unsure)
    if rate:
        match = match_by_time(video, name, steps_of(video, None)[0][frames], rate)
    else:
        rows = np.arange(len(frames))
        match = Match(frames, rows, rows, video.rate / float(np.median(gaps) if len(gaps) else 1))
    return match._replace(doubts=match.doubts + (_PICKED,) * (not spans_all))


def match_by_time(video: Video, name: str, times: NDArray[Any], rate: float | None) -> Match:
    """A step takes the latest row. In a log as fast as the steps, that is the nearest row."""
    if (gaps := np.diff(times)).min(initial=0) < 0:
        raise ShardlineError(f"the times go back: see row {gaps.argmin() + 2:,}{_BY_ORDER}")
    is_clock = times[0] > duration_of(video)
    times = times - times[0] * is_clock
    gap = float(np.median(gaps)) if len(gaps) else np.inf
    is_regular = len(gaps) > 2 and np.mean(np.abs(gaps - gap) <= gap / 2) >= 0.8
    is_as_fast = is_regular and abs(gap * video.rate - 1) < 0.05
    if not rate and (is_as_fast or len(video) - len(times) in (0, 1)):
        doubts = check_count(name, len(video), len(times), _BY_TIME)
        offsets = times - steps_of(video, None)[0][: len(times)]
        check_drift(name, video.rate, offsets, _BY_TIME + _BY_ORDER)
        rows = np.arange(len(times))
        return Match(rows, rows, rows, video.rate, doubts)
    steps, frames = steps_of(video, rate)
    step = 1 / (rate or video.rate)
    check_length(
        video, name, times[-1], may_be_short=not is_regular, slack=2 * max(step, gap * is_regular)
    )
    jitter = gap / 2 if gap < 1.5 * step else EXACT
    rows = times.searchsorted(steps + jitter, "right") - 1
    is_kept = (rows >= 0) & (steps < (times[-1] + max(gap, step) if is_regular else np.inf))
    if not is_kept.any():
        raise ShardlineError(f"the log has no row for any frame of {name}")
    has_gap = is_regular and gaps.max() > 3 * max(gap, step)
    notes = {_FROM_CLOCK: is_clock, _TRIMMED: not is_kept.all(), _GAP: has_gap}
    owners = steps[is_kept].searchsorted(times + max(EXACT, min(jitter, step / 2)), "right") - 1
    doubts = tuple(note for note in notes if notes[note])
    return Match(frames[is_kept], rows[is_kept], owners, rate or video.rate, doubts)


def check_length(
    video: Video, name: str, last: float, may_be_short: bool, slack: float = 0
) -> None:
    """A log of changes ends with the last change."""
    excess = last - duration_of(video)
    if (excess if may_be_short else abs(excess)) > max(_SLACK, slack):
        raise ShardlineError(
            f"the log and the video differ in length: its last time is {last:,.2f} s, and {name} "
            f"lasts {duration_of(video):,.2f} s. Times count from the video's start, in seconds "
            "unless the column's name ends with ms, us or ns"
        )


def duration_of(video: Video) -> float:
    return len(video) / video.rate
