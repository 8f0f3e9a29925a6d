"""`pack-shards words` and `pack-shards synth-words`."""

from pathlib import Path
from typing import Any

import click

from ...preprocess.crops import CropFormat
from ..common import PATH, POSITIVE, options
from .common import (
    encoding_option,
    pack_options,
    parse_size,
    run_pack,
    sources_argument,
    text_encoding_option,
)

_crop_options = options(
    encoding_option("raw"),
    click.option("--size", default="32x100", callback=parse_size, help="Height x width of crops."),
    text_encoding_option,
)


@click.command()
@sources_argument
@pack_options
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
    from ...preprocess.words.job import words_job
    from ...preprocess.words.layout import ReadOptions

    reading = ReadOptions(
        images=images,
        path_column=path_column,
        text_column=text_column,
        text_encoding=text_encoding,
        split=split,
    )
    with words_job(sources, _crop_format(encoding, size), reading, limit) as job:
        run_pack(job, **packing)


@click.command("synth-words")
@click.option("--count", type=POSITIVE, required=True, help="How many crops to make.")
@click.option("--seed", type=int, default=0)
@pack_options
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
    from ...preprocess.synth.job import synth_words_job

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
    run_pack(job, **packing)


def _crop_format(encoding: str, size: tuple[int, int]) -> CropFormat:
    if encoding == "source" and size != CropFormat.size:
        raise click.UsageError("--encoding source keeps each image's own size. Leave out --size.")
    return CropFormat(encoding, size)
