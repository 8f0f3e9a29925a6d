"""Word crops from SeaweedFS on this machine: cold beside our peers, and warm beside local files."""

import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

from shardline.pipeline import Dataset, Loader
from shardline.pipeline.transforms import Normalize
from shardline.pipeline.units import usable_cores
from tests.servers import S3_ENVIRONMENT, s3_server

from . import peers
from .install import install_litdata
from .words import measure, table
from .workload import BATCH_SIZE, MEAN, SIZE, STD, Crops

BUCKET = "s3://bench"
# Apart, since the cold turns are long, and push the others' files out of the page cache.
CONTESTANTS = {
    "cold": [
        ("Shardline, cold", "streaming", "cold", ["raw"]),
        ("webdataset", "streaming", "webdataset", ["raw"]),
        ("LitData, cold", "streaming", "litdata", ["raw"]),
    ],
    "warm": [
        ("Shardline, warm", "streaming", "warm", ["raw"]),
        ("Shardline, local", "streaming", "local", ["raw"]),
    ],
}


def _upload(folder, name):
    import s3fs

    files = s3fs.S3FileSystem()
    for path in filter(Path.is_file, folder.iterdir()):
        files.put_file(str(path), f"{BUCKET}/{name}/{path.name}")
    return f"{BUCKET}/{name}"


def _ours(data, threads):
    loader = Loader(data, BATCH_SIZE, workers=threads, transforms=[Normalize("image", MEAN, STD)])
    return lambda: ((batch["image"], batch["index"]) for batch in loader)


def cold(crops, storage, threads):
    url, cache = _upload(crops.folder / "raw", "ours"), crops.folder / "cold-cache"

    def epoch():
        return _ours(Dataset(url, cache_dir=cache), threads)()

    epoch.reset = partial(shutil.rmtree, cache)
    return epoch


def warm(crops, storage, threads):
    url = _upload(crops.folder / "raw", "warm")
    return _ours(Dataset(url, cache_dir=crops.folder / "warm-cache"), threads)


def local(crops, storage, threads):
    return _ours(Dataset(crops.folder / "raw"), threads)


def webdataset(crops, storage, threads):
    """It streams each shard with curl, and keeps nothing."""
    import s3fs

    tars = [Path(tar) for tar in peers.bare_tars(crops, storage, "webdataset")]
    url = _upload(tars[0].parent, "webdataset")
    urls = [s3fs.S3FileSystem().url(f"{url}/{tar.name}", expires=86_400) for tar in tars]
    return peers.webdataset(crops, storage, threads, urls)


def _litdata_pixels(sample):
    return np.frombuffer(sample[0], np.uint8).reshape(*SIZE, 3).copy(), sample[1]


def litdata(crops, storage, threads):
    os.environ.update(LITDATA_DISABLE_VERSION_CHECK="1")
    import litdata
    from litdata.streaming import downloader
    from litdata.streaming.cache import Cache

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # Or its fast client needs TLS.

    folder, cache = crops.folder / "litdata", crops.folder / "litdata-cache"
    folder.mkdir()
    writer = Cache(str(folder), chunk_bytes="64MB")
    for number, pixels in enumerate(crops.stored("raw")):
        writer[number] = (pixels, number)
    writer.done()
    writer.merge()
    url = _upload(folder, "litdata")

    def epoch():
        options = {"shuffle": True, "drop_last": False, "transform": _litdata_pixels}
        data = litdata.StreamingDataset(url, cache_dir=str(cache), **options)
        return peers.normalized(
            litdata.StreamingDataLoader(data, batch_size=BATCH_SIZE, num_workers=threads)
        )

    epoch.reset = partial(shutil.rmtree, cache)
    return epoch


@click.command(context_settings={"show_default": True})
@click.option(
    "--weed", default="weed", help="SeaweedFS's program. conda-forge has it as seaweedfs."
)
@click.option("--count", type=click.IntRange(min=BATCH_SIZE), default=100_000, help="Crops.")
@click.option("--rounds", type=click.IntRange(min=1), default=5, help="Turns for each loader.")
@click.option("--threads", type=click.IntRange(min=1), default=usable_cores(), help="Per loader.")
@click.option(
    "--part", "parts", type=click.Choice(CONTESTANTS), multiple=True, default=[*CONTESTANTS]
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
def main(weed, count, rounds, threads, parts, as_json):
    """Stream raw word crops, shuffled, as normalised float32 batches."""
    if not shutil.which(weed):
        raise click.UsageError(
            f"{weed} is not a program. Install SeaweedFS, or name it with --weed."
        )
    install_litdata()
    with TemporaryDirectory(prefix="shardline-bench-") as name:
        (server := Path(name, "server")).mkdir()
        Crops.make(Path(name), count, ["raw"])
        with s3_server(server, weed) as endpoint:
            os.environ.update(S3_ENVIRONMENT, AWS_ENDPOINT_URL=endpoint)
            import s3fs

            s3fs.S3FileSystem().mkdir(BUCKET)
            tables = [measure(Path(name), "raw", threads, rounds, CONTESTANTS[p]) for p in parts]
    print(json.dumps(tables, indent=2) if as_json else "\n\n".join(map(table, tables)))
    if any((row["problem"] or "").startswith("FAILED") for rows in tables for row in rows):
        sys.exit(1)
