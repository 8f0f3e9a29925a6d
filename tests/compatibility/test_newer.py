"""Every stored format carries a version, and a newer one is refused with a message to upgrade."""

import json
import re
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from shardline.pipeline import Dataset, Field, ShardlineError
from shardline.pipeline.format import index
from shardline.pipeline.remote.urls import Url
from shardline.training.runs.mirror import working_folder
from shardline.training.runs.results import read_results
from tests.compatibility.archives import needs
from tests.compatibility.contents import loaders, loaders_0_2
from tests.compatibility.using import run_sweep, upload
from tests.support import cli, write

UPGRADE = r"has format version 99.*Upgrade Shardline"


def newer(text):
    """Fails if the text has no version."""
    changed, count = re.subn(r'(^version = |"version": ?)\d+', r"\g<1>99", text, count=1)
    assert count
    return changed


def make_newer(file):
    Path(file).write_text(newer(Path(file).read_text()))


def make_weights_newer(path):
    with safe_open(path, "pt") as file:
        record = newer(file.metadata()["shardline"])
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(tensors, path, {"shardline": record})


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("words-arrow/manifest.json", "info words-arrow"),
        ("runs/ocr/run.json", "runs show runs/ocr"),
        ("runs/ocr/run.json", "train ocr --data words-webdataset --run runs/ocr"),
        ("runs/ocr/notes.json", "runs show runs/ocr"),
        ("runs/ocr/evaluations.jsonl", "runs show runs/ocr"),
    ],
)
def test_a_newer_file_asks_for_an_upgrade(expected, file, command):
    document = json.loads(Path(file).read_bytes()) | {"version": 99}
    Path(file).write_text(json.dumps(document) + "\n")
    message = cli(*command.split(), status=1).stderr
    assert f"{Path(file).name} has format version 99" in message
    assert "Upgrade Shardline" in message


def test_a_newer_checkpoint_asks_for_an_upgrade(expected):
    path = "runs/ocr/checkpoints/step-000000003.safetensors"
    make_weights_newer(path)
    for command in (["eval", path], ["train", "ocr", "--run", "runs/ocr"]):
        assert "Upgrade Shardline" in cli(*command, "--data", "words-webdataset", status=1).stderr


def test_a_newer_loader_state_asks_for_an_upgrade(expected):
    state = expected["loaders"]["shuffle"]["state"] | {"version": 99}
    with pytest.raises(ShardlineError, match="Upgrade Shardline"):
        loaders(Path())["shuffle"].load_state_dict(state)


def test_a_newer_index_asks_for_an_upgrade(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(index, "VERSION", 99)
        write(tmp_path / "d", [{"text": None}], {"text": Field("text", optional=True)})
    with pytest.raises(ShardlineError, match=r"\.meta has format version 99.*Upgrade Shardline"):
        Dataset(tmp_path / "d")[0]


def test_every_newer_dataset_and_view_asks_for_an_upgrade(expected_0_2):
    views = [f"views/{name}" for name in expected_0_2["views"]]
    for name in [*views, *expected_0_2["fingerprints"]]:
        make_newer(f"{name}/manifest.json")
        with pytest.raises(ShardlineError, match=f"{name}.manifest.json {UPGRADE}"):
            Dataset(name)


def test_every_newer_loader_state_asks_for_an_upgrade(expected_0_2):
    for name, build in loaders_0_2(Path()).items():
        state = json.loads(newer(json.dumps(expected_0_2["loaders_0_2"][name]["state"])))
        with pytest.raises(ShardlineError, match=UPGRADE):
            build().load_state_dict(state)


def test_newer_compact_weights_ask_for_an_upgrade(expected_0_2):
    make_weights_newer(path := "compact/lines.safetensors")
    assert re.search(UPGRADE, cli("eval", path, "--data", "lines-arrow", status=1).stderr)


def test_newer_results_ask_for_an_upgrade(expected_0_2):
    (path,) = Path("scored/lines/results").iterdir()
    table = pq.read_table(path)
    about = newer(table.schema.metadata[b"shardline"].decode())
    pq.write_table(table.replace_schema_metadata({"shardline": about}), path)
    with pytest.raises(ShardlineError, match=UPGRADE):
        read_results(path)


def test_newer_generator_settings_ask_for_an_upgrade(expected_0_2):
    make_newer(path := "settings/lines.toml")
    options = ["--preset", "lines", "--settings", path, "--count", 1, "--out", "new"]
    assert re.search(UPGRADE, cli("pack", "synth-words", *options, status=1).stderr)


def test_a_newer_config_file_asks_for_an_upgrade(expected_0_2):
    make_newer(path := "settings/lines-run.toml")
    assert re.search(UPGRADE, cli("train", "ocr", "--config", path, status=1).stderr)


@needs("optuna", "sweep")
def test_a_newer_sweep_asks_for_an_upgrade(expected_0_2):
    make_newer("sweep/journal.log")
    with pytest.raises(ShardlineError, match=f"journal.log {UPGRADE}"):
        run_sweep("sweep", 4)


@needs("s3fs", "s3")
@needs("moto", "dev")
@pytest.mark.parametrize("has_worked_here", [True, False])
def test_a_newer_claim_on_a_bucket_asks_for_an_upgrade(
    expected_0_2, bucket, monkeypatch, has_worked_here
):
    monkeypatch.setenv("SHARDLINE_RUNS", "here")
    if has_worked_here:
        shutil.copytree("bucket", working_folder(Url(bucket)))
    make_newer("bucket/launch.json")
    upload("bucket", bucket)
    options = ["--data", "corpus-webdataset", "--steps", 6, "--device", "cpu"]
    assert re.search(UPGRADE, cli("train", "chars", *options, "--run", bucket, status=1).stderr)
