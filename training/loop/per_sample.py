"""Scores and predictions of single samples.

A recipe may load windows of a dataset's samples. What it finds in them is put together again:

    sample     0               1
    windows    a   b   c       d   e
    loss       (a + b + c) / their counts ...        for `eval --per-sample`
    actions    a's steps, then b's, then c's         for the web page
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import nn

from ...pipeline import Dataset
from ...pipeline.base.arrays import Integers, as_integers
from ...pipeline.base.batch import Batch
from ...pipeline.dataset import view_of
from ...pipeline.errors import ShardlineError
from ...pipeline.fields.columns import SOURCE
from ...pipeline.views.windows import windows_of
from ..abilities import PredictsFields, PredictsImages
from ..base.reduction import Score, sum_and_count
from ..recipe import Recipe
from ..runs.results import LOSSES, PREDICTED, STARTS
from .evaluation import batch_scores

Batches = Callable[..., Iterable[Batch]]  # Starts a pass. It takes the loader's `batch_size`.

_MOST_NUMBERS = 64  # In a prediction that is stored. A disparity map would outgrow the dataset.


def sample_results(
    recipe: Recipe, model: nn.Module, data: Dataset, loaded: Dataset, batches: Batches
) -> pa.Table:
    """A row for each sample of `data`. `loaded` has some of them, or their windows."""
    are_windows = bool(view_of(data).cuts)
    is_cut = bool(view_of(loaded).cuts) and not are_windows
    keys, owners = np.unique(_identities(loaded, are_windows), return_inverse=True)
    sums = _sums(recipe, model, batches(), len(loaded))
    sums = sums or _sums(recipe, model, batches(batch_size=1), len(loaded))
    columns = {
        name: _ratios(*(np.bincount(owners, part, len(keys)) for part in pair))
        for name, pair in sums.items()
    }
    if is_cut:
        order = np.argsort(owners, kind="stable")
        bounds = owners[order].searchsorted(np.arange(len(keys) + 1))
        lists = {STARTS: loaded.column("_start").combine_chunks(), LOSSES: _ratios(*sums["loss"])}
        columns |= {
            n: pa.LargeListArray.from_arrays(bounds, x.take(order)) for n, x in lists.items()
        }
    elif can_predict(recipe):
        firsts = np.unique(owners, return_index=True)[1]
        found = _small_predictions(recipe, model, loaded, batches())
        columns |= {
            PREDICTED + name: _column(values).take(firsts) for name, values in found.items()
        }
    wanted = _identities(data, are_windows)
    rows = pa.array(keys.searchsorted(wanted), mask=~np.isin(wanted, keys))
    return pa.table({SOURCE: data.column(SOURCE)} | {n: x.take(rows) for n, x in columns.items()})


def can_predict(recipe: Recipe) -> bool:
    return isinstance(recipe, PredictsFields | PredictsImages)


def covering(data: Dataset, loaded: Dataset, steps: range) -> tuple[Dataset, range]:
    """Of one sample's windows, those that have any of its `steps`, and the steps' numbers."""
    view = view_of(loaded)
    if not view.cuts:
        return loaded, steps
    first = data.column("_start")[0].as_py() if view_of(data).cuts else 0
    steps = range(first + steps.start, first + steps.stop)
    starts, stops = view.read(np.arange(len(loaded))).reach(view.cuts)
    return loaded.take((starts < steps.stop) & (stops > steps.start)), steps


def sample_prediction(
    recipe: Recipe, model: nn.Module, loaded: Dataset, batches: Iterable[Batch], steps: range
) -> dict[str, Any]:
    """Of one sample. If `loaded` has its windows, an array holds the `steps` that they cover."""
    by_step: dict[str, dict[int, Any]] = defaultdict(dict)
    whole: dict[str, Any] = {}
    for batch in batches:
        for row, record in _predictions(recipe, model, loaded, batch).items():
            for name, value in record.items():
                if name not in view_of(loaded).cuts:
                    whole.setdefault(name, value)
                    continue
                # Of two windows, the earlier has seen more of what led to a step.
                for step, each in _steps_of(loaded, batch, row, name, value):
                    by_step[name].setdefault(step, each)
    for name, values in by_step.items():
        kept = next((i for i, step in enumerate(steps) if step not in values), len(steps))
        whole[name] = np.array([values[step] for step in steps[:kept]])
    return whole


def _steps_of(
    loaded: Dataset, batch: Batch, row: int, name: str, value: Any
) -> Iterable[tuple[int, Any]]:
    """The steps that a window predicts. One that is cut by offset speaks for its own step."""
    start = int(batch["_start"][row])
    if "mask" in batch:
        return enumerate(value[: batch["mask"][row].sum()], start)
    arguments: dict[str, Any] = windows_of(view_of(loaded))[0].arguments
    if (offsets := arguments["offsets"].get(name)) is None:
        return [(start, value)]
    return [(start, value[offsets.index(0)])] if 0 in offsets else []


def _identities(data: Dataset, are_windows: bool) -> Integers:
    """Numbers that stay the same in every view of a sample, or of a window."""
    view = view_of(data)
    return as_integers(windows_of(view)[1] if are_windows else view.stored(view.everything))


def _sums(
    recipe: Recipe, model: nn.Module, batches: Iterable[Batch], count: int
) -> dict[str, NDArray[Any]]:
    """For each score, every row's sum and count. Empty if a score is of a whole batch."""
    sums: dict[str, NDArray[Any]] = defaultdict(lambda: np.zeros((2, count)))
    for batch in batches:
        index = batch["index"].numpy()
        for name, score in batch_scores(recipe, model, batch).items():
            if "/" in name and not name.startswith("loss/"):  # As the recall of each class.
                continue
            if isinstance(score, tuple) and len(index) > 1:
                return {}
            sums[name][:, index[index >= 0]] = _by_row(score, batch, name)[:, index >= 0]
    return sums


def _by_row(score: Score, batch: Batch, name: str) -> NDArray[Any]:
    total, count = sum_and_count(score, batch, name)
    if isinstance(score, tuple):
        return np.array([[float(total)], [float(count)]])
    return np.stack([score.float().numpy(force=True), np.ones(len(score))])


def _ratios(totals: NDArray[Any], counts: NDArray[Any]) -> pa.Array:
    return pa.array(totals / np.where(counts, counts, 1), mask=counts == 0)


def _predictions(
    recipe: Recipe, model: nn.Module, loaded: Dataset, batch: Batch
) -> dict[int, Mapping[str, Any]]:
    """A record for each real row."""
    count = len(batch["index"])
    if isinstance(recipe, PredictsFields):
        found = recipe.predict_fields(model, batch)
        if wrong := [name for name, values in found.items() if len(values) != count]:
            raise ShardlineError(f"predict_fields must give {wrong[0]!r} for each of {count} rows.")
        records: list[Any] = [{name: x[row] for name, x in found.items()} for row in range(count)]
    else:
        assert isinstance(recipe, PredictsImages)
        labels = loaded.fields.keys() - {recipe.image_field}
        records = list(recipe.predict_batch(model, {n: batch[n] for n in batch.keys() - labels}))
    real = np.flatnonzero(batch["index"].numpy() >= 0).tolist()
    return {row: {name: on_host(x) for name, x in records[row].items()} for row in real}


def on_host(value: Any) -> Any:
    if not torch.is_tensor(value):
        return value
    value = value.float() if value.dtype == torch.bfloat16 else value
    return value.numpy(force=True) if value.ndim else value.item()


def _small_predictions(
    recipe: Recipe, model: nn.Module, loaded: Dataset, batches: Iterable[Batch]
) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = defaultdict(lambda: [None] * len(loaded))
    large = set()
    for batch in batches:
        for row, record in _predictions(recipe, model, loaded, batch).items():
            for name, value in record.items():
                if math.prod(getattr(value, "shape", ())) > _MOST_NUMBERS:
                    large.add(name)
                else:
                    found[name][int(batch["index"][row])] = _plain(value)
        if large and not found:  # The other batches would give nothing to keep either.
            break
    return {name: values for name, values in found.items() if name not in large}


def _column(values: list[Any]) -> pa.Array:
    """Text or numbers as they are, and anything else as JSON text."""
    kinds = {type(value) for value in values} - {type(None)}
    if kinds <= {int, float} or kinds in ({str}, {bool}):
        return pa.array(values)
    return pa.array([x if x is None else _as_json(x) for x in values])


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _as_json(value: Any) -> str:
    return json.dumps(
        value, ensure_ascii=False, default=lambda x: getattr(x, "tolist", x.__str__)()
    )
