"""The names of a continuous action's axes, where it was packed from the columns of a table."""

from collections.abc import Sequence

from .format.manifest import Manifest


def action_columns(manifest: Manifest) -> list[str]:
    return list(map(str, manifest.made.get("action_columns", [])))


def is_reordered(first: Sequence[str], second: Sequence[str]) -> bool:
    """The same names in another order. A table without a header has only numbers."""
    ours, theirs = ([name.casefold() for name in names] for names in (first, second))
    return ours != theirs and sorted(ours) == sorted(theirs) and not "".join(ours).isdigit()
