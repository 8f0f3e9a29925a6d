"""`--config FILE.toml`: a command's flags, and its settings, from a file. Flags override it.

data = "words"          # any flag, without its dashes
[settings]              # as --set
learning_rate = 2e-3
[user]                  # as --user
"""

import io
import json
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click

from ..pipeline.base.limits import MAX_SETTINGS
from ..pipeline.base.toml_files import load_toml
from ..pipeline.errors import check_version
from ..training.lineage.repeating import CONFIG_VERSION
from .common import PATH

_TABLES = ("settings", "user")


def _read(context: click.Context, _option: object, path: Path | None) -> dict[str, Any]:
    """Makes the file's flags the command's defaults, and gives its tables."""
    if path is None:
        return {name: {} for name in _TABLES}
    with path.open("rb") as file:  # It may be a pipe, which has no size.
        if len(content := file.read(MAX_SETTINGS + 1)) > MAX_SETTINGS:
            raise click.BadParameter(f"{path} is too large: over {MAX_SETTINGS:,} bytes.")
    try:
        # In Windows PowerShell, `runs config > FILE` writes UTF-16.
        text = io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
        values = load_toml(text)
    except ValueError as error:
        raise click.BadParameter(f"{path} is not TOML: {error}.") from error
    check_version(values.pop("version", 1), CONFIG_VERSION, path)
    tables = {name: values.pop(name, {}) for name in _TABLES}
    if not all(isinstance(table, dict) for table in tables.values()):
        raise click.BadParameter(f"in {path}, settings and user are tables, as [settings].")
    command = str(context.command.name)  # Only the command line ever names code to run.
    recipe = str(values.pop("recipe", command))
    if recipe.rpartition(":")[2] != command.rpartition(":")[2]:
        raise click.BadParameter(f"{path} is for the recipe {recipe}, not {command}.")
    flags = {each.opts[0][2:].replace("-", "_"): each for each in context.command.params[::-1]}
    del flags["config"], flags["set"]
    context.default_map = defaults = {}
    for key, value in values.items():
        if not (flag := flags.get(key.replace("-", "_"))):
            near = "".join(f" Did you mean {each}?" for each in get_close_matches(key, flags, 1))
            raise click.BadParameter(
                f"{path} has {key!r}, which is not a flag.{near} Settings go under [settings]."
            )
        items = value if isinstance(value, list) else [value]
        if any(isinstance(x, dict | list) for x in items) or (items is value and not flag.multiple):
            raise click.BadParameter(f"in {path}, {key} takes plain values, not {value!r}.")
        defaults[str(flag.name)] = list(map(str, items)) if flag.multiple else str(value)
    return tables


config_option = click.option(
    "--config",
    type=PATH,
    metavar="FILE.toml",
    is_eager=True,
    callback=_read,
    help="Read flags and settings from this file. The command line overrides it.",
)


def is_from_file(name: str) -> bool:
    source = click.get_current_context().get_parameter_source(name)
    return source is click.core.ParameterSource.DEFAULT_MAP
