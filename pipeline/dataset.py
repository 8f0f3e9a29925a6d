"""Random access to a packed dataset, and views of it."""

import copy
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self, SupportsIndex

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import ArrayLike

from .errors import ShardlineError
from .format.fields import Field
from .format.index import SOURCE, scalar_type
from .format.manifest import Manifest
from .kernels import Integers
from .order import hash_key, hash_names
from .query import matching_rows
from .reading import read_field
from .store import Lease, Store


class Dataset:
    """The samples in a packed folder. `where`, `split`, `holdout` and `take` give views of them."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "://" in str(path):
            raise ShardlineError(f"{path} is a URL. Copy the dataset to a local folder first.")
        self._store = Store(Path(path).absolute(), Manifest.read(Path(path)))
        self._selection: Integers | None = None  # A view's samples, by their stored positions.

    def __len__(self) -> int:
        return int(self._store.starts[-1]) if self._selection is None else len(self._selection)

    def __getitem__(self, position: SupportsIndex) -> dict[str, Any]:
        lease = self._lease(self._checked(np.array([operator.index(position)])))
        sample = {name: read_field(lease, name)[0] for name in lease.fields}
        return {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in sample.items()
        }

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        return f"<Dataset of {len(self):,} samples in {self._folder}>"

    @property
    def fields(self) -> Mapping[str, Field]:
        return MappingProxyType(self._store.manifest.fields)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for the same samples in the same order, wherever the folder is."""
        stored = self._store.manifest.fingerprint
        if self._selection is None:
            return stored
        digest = xxhash.xxh3_128(stored.encode())
        digest.update(self._selection.data)
        return digest.hexdigest()

    def column(self, name: str) -> pa.ChunkedArray:
        """An index column, such as "text" or "_source", with a value per sample."""
        schema = self._schema()
        if name not in schema.names:
            raise ShardlineError(
                f"{self._folder} has no column {name!r}. It has {', '.join(schema.names)}."
            )
        chunks = [batch[name] for batch in self._index_batches([name])]
        column = pa.chunked_array(chunks, schema.field(name).type)
        if self._selection is None or (np.diff(self._selection) >= 0).all():
            return column
        return column.take(np.argsort(self._stored_order()))

    def where(self, condition: str) -> Self:
        """The samples for which an SQL condition on the index holds, as `length(text) <= 13`."""
        schema = self._schema()
        rows = matching_rows(condition, schema, self._index_batches(schema.names))
        return self.take(rows if self._selection is None else np.sort(self._stored_order()[rows]))

    def split(self, name: str) -> Self:
        """The samples that the source put in the split "train", "val" or "test"."""
        import pyarrow.compute as pc

        if name not in (found := self._splits()):
            others = f"It has: {', '.join(found)}." if found else "It has no splits."
            raise ShardlineError(f"{self._folder} has no split {name!r}. {others}")
        return self.take(pc.indices_nonzero(pc.equal(self.column("split"), name)))

    def holdout(self, fraction: float, seed: int = 0) -> tuple[Self, Self]:
        """The rest, and about `fraction` of the samples.

        A sample's side depends only on its source name and `seed`, and not on the other samples.
        """
        if not 0 <= fraction <= 1:
            raise ShardlineError(f"A holdout is a fraction between 0 and 1, not {fraction}.")
        held = [np.zeros(0, bool)]
        for names in self.column(SOURCE).chunks:
            _, offsets, text = names.buffers()
            offsets = np.frombuffer(offsets, np.int64, len(names) + 1, 8 * names.offset)
            shares = hash_names(np.frombuffer(text, np.uint8), offsets, hash_key("holdout", seed))
            held.append(shares < fraction)
        is_held = np.concatenate(held)
        return self.take(np.flatnonzero(~is_held)), self.take(np.flatnonzero(is_held))

    def take(self, positions: ArrayLike) -> Self:
        """The samples at `positions`, in that order."""
        chosen = np.asarray(positions)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
            raise ShardlineError("take() needs a one-dimensional list of whole numbers.")
        stored = self._stored(self._checked(chosen.astype(np.int64)))
        view = copy.copy(self)
        view.__dict__.pop("fingerprint", None)
        is_everything = len(stored) == self._store.starts[-1] and (np.diff(stored) == 1).all()
        view._selection = None if is_everything else stored
        return view

    @property
    def _folder(self) -> Path:
        return self._store.folder

    def _splits(self) -> list[str]:
        if "split" not in self._schema().names:
            return []
        return [name for name in self.column("split").unique().to_pylist() if isinstance(name, str)]

    def _lease(self, positions: Integers) -> Lease:
        return self._store.lease(self._stored(positions))

    def _stored(self, positions: Integers) -> Integers:
        return positions if self._selection is None else self._selection[positions]

    def _checked(self, positions: Integers) -> Integers:
        size = len(self)
        outside = positions[(positions < -size) | (positions >= size)]
        if outside.size:
            raise IndexError(f"Position {outside[0]} is outside a dataset of {size} samples.")
        return np.where(positions < 0, positions + size, positions)

    def _schema(self) -> pa.Schema:
        manifest = self._store.manifest
        fields = manifest.fields | manifest.columns | {SOURCE: Field("text")}
        return pa.schema(
            (name, scalar_type(field))
            for name, field in fields.items()
            if field.type in ("text", "number")
        )

    def _stored_order(self) -> Integers:
        """A view's positions, in the order in which their samples are stored."""
        assert self._selection is not None
        return np.argsort(self._selection, kind="stable")

    def _index_batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The index rows of these samples in stored order, one shard at a time."""
        starts = self._store.starts
        stored = None if self._selection is None else np.sort(self._selection)
        for number in range(len(starts) - 1):
            if stored is None:
                yield self._store.index(number).select(names)
                continue
            first, last = stored.searchsorted(starts[number : number + 2])
            if first < last:
                rows = stored[first:last] - starts[number]
                yield self._store.index(number).select(names).take(rows)
