"""Each recipe's `quick` training, beside the same step on one cached batch and a plain loop."""

import json
import logging
import runpy
import statistics
import sys
from contextlib import closing, nullcontext
from functools import partial
from itertools import count, repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import click
import numpy as np

from shardline.pipeline.stereo_folders import find_pairs
from shardline.pipeline.units import usable_cores
from shardline.training import fit
from shardline.training.recipes import named_recipe
from shardline.training.settings import make_settings
from shardline.training.state import TrainingState

from . import plain_loops
from .stereo import write_kitti
from .synth import run
from .workload import draw_crops

STEPS = {"ocr": 60, "stereo": 12, "policy": 30, "chars": 60}  # A few seconds of a CPU's time.
_ROOT = Path(__file__).parents[2]


def make_data(name, folder):
    """Write a recipe's source files, and pack them."""
    source = folder / "source"
    if name == "ocr":
        source.mkdir()
        lines = []
        for number, (file, _, text) in enumerate(draw_crops(4000, distinct=2000)):
            if text.isascii() and text.isalnum() and len(text) < 12:
                (source / f"{number}.jpg").write_bytes(file)
                lines.append(f"{number}.jpg\t{text.lower()}\n")
        (source / "gt.txt").write_text("".join(lines))
    elif name == "stereo":
        write_kitti(source, 16)
    elif name == "policy":
        runpy.run_path(str(_ROOT / "docs/examples/catch.py"))["record"](source, 100)
    else:
        source = folder / "source.txt"
        source.write_bytes(np.random.default_rng(0).integers(48, 113, 1_000_000, np.uint8))
    kind = {"ocr": "words", "stereo": "stereo", "policy": "episodes", "chars": "corpus"}[name]
    run(sys.executable, "-m", "shardline.tools", "pack", kind, source, "--out", folder / "data")


def _one_batch(batches, state):
    with closing(batches(state)) as loaded:
        first = next(loaded)
    yield from repeat(first)


def ours(name, folder, runs, steps, device, workers, is_cached=False):
    """The trainer's own figures, after a warm-up. Checkpoints are not counted."""
    batches, place = TrainingState.batches, folder / f"run-{next(runs)}"
    cached = patch.object(TrainingState, "batches", lambda state: _one_batch(batches, state))
    settings = {"steps": steps // 3 * 4, "log_every": steps // 3, "holdout": 0}
    if name == "stereo":
        settings["norm_batches"] = 1  # They come after the last step.
    with cached if is_cached else nullcontext():
        fit(name, folder / "data", place, device=device, workers=workers, **settings)
    lines = [json.loads(line) for line in (place / "metrics.jsonl").read_text().splitlines()[1:]]
    seconds = [1 / line["steps_per_second"] for line in lines]
    wait = np.average([line["data_wait"] for line in lines], weights=seconds)
    return {"steps_per_second": 1 / statistics.mean(seconds), "data_wait": wait}


def plain(name, folder, steps, device, workers):
    recipe_type = named_recipe(name)
    recipe = recipe_type(make_settings(recipe_type.Settings, recipe_type._presets["quick"]))
    source = folder / "source" if name == "ocr" else list(find_pairs(folder / "source"))
    data, loss = getattr(plain_loops, name)(recipe, source)
    rate = plain_loops.steps_per_second(recipe, data, loss, device, workers, steps // 3, steps)
    return {"steps_per_second": rate}


def measure(name, folder, rounds, device, workers):
    steps = STEPS[name] * (1 if device == "cpu" else 3)
    trained = partial(ours, name, folder, count(), steps, device, workers)
    contestants = {"Shardline": trained, "One cached batch": partial(trained, is_cached=True)}
    if hasattr(plain_loops, name):
        contestants["A plain loop"] = partial(plain, name, folder, steps, device, workers)
    turns = {label: [] for label in contestants}
    for _ in range(rounds):
        for label, contestant in contestants.items():
            turns[label].append(contestant())
    return turns


def table_row(name, turns):
    rates = [[turn["steps_per_second"] for turn in each] for each in turns.values()]
    own, *others = map(statistics.median, rates)
    wait = statistics.median(turn["data_wait"] for turn in turns["Shardline"])
    ratios = [*(f"{own / other:.2f}×" for other in others), ""][:2]
    cells = [f"`{name}`", f"{own:.1f}", f"{min(rates[0]):.1f} to {max(rates[0]):.1f}"]
    return f"| {' | '.join([*cells, f'{wait:.1%}', *ratios])} |"


@click.command(context_settings={"show_default": True})
@click.option("--recipe", "names", type=click.Choice(list(STEPS)), multiple=True, default=[*STEPS])
@click.option("--rounds", type=click.IntRange(min=1), default=5, help="Turns for each.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu")
@click.option("--workers", type=click.IntRange(min=1), default=min(8, usable_cores()))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
def main(names, rounds, device, workers, as_json):
    """Train each recipe's quick preset for a few seconds at a time."""
    logging.disable(logging.WARNING)
    click.echo(
        "| Recipe | Steps/s | Slowest to fastest turn | Data wait | ÷ cached batch | ÷ plain loop |"
        "\n|---|--:|--:|--:|--:|--:|",
        err=as_json,
    )
    results = {}
    for name in names:
        with TemporaryDirectory(prefix="shardline-bench-") as folder:
            make_data(name, Path(folder))
            results[name] = measure(name, Path(folder), rounds, device, workers)
        click.echo(table_row(name, results[name]), err=as_json)
    if as_json:
        print(json.dumps(results, indent=2))
