"""What packing left out, by reason."""

import json
from pathlib import Path
from typing import Any

from ...pipeline.errors import ShardlineError
from ...pipeline.format.manifest import REJECTS_NAME, Manifest


def group_rejects(folder: Path, examples: int | None) -> list[dict[str, Any]]:
    """The commonest reason first, each with up to so many `examples`, or with all."""
    if not Manifest.read(folder).rejected:
        return []
    groups: dict[str, dict[str, Any]] = {}
    with (folder / REJECTS_NAME).open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                reject = {key: json.loads(line)[key] for key in ("source", "reason")}
                reason = reject["reason"].partition(":")[0]  # Details follow a colon.
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise ShardlineError(
                    f"{folder / REJECTS_NAME} is damaged in line {number}."
                ) from error
            group = groups.setdefault(reason, {"reason": reason, "count": 0, "examples": []})
            group["count"] += 1
            if examples is None or group["count"] <= examples:
                group["examples"].append(reject)
    return sorted(groups.values(), key=lambda group: -group["count"])
