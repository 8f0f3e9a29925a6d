"""From the start of a process to its first batch, beside the least that Numba and torch need."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from .workload import make_crops

_FLOOR = """
import numba, numpy, torch

@numba.njit(cache=True, nogil=True)
def double(values):
    return values * 2

assert double(numpy.ones(3)).sum() == 6
"""
_OURS = """
from shardline.pipeline import Dataset, Loader
from shardline.pipeline.transforms import Normalize

loader = Loader(Dataset("raw"), 192, transforms=[Normalize("image", 127.5, 127.5)])
assert next(iter(loader))["image"].shape == (192, 3, 32, 100)
"""
SCRIPTS = {"Shardline's first batch": _OURS, "Importing torch, and one cached kernel": _FLOOR}


def _seconds(script):
    """Until the script's last line. Leaving the interpreter is not counted."""
    start = time.perf_counter()
    command = [sys.executable, "-u", script]
    with subprocess.Popen(command, cwd=script.parent, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"done\n"
        return time.perf_counter() - start


@click.command(context_settings={"show_default": True})
@click.option("--rounds", type=click.IntRange(min=1), default=9, help="Turns for each.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
def main(rounds, as_json):
    """Start a process, and load one batch of 40,000 raw word crops, with the kernels cached."""
    turns = {name: [] for name in SCRIPTS}
    with TemporaryDirectory(prefix="shardline-bench-") as folder:
        make_crops(Path(folder), 40_000, ["raw"])
        paths = {name: Path(folder, f"script{i}.py") for i, name in enumerate(SCRIPTS)}
        for name, path in paths.items():
            path.write_text(f"{SCRIPTS[name]}print('done')\n")
            _seconds(path)  # Compiles.
        for _ in range(rounds):
            for name, path in paths.items():
                turns[name].append(_seconds(path))
    if as_json:
        print(json.dumps(turns, indent=2))
        return
    for name, times in turns.items():
        print(f"{name:<40}{statistics.median(times):.2f} s  ({min(times):.2f} to {max(times):.2f})")
