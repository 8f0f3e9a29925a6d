"""`pack-shards`, which is also `shardline pack`."""

import errno
import io
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..pipeline.errors import ShardlineError
from ..pipeline.format.fields import ENCODINGS
from ..pipeline.format.manifest import IN_PLACE
from ..pipeline.units import parse_bytes, usable_cores
from ..preprocess.crops import CropFormat
from .common import PATH, POSITIVE, Commands, Decorator, json_option, options, print_report
from .inspection import print_summary

if TYPE_CHECKING:
    from ..preprocess.job import Job


def _shard_size(context: click.Context, option: click.Parameter, value: str) -> int:
    try:
        return parse_bytes(value)
    except ShardlineError as error:
        raise click.BadParameter(str(error)) from error


def _max_rejects(context: click.Context, option: click.Parameter, value: str) -> int | float:
    if re.fullmatch(r"[0-9]+", value):
        return int(value)
    if re.fullmatch(r"[0-9]*\.?[0-9]+%", value):
        return float(value[:-1]) / 100
    raise click.BadParameter("Give a count such as 10, or a share such as 5%.")


def _crop_size(context: click.Context, option: click.Parameter, value: str) -> tuple[int, int]:
    if match := re.fullmatch(r"([1-9][0-9]{0,3})[x×X,]([1-9][0-9]{0,3})", value):
        return int(match[1]), int(match[2])
    raise click.BadParameter("Give a height and a width, such as 32x100.")


def _text_encoding(
    context: click.Context, option: click.Parameter, value: str | None
) -> str | None:
    try:
        io.TextIOWrapper(io.BytesIO(), value or "utf-8")
    except LookupError as error:
        raise click.BadParameter(f"{value} is not a known text encoding.") from error
    return value


def _encoding_option(default: str) -> Decorator:
    return click.option(
        "--encoding",
        type=click.Choice(ENCODINGS),
        default=default,
        help="Of images: raw loads fastest; png is lossless and smaller; jpeg is smallest; "
        "source keeps each file as it is.",
    )


def _workers(context: click.Context, option: click.Parameter, value: int | None) -> int:
    return usable_cores() if value is None else value


_crop_options = options(
    _encoding_option("raw"),
    click.option("--size", default="32x100", callback=_crop_size, help="Height x width of crops."),
    click.option("--text-encoding", callback=_text_encoding, help="Of text files, if not UTF-8."),
)
_pack_options = options(
    click.option("--out", type=PATH, required=True, help="The folder of the new dataset."),
    click.option(
        "--format", "container", type=click.Choice(["webdataset", "arrow"]), default="webdataset"
    ),
    click.option("--shard-size", default="256MB", callback=_shard_size),
    click.option(
        "--workers",
        type=click.IntRange(min=0),
        callback=_workers,
        help="Processes. [default: all cores]",
    ),
    click.option(
        "--max-rejects",
        default="5%",
        callback=_max_rejects,
        help="Fail if more samples than this count or share are bad.",
    ),
    click.option("--limit", type=POSITIVE, help="Take only the first N inputs."),
    click.option("--dry-run", is_flag=True, help="Report layout, count and size; write nothing."),
    json_option,
)


@click.group("pack", cls=Commands)
def pack_shards() -> None:
    """Pack data into a dataset of shards. Running a killed command again continues it."""


@pack_shards.command()
@click.argument("sources", nargs=-1, required=True, type=PATH, metavar="SOURCE...")
@_pack_options
@_crop_options
@click.option(
    "--images",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder that a list's paths are relative to.",
)
@click.option("--path-column", help="Name or number of a table's column of image paths.")
@click.option("--text-column", help="Name or number of a table's column of labels.")
@click.option(
    "--split",
    type=click.Choice(["train", "val", "test"]),
    help="Put every sample in this split, whatever the source's names say.",
)
def words(
    sources: tuple[Path, ...],
    encoding: str,
    size: tuple[int, int],
    text_encoding: str | None,
    images: Path | None,
    path_column: str | None,
    text_column: str | None,
    split: str | None,
    limit: int | None,
    **packing: Any,
) -> None:
    """Pack word crops with their labels.

    A SOURCE is a folder or a file: an LMDB database, MJSynth, ICDAR's gt.txt, a list of paths and
    labels (tab- or space-separated, CSV, JSON Lines), IIIT5K's .mat, or images with a .txt each.
    """
    from ..preprocess.words.job import words_job
    from ..preprocess.words.layout import ReadOptions

    reading = ReadOptions(
        images=images,
        path_column=path_column,
        text_column=text_column,
        text_encoding=text_encoding,
        split=split,
    )
    with words_job(sources, _crop_format(encoding, size), reading, limit) as job:
        _pack(job, **packing)


@pack_shards.command("synth-words")
@click.option("--count", type=POSITIVE, required=True, help="How many crops to make.")
@click.option("--seed", type=int, default=0)
@_pack_options
@_crop_options
@click.option(
    "--fonts",
    multiple=True,
    help='A font file, a folder, or "system". May be repeated. [default: one built-in font]',
)
@click.option("--words", "word_list", type=PATH, help="A word per line. [default: a built-in list]")
@click.option("--max-length", type=POSITIVE, default=14, help="Of a label, in characters.")
@click.option("--clean", is_flag=True, help="Dark words on plain paper, with no camera effects.")
def synth_words(
    count: int,
    seed: int,
    encoding: str,
    size: tuple[int, int],
    text_encoding: str | None,
    fonts: tuple[str, ...],
    word_list: Path | None,
    max_length: int,
    clean: bool,
    limit: int | None,
    **packing: Any,
) -> None:
    """Generate word crops that look like photographed signs."""
    from ..preprocess.synth.job import synth_words_job

    job = synth_words_job(
        min(count, limit or count),
        _crop_format(encoding, size),
        seed=seed,
        fonts=fonts,
        word_list=word_list,
        text_encoding=text_encoding,
        max_length=max_length,
        clean=clean,
    )
    _pack(job, **packing)


@pack_shards.command()
@click.argument("sources", nargs=-1, required=True, type=PATH, metavar="SOURCE...")
@_pack_options
@_encoding_option("source")
@click.option("--max-size", type=POSITIVE, help="Shrink pictures whose longer side exceeds this.")
def images(
    sources: tuple[Path, ...],
    encoding: str,
    max_size: int | None,
    limit: int | None,
    **packing: Any,
) -> None:
    """Pack pictures from a folder per class, or from train, val and test folders of those."""
    from ..preprocess.images import images_job

    with images_job(sources, encoding, max_size, limit) as job:
        _pack(job, **packing)


@pack_shards.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@_pack_options
@_encoding_option("source")
@click.option("--in-place", is_flag=True, help="Only index the tars, which must be uncompressed.")
@click.option(
    "--field",
    "fields",
    multiple=True,
    metavar="EXTENSION",
    help="Take only these members. May be repeated. [default: those that most samples have]",
)
@click.option("--keep-bytes", multiple=True, metavar="EXTENSION", help="Do not decode these.")
def webdataset(
    sources: tuple[str, ...],
    encoding: str,
    in_place: bool,
    fields: tuple[str, ...],
    keep_bytes: tuple[str, ...],
    limit: int | None,
    **packing: Any,
) -> None:
    """Pack existing WebDataset tars, or index them where they are.

    A SOURCE is a tar file, a folder of them, or a pattern such as 'train-{0000..0146}.tar'.
    """
    from ..preprocess.tars.job import tars_job

    if in_place and (encoding, packing["container"]) != ("source", "webdataset"):
        raise click.UsageError("--in-place changes no tar, so leave out --encoding and --format.")
    with tars_job(
        sources,
        encoding=encoding,
        in_place=in_place,
        fields=fields,
        keep_bytes=keep_bytes,
        limit=limit,
        workers=packing["workers"],
    ) as job:
        if in_place:
            packing |= {"container": IN_PLACE, "in_place": job.files_in_place}
        _pack(job, **packing)


def _crop_format(encoding: str, size: tuple[int, int]) -> CropFormat:
    if encoding == "source" and size != CropFormat.size:
        raise click.UsageError("--encoding source keeps each image's own size. Leave out --size.")
    return CropFormat(encoding, size)


def _pack(job: "Job", out: Path, dry_run: bool, as_json: bool, **settings: Any) -> None:
    from ..preprocess.packer import PackOptions, pack, plan_pack

    if re.match(r"[a-z0-9]{2,}:[/\\]", str(out)):
        raise click.UsageError("--out must be a local folder.")
    chosen = PackOptions(**settings)
    if dry_run:
        print_report(plan_pack(job, out, chosen), as_json)
        return
    try:
        manifest = pack(job, out, chosen)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise ShardlineError(
            f"Cannot write to {out}: {error.strerror}. Make room and run the same command again: "
            "finished shards are kept."
        ) from error
    print_summary(out, manifest, as_json)
