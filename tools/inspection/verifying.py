"""`shardline verify`."""

from dataclasses import asdict

import click

from ...pipeline.format.manifest import Manifest
from ...pipeline.remote.urls import Place
from ..common import PLACE, json_option, print_json, printable

_MAX_LINES = 50


@click.command()
@click.argument("dataset", type=PLACE)
@json_option
def verify(dataset: Place, as_json: bool) -> None:
    """Check every file against its hash, and name the damaged shards and samples."""
    from tqdm import tqdm

    from ...pipeline.format.verify import verify_shard

    manifest = Manifest.read(dataset)
    damage, first = [], 0
    for shard in tqdm(manifest.shards, desc="Verifying", unit=" shards", disable=None, delay=1):
        damage += verify_shard(dataset, manifest, shard, first)
        first += shard.samples
    if as_json:
        found = [asdict(item) for item in damage]
        print_json({"ok": not damage, "samples": manifest.samples, "damage": found})
    elif not damage:
        click.echo(f"{dataset} is intact: {manifest.samples:,} samples.")
    else:
        for item in damage[:_MAX_LINES]:
            sample = f"sample {item.sample} ({item.source}), field {item.field}: "
            click.echo(printable(f"{item.file}: {sample if item.field else ''}{item.problem}"))
        if len(damage) > _MAX_LINES:
            click.echo(f"... and {len(damage) - _MAX_LINES:,} more; --json lists all.")
    if damage:
        files = ", ".join(dict.fromkeys(item.file for item in damage))
        raise click.ClickException(f"{dataset} is damaged: {files}. Copy or pack it again.")
