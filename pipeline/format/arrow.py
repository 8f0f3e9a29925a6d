"""The Arrow container: an uncompressed IPC file, whose cells are byte ranges as well."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from .cells import Cell
from .fields import Field
from .index import Range, checksum, map_file, scalar_type, shape_array, shape_column

_BATCH_BYTES = 16 << 20


class ArrowContainer:
    suffixes = (".arrow",)

    def __init__(self, stem: Path, fields: Mapping[str, Field]) -> None:
        self._path = stem.with_suffix(".arrow")
        self._fields = fields
        self._file = self._path.open("wb")
        self._writer: pa.ipc.RecordBatchFileWriter | None = None
        self._pending: list[Mapping[str, Cell]] = []
        self._pending_bytes = 0

    @staticmethod
    def stored_size(cell: Cell) -> int:
        return len(cell.content) + 8 + 8 * len(cell.shape)

    def add(self, key: int, cells: Mapping[str, Cell]) -> None:
        if self._pending_bytes >= _BATCH_BYTES:
            self._flush()
        self._pending.append(cells)
        self._pending_bytes += sum(map(self.stored_size, cells.values()))

    def finish(self) -> dict[str, list[Range]]:
        self._flush().close()
        self._file.close()
        # Arrow chooses where buffers go, so look at the finished file.
        whole = map_file(self._path)
        table = pa.ipc.open_file(whole).read_all()
        content = memoryview(whole)
        return {
            name: [
                (start, size, checksum(content[start : start + size]))
                for chunk in table[name].chunks
                for start, size in _cell_ranges(chunk, whole.address)
            ]
            for name in self._fields
        }

    def close(self) -> None:
        self._file.close()

    def _flush(self) -> pa.ipc.RecordBatchFileWriter:
        columns = {}
        for name, field in self._fields.items():
            cells = [sample[name] for sample in self._pending]
            columns[name] = _column(field, cells)
            if field.is_array and field.encoding == "raw":
                columns[shape_column(name)] = shape_array([cell.shape for cell in cells])
        batch = pa.record_batch(columns)
        self._writer = self._writer or pa.ipc.new_file(self._file, batch.schema)
        self._writer.write_batch(batch)
        self._pending, self._pending_bytes = [], 0
        return self._writer


def _column(field: Field, cells: list[Cell]) -> pa.Array:
    if field.type in ("text", "number"):
        return pa.array([cell.scalar for cell in cells], scalar_type(field))
    if field.type == "bytes" or field.encoding != "raw":
        return pa.array([cell.content for cell in cells], pa.large_binary())
    dtype = np.dtype("uint8" if field.dtype == "bool" else field.dtype)  # Arrow packs booleans.
    values = np.frombuffer(b"".join(cell.content for cell in cells), dtype)
    offsets = np.cumsum([0] + [len(cell.content) // dtype.itemsize for cell in cells])
    return pa.LargeListArray.from_arrays(offsets, values)


def _cell_ranges(column: pa.Array, file_address: int) -> list[tuple[int, int]]:
    if pa.types.is_primitive(column.type):
        bits = column.type.bit_width
        starts = np.arange(len(column)) * bits // 8
        sizes = np.full(len(column), max(1, bits // 8))
    else:
        width = column.type.value_type.bit_width // 8 if pa.types.is_large_list(column.type) else 1
        offsets = np.frombuffer(column.buffers()[1], np.int64, len(column) + 1) * width
        starts, sizes = offsets[:-1], np.diff(offsets)
    # A column of empty cells has no buffer in the file.
    base = column.buffers()[-1].address - file_address if sizes.any() else 0
    return list(zip((base + starts).tolist(), sizes.tolist(), strict=True))
