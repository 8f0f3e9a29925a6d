"""Streaming from SeaweedFS on this machine.

cold      word crops in whole shards, with an empty cache, beside our peers
warm      the same from the cache, beside local files
delayed   photographs by range, with each request held up as a real store does
check     what checksums cost, on local JPEG files
"""

import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from shardline.pipeline import Dataset
from shardline.pipeline.base.units import usable_cores
from tests.servers import S3_ENVIRONMENT, Proxy, s3_server

from . import ours, peers
from .contest import contest, has_failed, table
from .install import install_peers
from .workload import Workload, make_crops, make_photos

BUCKET = "s3://bench"
DELAY = 0.03  # Seconds.


def _upload(folder, name):
    import s3fs

    files = s3fs.S3FileSystem()
    for path in filter(Path.is_file, folder.iterdir()):
        files.put_file(str(path), f"{BUCKET}/{name}/{path.name}")
    return f"{BUCKET}/{name}"


def cold(work):
    url, cache = _upload(work.folder / "raw", "ours"), work.folder / "cold-cache"

    def epoch():
        return ours.epochs(work, Dataset(url, cache_dir=cache))()

    epoch.reset = partial(shutil.rmtree, cache)
    return epoch


def warm(work):
    url = _upload(work.folder / "raw", "warm")
    return ours.epochs(work, Dataset(url, cache_dir=work.folder / "warm-cache"))


def by_range(work):
    """A global shuffle. The cache has room for the indexes, and for no shard."""
    url, cache = _upload(work.folder / work.storage, "ranges"), work.folder / "index-cache"
    return ours.epochs(work, Dataset(url, cache_dir=cache, cache_size="8MB"), blocks=())


def webdataset(work):
    """It streams each shard with curl, and keeps nothing."""
    import s3fs

    tars = [Path(tar) for tar in peers.bare_tars(work, "webdataset")]
    url = _upload(tars[0].parent, f"webdataset-{work.storage}")
    urls = [s3fs.S3FileSystem().url(f"{url}/{tar.name}", expires=86_400) for tar in tars]
    return peers.webdataset(work, urls)


def litdata(work):
    url, cache = _upload(peers.litdata_chunks(work), "litdata"), work.folder / "litdata-cache"
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # Or its fast client needs TLS.

    def epoch():
        return peers.litdata(work, url, cache_dir=str(cache))()

    epoch.reset = partial(shutil.rmtree, cache)
    return epoch


# Apart, since the cold turns are long, and push the others' files out of the page cache.
CONTESTANTS = {
    "cold": {"Shardline, cold": cold, "webdataset": webdataset, "LitData, cold": litdata},
    "warm": {"Shardline, warm": warm, "Shardline, local": ours.native},
    "delayed": {"Shardline, by range": by_range, "webdataset": webdataset},
    "check": {"Shardline, checked": partial(ours.native, check=True), "Shardline": ours.native},
}
STORAGES = {"cold": ["raw"], "warm": ["raw"], "delayed": ["photos"], "check": ["jpeg", "photos"]}


@click.command(context_settings={"show_default": True})
@click.option(
    "--weed", default="weed", help="SeaweedFS's program. conda-forge has it as seaweedfs."
)
@click.option("--count", type=click.IntRange(min=192), default=100_000, help="Crops.")
@click.option("--photos", type=click.IntRange(min=64), default=4000, help="Photographs.")
@click.option("--rounds", type=click.IntRange(min=1), default=5, help="Turns for each loader.")
@click.option("--threads", type=click.IntRange(min=1), default=usable_cores(), help="Per loader.")
@click.option(
    "--part", "parts", type=click.Choice(CONTESTANTS), multiple=True, default=[*CONTESTANTS]
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
def main(weed, count, photos, rounds, threads, parts, as_json):
    """Stream word crops and photographs, shuffled, as the loader benchmarks load them."""
    if not shutil.which(weed):
        raise click.UsageError(
            f"{weed} is not a program. Install SeaweedFS, or name it with --weed."
        )
    if "cold" in parts:
        install_peers(["LitData"])
    with TemporaryDirectory(prefix="shardline-bench-") as name:
        (server := Path(name, "server")).mkdir()
        storages = {storage for part in parts for storage in STORAGES[part]}
        if crops := sorted(storages - {"photos"}):
            make_crops(Path(name), count, crops)
        if "photos" in storages:
            make_photos(Path(name), photos)
        with s3_server(server, weed) as endpoint, Proxy(endpoint, DELAY) as delayed:
            os.environ.update(S3_ENVIRONMENT, AWS_ENDPOINT_URL=endpoint)
            import s3fs

            s3fs.S3FileSystem().mkdir(BUCKET)
            tables = []
            for part in parts:
                os.environ["AWS_ENDPOINT_URL"] = delayed.url if part == "delayed" else endpoint
                works = [Workload(Path(name), storage, threads) for storage in STORAGES[part]]
                tables += [contest(work, CONTESTANTS[part], rounds) for work in works]
    print(json.dumps(tables, indent=2) if as_json else "\n\n".join(map(table, tables)))
    if any(map(has_failed, tables)):
        sys.exit(1)
