"""Shardline's loaders beside their peers, on word crops and photographs."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from shardline.pipeline.units import usable_cores

from . import limits, ours, peers
from .chart import chart
from .contest import contest, has_failed, table
from .install import install_peers
from .workload import TITLES, Workload, make_crops, make_photos

WORKLOADS = TITLES | {"cold": "Word crops, raw, from the disk"}

_FILES = ["jpeg", "source", "photos"]
CONTESTANTS = {  # With the workloads that each can do.
    "Shardline": (ours.native, TITLES),
    "Shardline, Arrow": (ours.native_from_arrow, ["raw"]),
    "Shardline, DALI backend": (ours.dali_backend, TITLES),
    "Shardline, cold": (ours.native_cold, ["cold"]),
    "FFCV": (peers.ffcv, ["raw", "jpeg", "photos"]),
    "DALI": (peers.dali, TITLES),
    "SPDL": (peers.spdl, TITLES),
    "DataLoader": (peers.dataloader, TITLES),
    "webdataset": (peers.webdataset, TITLES),
    "LitData": (peers.litdata, TITLES),
    "Limit: a bare kernel": (limits.bare_kernel, ["raw"]),
    "Limit: the bare decoder": (limits.bare_decoder, _FILES),
    "Limit: a straight read": (limits.straight_read, ["cold"]),
}
ON_CUDA = ["Shardline", "DataLoader", "webdataset"]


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
@click.option("--count", type=click.IntRange(min=192), default=40_000, help="Word crops.")
@click.option("--photos", type=click.IntRange(min=64), default=2_560, help="Photographs.")
@click.option("--rounds", type=click.IntRange(min=1), default=5, help="Turns for each loader.")
@click.option("--threads", type=click.IntRange(min=1), default=usable_cores(), help="Per loader.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu")
@click.option(
    "--chart", "chart_path", type=click.Path(path_type=Path), help="An SVG file to write."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
def main(names, only, count, photos, rounds, threads, device, chart_path, as_json):
    """Load shuffled batches with Shardline and its peers."""
    entrants = [
        label
        for label in (CONTESTANTS if device == "cpu" else ON_CUDA)
        if not only or label == "Shardline" or any(part in label for part in only)
    ]
    install_peers(entrants)
    results = {}
    with TemporaryDirectory(prefix="shardline-bench-") as folder:
        _make_samples(Path(folder), names, count, photos)
        for name in names:
            work = Workload(Path(folder), name.replace("cold", "raw"), threads, device)
            chosen = {n: CONTESTANTS[n][0] for n in entrants if name in CONTESTANTS[n][1]}
            if chosen:
                rows = results[WORKLOADS[name]] = contest(work, chosen, rounds)
                click.echo(f"\n{WORKLOADS[name]}\n\n{table(rows)}\n", err=as_json)
    if as_json:
        print(json.dumps(results, indent=2))
    if chart_path:
        chart_path.write_text(chart({k: v for k, v in results.items() if k in TITLES.values()}))
    if any(map(has_failed, results.values())):
        sys.exit(1)


def _make_samples(folder, names, count, photos):
    print("Making the samples", file=sys.stderr)
    if "photos" in names:
        make_photos(folder, photos)
    storages = {name.replace("cold", "raw") for name in names} - {"photos"}
    if storages:
        make_crops(folder, count, storages | ({"arrow"} if "raw" in names else set()))
