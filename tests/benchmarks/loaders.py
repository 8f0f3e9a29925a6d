"""Shardline's loaders beside their peers, on word crops and photographs."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from shardline.pipeline.base.units import usable_cores

from .chart import chart
from .contest import contest, has_failed, table
from .entrants import FOR_A_GPU, ON_THE_CPU, contestants_for
from .install import install_peers
from .workload import TITLES, Workload, make_crops, make_photos

WORKLOADS = TITLES | {"cold": "Word crops, raw, from the disk"}


@click.command(context_settings={"show_default": True})
@click.option(
    "--workload",
    "--storage",
    "names",
    type=click.Choice(list(WORKLOADS)),
    multiple=True,
    default=list(WORKLOADS),
)
@click.option("--only", multiple=True, help="Shardline, and contestants whose names have this.")
@click.option("--count", type=click.IntRange(min=192), default=40_000, help="Raw word crops.")
@click.option("--jpegs", type=click.IntRange(min=192), default=8_000, help="JPEG word crops.")
@click.option("--photos", type=click.IntRange(min=64), default=2_560, help="Photographs.")
@click.option("--rounds", type=click.IntRange(min=1), default=5, help="Turns for each loader.")
@click.option("--threads", type=click.IntRange(min=1), default=usable_cores(), help="Per loader.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu")
@click.option(
    "--chart", "chart_path", type=click.Path(path_type=Path), help="An SVG file to write."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
def main(names, only, count, jpegs, photos, rounds, threads, device, chart_path, as_json):
    """Load shuffled batches with Shardline and its peers."""
    entrants = {
        label: entrant
        for label, entrant in (ON_THE_CPU if device == "cpu" else FOR_A_GPU).items()
        if not only or label == "Shardline" or any(part in label for part in only)
    }
    install_peers(entrants)
    results = {}
    with TemporaryDirectory(prefix="shardline-bench-") as folder:
        _make_samples(Path(folder), names, count, jpegs, photos)
        for name in names:
            work = Workload(Path(folder), name.replace("cold", "raw"), threads, device)
            if chosen := contestants_for(name, entrants):
                rows = results[WORKLOADS[name]] = contest(work, chosen, rounds)
                click.echo(f"\n{WORKLOADS[name]}\n\n{table(rows)}\n", err=as_json)
    if as_json:
        print(json.dumps(results, indent=2))
    if chart_path:
        chart_path.write_text(chart({k: v for k, v in results.items() if k in TITLES.values()}))
    if any(map(has_failed, results.values())):
        sys.exit(1)


def _make_samples(folder, names, count, jpegs, photos):
    print("Making the samples", file=sys.stderr)
    if "photos" in names:
        make_photos(folder, photos)
    counts = {name: jpegs for name in names if name in ("jpeg", "source")}
    if {"raw", "cold"} & set(names):
        counts |= dict.fromkeys(["raw", "arrow"] if "raw" in names else ["raw"], count)
    # The most come last, since their file of right pixels serves for fewer crops too.
    for name in sorted(counts, key=counts.get):
        make_crops(folder, counts[name], [name])
