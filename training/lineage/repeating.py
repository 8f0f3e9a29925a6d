"""The options of `shardline train --config` that repeat a run."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import tomli_w

from ...pipeline.errors import ShardlineError
from ..runs.folder import RunFolder
from .records import reading

CONFIG_VERSION = 1

_log = logging.getLogger(__name__)


def config_of(run: RunFolder) -> dict[str, Any]:
    """Every setting is in it, so that a changed default cannot change the run."""
    record: Mapping[str, Any] = run.record()
    if "recipe" not in record:
        raise ShardlineError(f"{run.path} comes from a loop of its own, which train cannot repeat.")
    with reading(run):
        data, execution, init = record["data"], record["execution"], record.get("init") or {}
        datasets = record["feeds"][-1]["datasets"] if record.get("feeds") else [data]
        config = {
            "version": CONFIG_VERSION,
            "recipe": record["recipe"],
            "preset": record["preset"],
            "data": [each["path"] for each in datasets],
            "weight": data.get("shares") or None,
            "where": data["where"],
            "init": init.get("weights", init.get("path")),
            **{key: execution.get(key) for key in ("precision", "backend", "hw_decoder_load")},
        }
        _check("data", config["data"], config["weight"], data["fingerprint"])
        for name in ("val", "pretrain"):
            if "given" in data and (given := data["given"].get(name)):
                config[name] = given["path"]
                _check(name, [given["path"]], None, given["fingerprint"])
            elif "given" not in data and data.get(name):  # Then only its path tells.
                is_apart = name == "pretrain" or data[name]["path"] != data["train"]["path"]
                config[name] = data[name]["path"] if is_apart else None
        settings = record["settings"] | {"threads": execution["threads"]}
        config["settings"] = {key: "none" if x is None else x for key, x in settings.items()}
        config["user"] = {key: x for key, x in record.get("user", {}).items() if x is not None}
        if execution["global_batch"] != settings["batch_size"] * settings["accumulate"]:
            ranks = execution["global_batch"] // (settings["batch_size"] * settings["accumulate"])
            _log.warning("The run began on %d ranks. Repeat it on as many.", ranks)
    return {key: value for key, value in config.items() if value not in (None, {})}


def as_toml(config: Mapping[str, Any]) -> str:
    try:
        return tomli_w.dumps(config)
    except TypeError as error:
        raise ShardlineError(f"TOML cannot hold one of the run's own keys: {error}.") from error


def _check(
    name: str, paths: Sequence[str], weights: Sequence[float] | None, fingerprint: str
) -> None:
    from ...pipeline import Dataset

    try:
        if Dataset.mix([Dataset(path) for path in paths], weights).fingerprint != fingerprint:
            _log.warning(
                "The run's %s is not what these paths hold now: it has changed since, or was a "
                "view made in Python.",
                name,
            )
    except ShardlineError as error:
        _log.warning("The run's %s cannot be opened: %s", name, error)
