"""Helpers that damage files, and that hold a reader to a cap on memory."""

import io
import json
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from shardline.pipeline.format.manifest import Manifest, StoredFile

HEADROOM = 700 << 20


@contextmanager
def memory_cap():
    """Within the block, this process can take only `HEADROOM` more bytes."""
    if sys.platform != "linux":
        pytest.skip("only Linux enforces a cap on memory")
    import resource

    taken = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (taken + HEADROOM, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def npy_header(shape, dtype="<f4"):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": dtype, "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def reseal(folder, **changes):
    """Make the manifest agree with edited indexes, as a script that edits a dataset would."""
    manifest = Manifest.read(folder)
    for shard in manifest.shards:
        shard.files["index"] = StoredFile.of(folder / shard.files["index"].name)
    replace(manifest, **changes).write(folder)


def edit_index(folder, name, change):
    """`change` takes the first index's column `name`, and gives another or None."""
    path = folder / "shard-000000.meta"
    batch = pa.ipc.open_file(path.read_bytes()).get_batch(0)
    column, batch = change(batch[name]), batch.drop_columns(name)
    if column is not None:
        batch = batch.append_column(name, column)
    with path.open("wb") as file, pa.ipc.new_file(file, batch.schema) as writer:
        writer.write_batch(batch)
    reseal(folder)
