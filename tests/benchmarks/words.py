"""Time loaders in turns, each in a process of its own, and print their ratios."""

import json
import multiprocessing
import os
import statistics
import sys
import time
import warnings
from collections import deque
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from shardline.pipeline.units import usable_cores

from .install import PEERS, install_ffcv
from .workload import BATCH_SIZE, STORAGES, TITLES, Crops

# Name, module, function, and the storages that it can load.
CONTESTANTS = [
    ("Shardline native", "ours", "native", STORAGES),
    ("Shardline native, Arrow", "ours", "native_from_arrow", ["raw"]),
    ("Shardline DALI backend", "ours", "dali_backend", STORAGES),
    ("FFCV", "peers", "ffcv", ["raw", "jpeg"]),
    ("DALI on the CPU", "peers", "dali", STORAGES),
    ("webdataset", "peers", "webdataset", STORAGES),
    ("LMDB and DataLoader", "peers", "lmdb_dataloader", STORAGES),
    ("Limit: a bare kernel", "ours", "limit", ["raw"]),
]
_TURN_SECONDS = 1.0


def serve(pipe, module, function, folder, storage, threads):
    """Set up, check one epoch, and then time a turn whenever asked."""
    os.dup2(2, 1)  # Peers print, and stdout is for the results.
    warnings.simplefilter("ignore")
    sys.path.append(str(PEERS))
    multiprocessing.set_start_method(None, force=True)  # Peers get the platform's default.
    try:
        crops = Crops(folder)
        epoch = getattr(import_module(f".{module}", __package__), function)(crops, storage, threads)
        crops.check(epoch(), storage)
    except Exception as error:
        pipe.send(f"{'missing' if isinstance(error, ImportError) else 'FAILED'}: {error}")
        return
    pipe.send(None)
    timed = getattr(epoch, "timed", epoch)
    while pipe.recv():
        elapsed = epochs = 0
        while elapsed < _TURN_SECONDS:
            getattr(epoch, "reset", tuple)()  # A cold start empties its cache here.
            start = time.perf_counter()
            deque(timed(), maxlen=0)
            elapsed, epochs = elapsed + time.perf_counter() - start, epochs + 1
        pipe.send(epochs * len(crops) / elapsed)


def measure(folder, storage, threads, rounds, contestants=CONTESTANTS):
    """The first contestant is ours."""
    context = multiprocessing.get_context("spawn")
    rows, running = [], []
    try:
        for name, module, function, storages in contestants:
            if storage not in storages:
                continue
            print(f"Preparing {name} ({storage})", file=sys.stderr)
            pipe, far_end = context.Pipe()
            arguments = (far_end, module, function, folder, storage, threads)
            process = context.Process(target=serve, args=arguments)
            process.start()
            far_end.close()
            rows.append({"storage": storage, "loader": name, "problem": pipe.recv(), "turns": []})
            if not rows[-1]["problem"]:
                running.append((rows[-1], pipe, process))
        if hasattr(os, "sync"):
            os.sync()  # Or the kernel would be writing files back during someone's turn.
        for _ in range(rounds):
            for row, pipe, _ in running:
                time.sleep(0.3)  # Lets the last contestant's threads fall idle.
                pipe.send(True)
                row["turns"].append(pipe.recv())
    finally:
        for _, pipe, process in running:
            pipe.send(False)
            process.join()
    return with_ratios(rows)


def with_ratios(rows):
    for row in rows:
        row["samples_per_second"] = statistics.median(row["turns"]) if row["turns"] else None
    ours = rows[0]["samples_per_second"]
    for row in rows:
        row["native_ratio"] = (
            ours and row["samples_per_second"] and ours / row["samples_per_second"]
        )
    return rows


def table(rows):
    lines = [f"{'Loader':<26}{'Samples/s':>10}  {'Slowest to fastest turn':<25}First ÷ this"]
    for row in rows:
        if row["problem"]:
            lines.append(f"{row['loader']:<26}{row['problem']}")
            continue
        spread = f"{min(row['turns']):,.0f} to {max(row['turns']):,.0f}"
        ratio = f"{row['native_ratio']:.2f}×" if row["native_ratio"] else ""
        lines.append(f"{row['loader']:<26}{row['samples_per_second']:>10,.0f}  {spread:<25}{ratio}")
    return "\n".join(lines)


@click.command(context_settings={"show_default": True})
@click.option(
    "--storage", "storages", type=click.Choice(list(STORAGES)), multiple=True, default=["raw"]
)
@click.option("--count", type=click.IntRange(min=BATCH_SIZE), default=40_000, help="Crops.")
@click.option("--rounds", type=click.IntRange(min=1), default=5, help="Turns for each loader.")
@click.option("--threads", type=click.IntRange(min=1), default=usable_cores(), help="Per loader.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
def main(storages, count, rounds, threads, as_json):
    """Load word crops, shuffled, as normalised float32 batches, with Shardline and its peers."""
    install_ffcv()
    results = []
    with TemporaryDirectory(prefix="shardline-bench-") as folder:
        print(f"Making {count:,} crops", file=sys.stderr)
        Crops.make(Path(folder), count)
        for storage in storages:
            rows = measure(Path(folder), storage, threads, rounds)
            results += rows
            if not as_json:
                title = f"{count:,} crops, {TITLES[storage]}; batch {BATCH_SIZE}; {threads} threads"
                print(f"\n{title}\n{table(rows)}\n", flush=True)
    if as_json:
        print(json.dumps(results, indent=2))
    if any((row["problem"] or "").startswith("FAILED") for row in results):
        sys.exit(1)
