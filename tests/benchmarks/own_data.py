"""Parts of `tools/bench packing`: `pack` beside LitData's `optimize`, and Parquet beside a copy."""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import pyarrow as pa
import pyarrow.parquet as pq

from shardline.pipeline import Dataset
from shardline.pipeline.base.disk import sync_file
from shardline.tools.inspection.reading import as_file

from . import processes
from .install import PEERS, install_peers
from .synth import run
from .turns import take_turns, worker_counts
from .workload import make_photos

_DISTINCT = 200
_CHECKED = 200
_GROUP_ROWS = 100  # As Hugging Face writes pictures.
_GIGABYTE = 10**9
_SCRIPT = Path(__file__).with_name("pack_script.py")


def draw_photos():
    with TemporaryDirectory(prefix="shardline-bench-") as folder:
        make_photos(Path(folder), _DISTINCT)
        data = Dataset(Path(folder, "photos"))
        return [as_file(data, number, "image").content for number in range(len(data))]


def check_photos(photos, labels, out):
    data = Dataset(out)
    if data.column("label").to_pylist() != labels:
        raise ValueError("the labels are wrong")
    for number in range(0, len(labels), max(1, len(labels) // _CHECKED)):
        if as_file(data, number, "image").content != photos[labels[number] % len(photos)]:
            raise ValueError(f"photograph {number} has the wrong bytes")


def race_functions(photos, count, workers, rounds):
    """Photographs a second, for whole scripts."""
    install_peers(["LitData"])

    def script(packer, workers, out):
        settings = [
            f"PYTHONPATH={os.pathsep.join([*sys.path[1:], str(PEERS)])}",
            "LITDATA_DISABLE_VERSION_CHECK=1",
            f"DATA_OPTIMIZER_CACHE_FOLDER={out}-chunks",
            f"DATA_OPTIMIZER_DATA_CACHE_FOLDER={out}-data",
        ]
        command = [sys.executable, "-P", _SCRIPT, packer, folder, count, workers, out]
        run("env", *settings * (packer == "optimize"), *command)

    def check(name, out):
        if name == "Shardline pack":
            check_photos(photos, list(range(count)), out)
        elif (
            sum(x["chunk_size"] for x in json.loads((out / "index.json").read_text())["chunks"])
            != count
        ):
            raise ValueError("LitData left samples out")

    with TemporaryDirectory(prefix="shardline-bench-") as folder:
        for number in range(count):
            Path(folder, f"{number}.jpg").write_bytes(photos[number % len(photos)])
        contestants = {
            "Shardline pack": partial(script, "pack", workers),
            **{
                f"LitData optimize, {n} workers": partial(script, "optimize", n)
                for n in worker_counts(workers)
            },
        }
        return take_turns(contestants, count, rounds, check)


def race_parquet(photos, gigabytes, most_gigabytes, workers, rounds):
    """Megabytes a second, and the peak memory in megabytes by the size of the input."""
    with TemporaryDirectory(prefix="shardline-bench-") as folder:
        rows = _save_parquet(photos, whole := Path(folder, "photos.parquet"))

        def source(size):
            """The one file, under so many names."""
            (path := Path(folder, str(size))).mkdir(exist_ok=True)
            for number in range(len(os.listdir(path)), size):
                os.link(whole, path / f"{number}.parquet")
            return path

        def command(size, out):
            options = [source(size), "--workers", workers, "--out", out]
            return list(
                map(str, [sys.executable, "-m", "shardline.tools", "pack", "table", *options])
            )

        def check(name, out):
            if name == "pack-shards table":
                check_photos(photos, list(range(rows)) * gigabytes, out)

        contestants = {
            "pack-shards table": lambda out: run(*command(gigabytes, out)),
            "Limit: copy and sync": partial(_copy, source(gigabytes)),
        }
        turns = take_turns(contestants, gigabytes * whole.stat().st_size / 1e6, rounds, check)
        peaks = {}
        for size in (1, most_gigabytes):
            with TemporaryDirectory(prefix="shardline-bench-") as out:
                peaks[f"{size} GB"] = round(_peak_memory(command(size, out)) / 1e6)
        return turns, peaks


def _save_parquet(photos, path):
    """About a gigabyte. Without a dictionary, which would store a repeated picture only once."""
    schema = pa.schema(
        {"image": pa.struct({"bytes": pa.binary(), "path": pa.string()}), "label": pa.int64()}
    )
    rows = 0
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        while path.stat().st_size < _GIGABYTE:
            labels = range(rows, rows := rows + _GROUP_ROWS)
            images = [{"bytes": photos[n % len(photos)], "path": f"{n}.jpg"} for n in labels]
            writer.write_table(pa.table([images, list(labels)], schema=schema))
    return rows


def _copy(source, out):
    out.mkdir()
    for path in source.iterdir():
        sync_file(shutil.copyfile(path, out / path.name))


def _peak_memory(command):
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        while process.poll() is None:
            peak = max(peak, processes.memory(process.pid))
            time.sleep(0.05)
        if process.returncode:
            raise click.ClickException(process.stderr.read().decode())
    return peak
