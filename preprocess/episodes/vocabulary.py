"""The names of discrete actions."""

import json
from pathlib import Path

from ...pipeline.errors import ShardlineError
from ...pipeline.format.manifest import Manifest
from ..text_files import read_lines


def read_vocabulary(path: Path, encoding: str | None) -> tuple[str, ...]:
    """From a dataset, a name per line, a JSON list, or a JSON object in either direction."""
    if path.is_dir():
        field = Manifest.read(path).fields.get("actions")
        if not field or not field.names:
            raise ShardlineError(f"{path} has no discrete actions, so it has no vocabulary.")
        return field.names
    lines = list(read_lines(path, encoding))
    if path.suffix.lower() != ".json":
        names = [line.strip() for line in lines if line.strip()]
    else:
        try:
            names = _json_names(json.loads("\n".join(lines)))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise ShardlineError(
                f"{path} is not a vocabulary: it must list names, or pair them with the numbers "
                f"from 0 up ({type(error).__name__}: {error})."
            ) from error
    if not names or len(set(names)) < len(names):
        raise ShardlineError(f"{path} must name each action once.")
    return tuple(names)


def _json_names(value: list[object] | dict[str, object]) -> list[str]:
    if isinstance(value, list):
        return list(map(str, value))
    if all(isinstance(number, int) for number in value.values()):
        value = {str(number): name for name, number in value.items()}
    return [str(value[str(number)]) for number in range(len(value))]
