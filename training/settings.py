"""Settings that every recipe has, and how `--set KEY=VALUE` changes them.

A new run takes each value from the last of these that has it:

    the class ─▶ the preset ─▶ the recipe's defaults and settings_from ─▶ the user

A resume starts from the values that the run has recorded.
"""

import inspect
import math
import typing
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import MISSING, asdict, dataclass, field, fields
from difflib import get_close_matches
from types import GenericAlias, NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints
from weakref import WeakKeyDictionary

import msgspec

from ..pipeline.errors import ShardlineError

_Value = TypeVar("_Value")
_Kind = TypeVar("_Kind", bound="Settings")
_NOT_SETTINGS = (
    *("recipe", "data", "run", "val", "epochs", "init"),
    *("backend", "device", "precision", "workers"),
)
SPEEDUPS = ("graphs", "tf32", "autotune", "fused", "ctc", "non_blocking")
# An older recipe may use these names for its own ends.
ADDED_LATER = (
    *("resident", "speedups", "early_stopping", "moving_average"),
    *("check", "skip_damaged", "data_patience"),
)
_SPELLINGS = {"yes": "true", "no": "false", True: 1, False: 0}  # As msgspec takes them.
# What `setting` was told, by class and name. A subclass that only changes a default keeps it.
_METADATA: WeakKeyDictionary[type, dict[str, Mapping[str, Any]]] = WeakKeyDictionary()


class SettingError(ShardlineError):
    """An unknown setting or an impossible value: wrong usage."""


def setting(default: _Value, help: str, *, minimum: float = 0, may_change: bool = False) -> _Value:
    """Declare a setting with a description for `--help`, and a minimum if it holds numbers.

    With `may_change`, a resume may change it. So it must not define the model, data or optimiser.

    Example:
        class Settings(Settings):
            width: int = setting(64, "The width of the hidden layer.", minimum=1)
    """
    metadata = {"help": help, "minimum": minimum, "may_change": may_change}
    return field(default=default, metadata=metadata)


@typing.dataclass_transform(kw_only_default=True)
@dataclass(kw_only=True)
class Settings:
    """Subclass this to change a default, as `steps = 500`, or add a setting, as `width: int = 6`.

    A setting is a bool, int, float or str, a tuple or list of one of those, or None.

    Example:
        class Digits(Recipe):
            class Settings(Settings):
                learning_rate = 0.005
                dropout: float = 0.2
    """

    steps: int = setting(1000, "The total number of optimiser steps.", minimum=1, may_change=True)
    batch_size: int = setting(64, "Samples in a batch, per rank.", minimum=1)
    accumulate: int = setting(1, "Batches whose gradients make one step.", minimum=1)
    seed: int = setting(0, "Seeds the initial weights, the shuffle and all other randomness.")
    learning_rate: float = setting(1e-3, "The peak learning rate. By default it decays linearly.")
    warmup_steps: int = setting(100, "Steps of learning-rate warm-up; at most a fifth of steps.")
    weight_decay: float = setting(
        0.05, "The optimiser's weight decay. AdamW spares biases and norms."
    )
    clip_norm: float = setting(5.0, "Clip the gradient to this norm; 0 for no clipping.")
    loss_scale: float = setting(0.0, "A fixed loss scale for float16; 0 for a dynamic one.")
    moving_average: float = setting(
        0.0, "Keep a moving average of the weights with this decay, such as 0.999."
    )
    drop_last: bool = setting(False, "Leave out an epoch's last batch if it is not full.")
    weights: str = setting("", "Draw samples in proportion to this index column.")
    channels_last: bool = setting(
        True, "Use channels-last memory: faster convolutions, but Tensor.view may fail."
    )
    holdout: float = setting(0.05, "The share of data to hold out, if there is no validation set.")
    holdout_limit: int = setting(2000, "Hold out at most about this many samples.", minimum=1)
    validate_every: int = setting(1000, "Steps between validations.", minimum=1, may_change=True)
    early_stopping: int = setting(
        0, "End after this many validations without a better score; 0 for never.", may_change=True
    )
    checkpoint_every: int = setting(500, "Steps between checkpoints.", minimum=1, may_change=True)
    keep_checkpoints: int = setting(
        3, "How many recent checkpoints to keep.", minimum=1, may_change=True
    )
    milestones: tuple[int, ...] = setting(
        (),
        "Steps at which to save a checkpoint that is never deleted, such as 100,500.",
        may_change=True,
    )
    log_every: int = setting(50, "Steps between console lines.", minimum=1, may_change=True)
    threads: int = setting(0, "Torch's threads on the CPU; 0 for all cores.", may_change=True)
    torch_compile: bool = setting(False, "Train through torch.compile.", may_change=True)
    resident: bool = setting(False, "Keep the training data on the device.", may_change=True)
    speedups: tuple[str, ...] = setting(
        (), f"For a GPU: all, or some of {','.join(SPEEDUPS)}.", may_change=True
    )
    check: bool = setting(
        False, "Compare each value that is read with its checksum.", may_change=True
    )
    skip_damaged: int = setting(0, "How many damaged samples a rank may skip.", may_change=True)
    data_patience: float = setting(
        0.0,
        "Seconds to keep retrying a failing server; 0 for $SHARDLINE_PATIENCE or 600.",
        may_change=True,
    )

    def __init_subclass__(cls) -> None:
        annotations, inherited = inspect.get_annotations(cls), _types(cls.__mro__[1])
        metadata = dict(next(_METADATA[base] for base in cls.__mro__ if base in _METADATA))
        for name in metadata.keys() & ADDED_LATER:
            if name in annotations or (name in vars(cls) and not _suits(name, vars(cls)[name])):
                del metadata[name], inherited[name]
        for name, value in list(vars(cls).items()):
            if not name.startswith("_") and not hasattr(value, "__get__"):
                annotations.setdefault(name, inherited.get(name, _type_of(value)))
                if isinstance(value, list):  # A dataclass refuses a list as a default.
                    setattr(cls, name, tuple(value))
        if clash := next((name for name in annotations if name in _NOT_SETTINGS), None):
            raise SettingError(f"{clash} is an option of train and fit, so it cannot be a setting.")
        cls.__annotations__ = annotations
        _METADATA[cls] = metadata | _metadata_in(dataclass(cls, kw_only=True))

    def __post_init__(self) -> None:
        for name, metadata in _METADATA[type(self)].items():
            value, minimum = getattr(self, name), metadata["minimum"]
            for number in value if isinstance(value, tuple) else [value]:
                if isinstance(number, int | float) and not minimum <= number < math.inf:
                    raise SettingError(f"{name} must be at least {minimum}, not {number}.")
        if self.holdout >= 1:
            raise SettingError(f"holdout is a share below 1, not {self.holdout}.")
        if average_decay(self) >= 1:
            raise SettingError(f"moving_average is a decay below 1, not {self.moving_average}.")


def is_resident(settings: Settings) -> bool:
    return _is_ours(settings, "resident") and settings.resident


def asked_speedups(settings: Settings) -> tuple[str, ...]:
    return settings.speedups if _is_ours(settings, "speedups") else ()


def average_decay(settings: Settings) -> float:
    return float(own_setting(settings, "moving_average"))


def patience(settings: Settings) -> int:
    return int(own_setting(settings, "early_stopping"))


def own_setting(settings: Settings, name: str) -> Any:
    """One that was added later. If the recipe has taken its name, it stays at its default."""
    return getattr(settings if _is_ours(settings, name) else Settings, name)


def _is_ours(settings: Settings, name: str) -> bool:
    return _METADATA[type(settings)].get(name) is _METADATA[Settings][name]


def _suits(name: str, default: object) -> bool:
    """Whether this could be meant as a new default for our setting of that name."""
    if name in ("early_stopping", "moving_average"):  # Recipes had these names for their own ends.
        return False
    if name != "speedups":
        kind = type(getattr(Settings, name))
        return type(default) in ((int, float) if kind is float else (kind,))
    items = default.replace(",", " ").split() if isinstance(default, str) else default
    return isinstance(items, tuple | list) and all(item in (*SPEEDUPS, "all") for item in items)


def _metadata_in(kind: type[Settings]) -> dict[str, Mapping[str, Any]]:
    return {entry.name: entry.metadata for entry in fields(kind) if "may_change" in entry.metadata}


def _type_of(default: object) -> Any:
    if isinstance(default, tuple | list) and default:
        kinds = {type(item) for item in default}
        return GenericAlias(tuple, (float if float in kinds else type(default[0]), ...))
    return type(default)


def _types(kind: type) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {entry.name: hints[entry.name] for entry in fields(kind)}


_METADATA[Settings] = _metadata_in(Settings)


def make_settings(kind: type[_Kind], values: Mapping[str, Any]) -> _Kind:
    """`values` may come from the command line, as text, or from Python or JSON."""
    types = _types(kind)
    parsed = {name: _parsed(kind, types, name, value) for name, value in values.items()}
    for name, default in defaults_of(kind).items():
        if name not in parsed:
            parsed[name] = _parsed(kind, types, name, default)
    return kind(**parsed)


def parse_setting(kind: type[Settings], name: str, value: Any) -> Any:
    """One value in its setting's type. Its range is not checked."""
    return _parsed(kind, _types(kind), name, value)


def _parsed(kind: type[Settings], types: Mapping[str, Any], name: str, value: Any) -> Any:
    if name not in types:
        hint = "".join(f" Did you mean {near}?" for near in get_close_matches(name, types, 1))
        raise SettingError(f"Unknown setting {name!r}.{hint} There are: {', '.join(types)}.")
    if value is MISSING:
        raise SettingError(f"The setting {name} has no default, so it must be given.")
    try:
        return _parse(types[name], value)
    except (msgspec.ValidationError, TypeError, ValueError, OverflowError) as error:
        problem = f"{value!r} is not a valid value for {name}: {error}."
        raise SettingError(f"{problem} {_help(kind, name)}".rstrip()) from error


def describe_settings(kind: type[Settings], changes: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each `name=default`, with its help."""
    rows = []
    for name, default in defaults_of(kind).items():
        value = changes.get(name, default)
        text = ",".join(map(str, value)) if isinstance(value, tuple | list) else value
        rows.append((name if value is MISSING else f"{name}={text}", _help(kind, name)))
    return rows


def fixed_settings(settings: Settings) -> dict[str, Any]:
    """Those that a resume may not change."""
    free = {name for name, metadata in _METADATA[type(settings)].items() if metadata["may_change"]}
    return {name: value for name, value in asdict(settings).items() if name not in free}


def _help(kind: type[Settings], name: str) -> str:
    return str(_METADATA[kind].get(name, {}).get("help", ""))


def defaults_of(kind: type[Settings]) -> dict[str, Any]:
    return {
        entry.name: entry.default if entry.default_factory is MISSING else entry.default_factory()
        for entry in fields(kind)
    }


def _parse(kind: Any, value: Any) -> Any:
    """msgspec converts each item. A command line adds lists, as 1,2, and the word none."""
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if kind is NoneType or (origin in (Union, UnionType) and NoneType in arguments):
        if value is None or value in ("none", "None"):
            return None
        return _parse(next((each for each in arguments if each is not NoneType), Any), value)
    if origin in (tuple, list):
        items = value.replace(",", " ").split() if isinstance(value, str) else value
        return origin(_parse(arguments[0] if arguments else Any, item) for item in items)
    if kind is str or (origin is Literal and {*map(type, arguments)} == {str}):
        return msgspec.convert(str(value), kind)
    if kind not in (bool, int, float):
        return _untyped(value)
    value = _untyped(value.lower() if isinstance(value, str) else value)
    return msgspec.convert(_SPELLINGS.get(value, value), kind, strict=False)


def _untyped(value: Any) -> Any:
    """Text is a number if Python reads it as one, as .5 and 10_000, which JSON does not."""
    value = value.item() if hasattr(value, "item") else value  # From NumPy or torch.
    for kind in (int, float) if isinstance(value, str) else ():
        with suppress(ValueError):
            return kind(value)
    msgspec.convert(value, bool | int | float | str)  # Refuses what a record could not hold.
    return value
