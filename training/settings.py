"""Settings that every recipe has, and how `--set KEY=VALUE` changes them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from typing import Any, TypeVar, get_type_hints

from ..pipeline.errors import ShardlineError

_Value = TypeVar("_Value")


class SettingError(ShardlineError):
    """An unknown setting or an impossible value: wrong usage."""


def setting(default: _Value, help: str, *, minimum: float = 0, free: bool = False) -> _Value:
    """A `free` setting does not define the model, data or optimiser, so a resume may change it."""
    return field(default=default, metadata={"help": help, "minimum": minimum, "free": free})


@dataclass(frozen=True, kw_only=True)
class Settings:
    steps: int = setting(1000, "Optimiser steps in all.", minimum=1, free=True)
    batch_size: int = setting(64, "Samples per step and rank.", minimum=1)
    seed: int = setting(0, "Of the first weights, the order and all other randomness.")
    learning_rate: float = setting(1e-3, "The highest rate. It then falls linearly to zero.")
    warmup_steps: int = setting(100, "Steps over which the rate rises; at most a fifth of all.")
    weight_decay: float = setting(0.05, "AdamW's, on matrices and kernels only.")
    clip_norm: float = setting(5.0, "The largest norm of the gradient; 0 for no limit.")
    holdout: float = setting(0.05, "The share to validate on, where there is no other set.")
    holdout_limit: int = setting(2000, "About the most samples in that holdout.", minimum=1)
    validate_every: int = setting(1000, "Steps between validations.", minimum=1, free=True)
    checkpoint_every: int = setting(500, "Steps between checkpoints.", minimum=1, free=True)
    keep_checkpoints: int = setting(3, "Latest checkpoints to keep.", minimum=1, free=True)
    milestones: tuple[int, ...] = setting((), "Steps to save and keep, as 100,500.", free=True)
    log_every: int = setting(50, "Steps between console lines.", minimum=1, free=True)
    threads: int = setting(0, "Torch's threads on the CPU; 0 for all cores.", free=True)

    def __post_init__(self) -> None:
        for entry in fields(self):
            value, minimum = getattr(self, entry.name), entry.metadata.get("minimum", 0)
            for number in value if isinstance(value, tuple) else [value]:
                if isinstance(number, int | float) and not minimum <= number < math.inf:
                    raise SettingError(f"{entry.name} must be at least {minimum}, not {number}.")
        if self.holdout >= 1:
            raise SettingError(f"holdout is a share below 1, not {self.holdout}.")


_Settings = TypeVar("_Settings", bound=Settings)


def make_settings(kind: type[_Settings], values: Mapping[str, Any]) -> _Settings:
    """`values` may come from the command line, as text, or from JSON."""
    types = get_type_hints(kind)
    parsed = {}
    for name, value in values.items():
        if name not in types:
            hint = "".join(f" Did you mean {near}?" for near in get_close_matches(name, types, 1))
            raise SettingError(f"Unknown setting {name!r}.{hint} There are: {', '.join(types)}.")
        try:
            parsed[name] = _parse(types[name], value)
        except (TypeError, ValueError) as error:
            raise SettingError(f"{value!r} is not a valid value for {name}.") from error
    return kind(**parsed)


def describe_settings(settings: Settings) -> list[tuple[str, str]]:
    """Each `name=value`, with its help."""
    rows = []
    for entry in fields(settings):
        value = getattr(settings, entry.name)
        text = ",".join(map(str, value)) if isinstance(value, tuple) else value
        rows.append((f"{entry.name}={text}", entry.metadata.get("help", "")))
    return rows


def fixed_settings(settings: Settings) -> dict[str, Any]:
    return {
        entry.name: getattr(settings, entry.name)
        for entry in fields(settings)
        if not entry.metadata.get("free")
    }


def _parse(kind: Any, value: Any) -> Any:
    if kind == tuple[int, ...]:
        items = value.replace(",", " ").split() if isinstance(value, str) else value
        return tuple(int(item) for item in items)
    return kind(value)
