"""`shardline eval`, `predict` and `export`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from ..pipeline.base.printing import printable_lines
from ..pipeline.errors import ShardlineError
from ..pipeline.remote.urls import Place
from ..training.settings import SettingError
from .common import (
    PATH,
    PLACE,
    POSITIVE,
    backend_option,
    device_option,
    import_quickly,
    json_option,
    options,
    print_json,
    print_report,
    printable,
    where_option,
    which_option,
    workers_option,
)
from .tables import print_table

_recipe_option = click.option(
    "--recipe", "code", metavar="FILE.py:NAME", help="The model's recipe, if it is your own."
)
_text_options = options(
    click.option(
        "--words",
        type=PATH,
        metavar="FILE",
        help="Restrict OCR to the words in this file, one per line.",
    ),
    click.option("--regex", metavar="REGEX", help="Restrict OCR to texts that match this."),
)


@click.command("eval")
@click.argument("model", type=PATH)
@click.option("--data", "path", type=PLACE, required=True, help="The dataset to score.")
@which_option
@_recipe_option
@click.option("--split", help="Use only this split.")
@where_option
@click.option(
    "--reference-filter",
    is_flag=True,
    help="Score only the words that CNNCTC's own evaluation would score.",
)
@_text_options
@click.option("--worst", type=POSITIVE, metavar="N", help="Also list the N worst misread words.")
@click.option("--per-sample", is_flag=True, help="Keep each sample's results in the run, for `ui`.")
@click.option(
    "--out", type=PATH, metavar="FILE.parquet", help="Write each sample's results to this file."
)
@click.option("--batch-size", type=POSITIVE, help="Samples in a batch. [default: as in training]")
@backend_option
@device_option
@workers_option
@json_option
def evaluate(
    model: Path,
    path: Place,
    which: str | None,
    code: str | None,
    reference_filter: bool,
    out: Path | None,
    device: str,
    as_json: bool,
    **options: Any,
) -> None:
    """Score MODEL, a run folder or a weights file, on every sample of a dataset."""
    import_quickly("torch")
    from ..pipeline import Dataset
    from ..training.model import load

    data = Dataset(path)
    options["per_sample"] = out or options["per_sample"]
    if reference_filter:
        from ..training.recipes.ocr.samples import as_the_reference_scores

        options["keep"] = as_the_reference_scores
    scores = load(model, which=which, recipe=code, device=device).evaluate(data, **options)
    errors = [] if as_json else scores.pop("worst", [])
    print_report(scores, as_json)
    if errors:
        click.echo()
        print_table(list(errors[0]), [list(error.values()) for error in errors], whole=True)


@click.command()
@click.argument("model", type=PATH)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@which_option
@_recipe_option
@click.option("--out", type=PATH, help="A folder for predictions.jsonl and any pictures.")
@_text_options
@click.option(
    "--format",
    type=click.Choice(["png", "pfm"]),
    help="The file format of disparity maps. [default: png]",
)
@click.option(
    "--focal", type=float, help="The focal length in pixels, for depth and a point cloud."
)
@click.option("--baseline", type=float, help="The distance between the stereo cameras, in metres.")
@click.option(
    "--calibration",
    type=PATH,
    help="Read --focal and --baseline from a KITTI or Middlebury calibration file.",
)
@click.option("--length", type=POSITIVE, help="Characters to generate. [default: 500]")
@click.option(
    "--temperature",
    type=click.FloatRange(min=0),
    help="How freely to sample; 0 takes the likeliest. [default: 1 for text, 0 for actions]",
)
@click.option("--seed", type=click.IntRange(min=0), help="The seed for sampling. [default: 0]")
@device_option
@json_option
def predict(
    model: Path,
    inputs: tuple[str, ...],
    which: str | None,
    code: str | None,
    device: str,
    as_json: bool,
    **flags: Any,
) -> None:
    """Run MODEL, a run folder or a weights file, on files, folders or prompts."""
    import_quickly("torch")
    from ..training.model import load

    given = {name: value for name, value in flags.items() if value is not None}
    loaded, records = load(model, which=which, recipe=code, device=device), []
    try:
        for record in loaded.iter_predict(inputs, **given):
            records.append(record)
            if len(records) == 1 and "target" in record and not as_json:
                click.echo("\t".join(record), err=True)
            if not as_json and "error" not in record:
                click.echo(_line(record))
    except SettingError as error:
        raise click.UsageError(str(error)) from error
    if as_json:
        print_json(records)
    if failed := [printable(f"{r['input']}: {r['error']}") for r in records if "error" in r]:
        raise ShardlineError("\n  ".join(["These inputs were refused:", *failed]))


@click.command()
@click.argument("model", type=PATH)
@which_option
@_recipe_option
@click.option(
    "--out", type=PATH, required=True, metavar="FILE", help="The file to write, such as model.onnx."
)
@click.option("--compact", is_flag=True, help="Write 8-bit weights instead, as FILE.safetensors.")
@json_option
def export(
    model: Path, out: Path, which: str | None, code: str | None, compact: bool, as_json: bool
) -> None:
    """Write MODEL, a run folder or a weights file, as one ONNX file or as compact weights."""
    import_quickly("torch")
    from ..training.model import load

    loaded = load(model, which=which, recipe=code, device="cpu")
    print_report(loaded.export(out, compact=compact), as_json)


def _line(record: Mapping[str, object]) -> str:
    if record.keys() == {"text"}:  # Generated, so its lines are wanted as lines.
        return printable_lines(str(record["text"]))
    cells = (f"{v:.3f}" if isinstance(v, float) else printable(str(v)) for v in record.values())
    return "\t".join(cells)
