"""Time loaders in turns, each in a process of its own.

A contestant takes a workload, and gives a function that yields one epoch as pairs of images and
sample numbers. That function may have a `reset`, which runs untimed before each epoch, and a
`timed` twin, which does the same work without handing batches over. A limit whose function
`delivers_nothing` is not checked.
"""

import multiprocessing
import os
import statistics
import sys
import time
import warnings
from collections import deque
from contextlib import suppress

import psutil
import torch

from .install import PEERS
from .turns import rates_table

_TURN_SECONDS = 1.0


def contest(workload, contestants, rounds):
    """A row for each of `contestants`, by name. The first is ours."""
    context = multiprocessing.get_context("spawn")
    rows, running = [], []
    try:
        for name, contestant in contestants.items():
            print(f"Preparing {name} ({workload.storage})", file=sys.stderr)
            pipe, far_end = context.Pipe()
            process = context.Process(target=_serve, args=(far_end, contestant, workload))
            process.start()
            far_end.close()
            rows.append({"loader": name, "problem": pipe.recv(), "turns": []})
            if not rows[-1]["problem"]:
                running.append((rows[-1], pipe, process))
        if hasattr(os, "sync"):
            os.sync()  # Or the kernel would be writing files back during someone's turn.
        for _ in range(rounds):
            for row, pipe, _ in running:
                time.sleep(0.2)  # Lets the last contestant's threads fall idle.
                pipe.send(True)
                row["turns"].append(pipe.recv())
        for row, pipe, process in running:
            row["peak_memory"] = _peak_memory(pipe, psutil.Process(process.pid))
    finally:
        for _, pipe, process in running:
            with suppress(OSError):
                pipe.send(False)
            process.join()
    for row in rows:
        for key in ("samples_per_second", "cpu_seconds_per_sample"):
            row[key] = statistics.median(t[key] for t in row["turns"]) if row["turns"] else None
    return rows


def has_failed(rows):
    return any((row["problem"] or "").startswith("FAILED") for row in rows)


def table(rows):
    turns = {row["loader"]: [turn["samples_per_second"] for turn in row["turns"]] for row in rows}
    ran = {row["loader"]: row for row in rows if not row["problem"]}
    details = {
        "CPU µs each": {n: f"{row['cpu_seconds_per_sample'] * 1e6:,.1f}" for n, row in ran.items()},
        "Peak MB": {n: f"{row['peak_memory'] / 1e6:,.0f}" for n, row in ran.items()},
    }
    return rates_table(turns, "Samples/s", details, {row["loader"]: row["problem"] for row in rows})


def _serve(pipe, contestant, workload):
    """Set up, check one epoch, and then time a turn whenever asked."""
    os.dup2(2, 1)  # Peers print, and stdout is for the results.
    warnings.simplefilter("ignore")
    sys.path.append(str(PEERS))
    multiprocessing.set_start_method(None, force=True)  # Peers get the platform's default.
    try:
        epoch = contestant(workload)
        if getattr(epoch, "delivers_nothing", False):
            epoch()
        else:
            workload.check(epoch())
    except Exception as error:
        pipe.send(f"{'missing' if isinstance(error, ImportError) else 'FAILED'}: {error}")
        return
    pipe.send(None)
    while pipe.recv():
        elapsed = cpu = samples = 0
        while elapsed < _TURN_SECONDS:
            getattr(epoch, "reset", tuple)()
            cpu, start = cpu - _cpu_seconds(), time.perf_counter()
            deque(getattr(epoch, "timed", epoch)() or (), maxlen=0)
            if workload.device != "cpu":
                torch.cuda.synchronize()
            elapsed += time.perf_counter() - start
            cpu, samples = cpu + _cpu_seconds(), samples + len(workload)
        pipe.send(
            {"samples_per_second": samples / elapsed, "cpu_seconds_per_sample": cpu / samples}
        )


def _over_family(process, measure):
    total = 0
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            total += measure(member)
    return total


def _cpu_seconds():
    """With that of workers, alive or ended."""
    return _over_family(psutil.Process(), lambda process: sum(process.cpu_times()[:4]))


def _peak_memory(pipe, process):
    """During a turn of its own, since looking slows a process."""
    pipe.send(True)
    peak = 0
    while not pipe.poll(0.1):
        peak = max(peak, _over_family(process, _own_memory))
    pipe.recv()
    return peak


def _own_memory(process):
    """Without mapped files, and counting once the pages that workers share."""
    if sys.platform != "linux":
        return process.memory_info().rss
    with open(f"/proc/{process.pid}/smaps_rollup") as file:
        names = ("Pss_Anon:", "Pss_Shmem:")
        return 1024 * sum(int(line.split()[1]) for line in file if line.startswith(names))
