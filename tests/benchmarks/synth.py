"""`pack-shards synth-words` beside TRDG: whole commands, with the same fonts, words and cores."""

import subprocess
import sys
import time
from functools import partial
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from shardline.pipeline import Dataset
from shardline.pipeline.base.units import usable_cores

from .turns import print_tables

# TRDG needs Pillow 9, so it cannot share our environment.
_ENVIRONMENT = Path(sys.prefix) / "trdg"
_PACKAGES = [
    "pillow==9.5.0",
    "opencv-python-headless==5.1.0.95",
    *("arabic-reshaper", "diffimg", "python-bidi", "requests", "tqdm", "wikipedia"),
]
_EFFECTS = [
    *("--skew_angle", 5, "--random_skew", "--blur", 2, "--random_blur"),
    *("--distorsion", 3, "--distorsion_orientation", 2),
]
_FEW = 64  # A run of so few crops is all start-up.
_WORDS = files("shardline.preprocess.synth") / "words.txt"


def run(*command):
    """Gives the seconds that it took."""
    start = time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode:
        raise click.ClickException(f"{' '.join(result.args)} failed:\n{result.stderr[-2000:]}")
    return time.perf_counter() - start


def install_trdg():
    """Gives the folder of the Latin fonts that it brings."""
    if not (_ENVIRONMENT / "bin" / "trdg").exists():
        print(f"Installing TRDG into {_ENVIRONMENT} ...", file=sys.stderr)
        run(sys.executable, "-m", "venv", _ENVIRONMENT)
        pip = [_ENVIRONMENT / "bin" / "python", "-m", "pip", "install"]
        run(*pip, *_PACKAGES)
        run(*pip, "--no-deps", "trdg==1.8.0")  # Its own pins bring an OpenCV that needs a display.
    return next(_ENVIRONMENT.glob("lib/*/site-packages/trdg/fonts/latin"))


def ours(preset, workers, count, fonts, out):
    seconds = run(
        *(sys.executable, "-m", "shardline.tools", "pack", "synth-words", "--count", count),
        *("--preset", preset),
        *("--fonts", fonts, "--encoding", "jpeg", "--workers", workers, "--out", out),
    )
    assert len(Dataset(out)) == count
    return seconds


def trdg(workers, count, fonts, out):
    seconds = run(
        *(_ENVIRONMENT / "bin" / "trdg", "--count", count, "--font_dir", fonts, "--dict", _WORDS),
        *(*_EFFECTS, "--thread_count", workers, "--output_dir", out),
    )
    made = len(list(out.glob("*.jpg")))
    if made < 0.9 * count:  # It drops the odd crop whose contrast is too low.
        raise click.ClickException(f"TRDG made only {made} of {count} crops.")
    return seconds


@click.command(context_settings={"show_default": True})
@click.option("--workers", type=click.IntRange(min=1), default=usable_cores(), help="Processes.")
@click.option("--rounds", type=click.IntRange(min=1), default=3, help="Turns for each.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
def main(workers, rounds, as_json):
    """Generate JPEG word crops, in turns of about ten seconds."""
    fonts = install_trdg()
    contestants = {
        "Shardline": (partial(ours, "basic", workers), 40_000),
        "Shardline, street": (partial(ours, "street", workers), 40_000),
        **{f"TRDG 1.8.0, {n} workers": (partial(trdg, n), 800) for n in (workers, 2 * workers)},
    }
    whole, running = ({name: [] for name in contestants} for _ in range(2))

    def seconds_for(generate, count):
        with TemporaryDirectory(prefix="shardline-bench-") as folder:
            return generate(count, fonts, Path(folder, "crops"))

    seconds_for(partial(ours, "street", workers), 1000)  # The first run compiles.
    for _ in range(rounds):
        for name, (generate, share) in contestants.items():
            count = share * workers
            start_up, seconds = seconds_for(generate, _FEW), seconds_for(generate, count)
            whole[name].append(count / seconds)
            running[name].append((count - _FEW) / (seconds - start_up))
    tables = {"Whole command": whole, "Less start-up": running}
    print_tables(tables, "Crops/s", as_json)
