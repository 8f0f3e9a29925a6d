"""Record what feeds a run: enough to compute any step's samples later, without the user's code."""

import io
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...pipeline import Loader, transforms
from ...pipeline.files import hash_json, write_atomically
from ...pipeline.transforms.base import describe_transform
from ..run_folder import RunFolder
from .graph import Node, chain, described_nodes, node
from .recording import describe_data

WEIGHTS = "_weights"  # Beside a view's own arrays.


def record_feed(
    run: RunFolder, loader: Loader, start: Mapping[str, Any], first_step: int
) -> dict[str, Any]:
    """From `first_step` on, each step takes the next batch after the epoch and position `start`."""
    data, manifest = loader._data, loader._data._store.manifest
    state = loader.state_dict() | {key: start[key] for key in ("epoch", "position")}
    view, positions = data._saved()
    # Differences are mostly 1, and so shrink to almost nothing.
    arrays: dict[str, Any] = {name: np.diff(x, prepend=0) for name, x in positions.items()}
    if loader._weights is not None:
        arrays[WEIGHTS] = loader._weights
    key = hash_json([state["fingerprint"], state["order"]]) if arrays else None
    if key and not run.view_path(key).exists():
        file = io.BytesIO()
        np.savez_compressed(file, **arrays)
        run.view_path(key).parent.mkdir(exist_ok=True)
        write_atomically(run.view_path(key), file.getvalue())
    return {
        "first_step": first_step,
        "data": describe_data(data),
        "dataset": {"fingerprint": manifest.fingerprint, "relative_path": _relative(run, loader)},
        "packed": manifest.made,
        "view": view,
        "arrays": key,
        "loader": loader._arguments,
        "state": state,
        "transforms": _describe_transforms(loader),
    }


def describe_graph(loaders: Sequence[Loader]) -> list[Node]:
    """A chain for each loader, in the order given."""
    graph: list[Node] = []
    for loader in loaders:
        data, manifest = loader._data, loader._data._store.manifest
        order = loader.state_dict()["order"]
        source = {
            "path": str(data._folder),
            "fingerprint": manifest.fingerprint,
            "samples": manifest.samples,
        }
        nodes = [
            node("source", manifest.kind, source),
            *described_nodes("view", data._views),
            # Runs that differ only in their seed have the same pipeline.
            node(
                "order",
                order["kind"],
                {k: v for k, v in order.items() if k not in ("kind", "seed")},
            ),
            *described_nodes(
                "transform", [each["transform"] for each in _describe_transforms(loader)]
            ),
            node("batch", "batch", {k: loader._arguments[k] for k in ("batch_size", "drop_last")}),
        ]
        graph += chain(nodes, len(graph))
    return graph


def _describe_transforms(loader: Loader) -> list[dict[str, Any]]:
    """A user's transform may share a stock one's name, so each says which it is."""
    return [
        {
            "transform": describe_transform(each),
            "is_stock": type(each) is vars(transforms).get(type(each).__name__),
        }
        for each in loader._transforms
        if getattr(each, "__name__", "") != "_contiguous"  # The trainer's, and changes no value.
    ]


def _relative(run: RunFolder, loader: Loader) -> str | None:
    """Finds the data again after the folder that holds both has moved."""
    try:
        return os.path.relpath(loader._data._folder.resolve(), run.path.resolve())
    except ValueError:  # They are on two of Windows' drives.
        return None
