"""Helpers that tests in several folders use."""

import io
import json
import os
import re
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from shardline.pipeline import Writer
from shardline.pipeline.dataset import view_of
from shardline.tools.cli import main

ROOT = Path(__file__).parents[1]
CONTAINERS = ["webdataset", "arrow"]
SHARDLINE = [sys.executable, "-m", "shardline.tools"]

needs_dali = pytest.mark.skipif(
    not (find_spec("nvidia") and find_spec("nvidia.dali")), reason="DALI is not installed"
)
BACKENDS = ["native", pytest.param("dali", marks=needs_dali)]


def real_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public data {name} is not beside this checkout")
    return path


def cli(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def cli_json(*arguments, status=0):
    return json.loads(cli(*arguments, "--json", status=status).stdout)


def run_examples(page, **given):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    names = {"__name__": "example", **given}
    for block in blocks:
        exec(block, names)
    return names


def commands_in(page):
    """Shardline's own, from the page's shell examples."""
    text = page.read_text("utf-8").replace("\\\n", "")
    scripts = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    return re.findall(r"(?:^|-- +)((?:shardline|pack-shards) .*)", scripts, re.MULTILINE)


def start(*arguments):
    command = [*SHARDLINE, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def install(wheel, target):
    """Gives an environment in which `python -S` finds the wheel's modules, not the checkout's."""
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*pip, "--target", target, wheel], check=True, capture_output=True)
    # Without `site`, the editable install is not seen, and its dependencies are added by hand.
    libraries = [path for path in sys.path if path.endswith("-packages")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(target), *libraries])}
    where = [sys.executable, "-B", "-S", "-c", "import shardline.pipeline as p; print(p.__file__)"]
    assert str(target) in subprocess.check_output(where, env=environment, cwd=target, text=True)
    return environment


def wait_until(condition, process=None):
    deadline = time.monotonic() + 120
    while not condition():
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def picture(seed, height=20, width=50):
    """Smooth, like a photograph, and different for each seed."""
    coarse = np.random.default_rng(seed).integers(0, 256, (3, 5, 3), np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def resized(pixels, height, width, method):
    """By Pillow, down and then across. Left to itself, it picks the order by the sizes."""
    image, resample = Image.fromarray(pixels), Image.Resampling[method.upper()]
    return np.array(image.resize((image.width, height), resample).resize((width, height), resample))


def image_file(pixels, format="PNG", **options):
    file = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(file, format, **options)
    return file.getvalue()


def save_photos(folder, count):
    folder.mkdir()
    for number in range(count):
        (folder / f"{number}.jpg").write_bytes(image_file(picture(number), "JPEG"))


def write(path, samples, fields=None, **options):
    with Writer(path, fields, **options) as writer:
        for number, sample in enumerate(samples):
            writer.write(sample, source=f"item {number}")
    return path


def words(count):
    return [{"image": picture(i), "text": f"word{i}", "number": i} for i in range(count)]


def folder_bytes(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def flip_byte(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0xFF
    path.write_bytes(content)


def read_jsonl(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def onnx_session(path):
    """A session of onnxruntime, and our metadata."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session, json.loads(session.get_modelmeta().custom_metadata_map["shardline"])


def rows_of(data, count):
    """Each field of the first samples, as a backend gets it."""
    view = view_of(data)
    return view.rows(view.read(np.arange(count)), data.fields)
