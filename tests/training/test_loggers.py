"""MLflow with a store in a file, W&B offline, and TensorBoard. Nothing is sent anywhere."""

import json
import logging
import os
import struct

import pytest

from shardline.training.loggers import Logger, MLflowLogger, WandbLogger
from tests.support import cli
from tests.training.loop.test_extensions import Signs, lines, signs, train


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    """Before either library is imported."""
    for name in [each for each in os.environ if each.startswith(("MLFLOW_", "WANDB_"))]:
        monkeypatch.delenv(name)
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
    quiet |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_CONSOLE": "off"}
    quiet |= {f"WANDB_{x}_DIR": str(tmp_path / "home") for x in ("CACHE", "CONFIG", "DATA")}
    for name, value in quiet.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def data(tmp_path):
    return signs(tmp_path / "d")


class Named(Signs):
    def metrics(self, model, batch):
        return {"recall/a+b": (1, 2)}


def test_mlflow_gets_one_entry_for_all_launches(data, tmp_path, monkeypatch, caplog):
    mlflow = pytest.importorskip("mlflow")
    store, run = f"sqlite:///{tmp_path}/mlflow.db", tmp_path / "run"
    train(Named, data, run, callbacks=[MLflowLogger(tracking_uri=store)], steps=8, user={"a": 1})
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    flags = ["--data", tmp_path / "d", "--val", tmp_path / "d", "--run", run, "--steps", 12]
    assert "failed" not in cli("train", f"{__file__}:Named", *flags, "--logger", "mlflow").stderr
    client = mlflow.MlflowClient(store)
    (entry,) = client.search_runs([client.get_experiment_by_name("shardline").experiment_id])
    assert (entry.info.run_name, entry.info.status) == ("run", "FINISHED")
    assert (entry.data.params["learning_rate"], entry.data.params["user/a"]) == ("0.1", "1")
    assert (entry.data.params["steps"], entry.data.tags["steps"]) == ("8", "12")
    curve = client.get_metric_history(entry.info.run_id, "train/loss")
    assert [(x.step, x.value) for x in curve] == [
        (x["step"], x["loss"]) for x in lines(run, "train")
    ]
    assert entry.data.metrics["validation/recall/a_2b_b"] == 0.5
    assert len(client.list_artifacts(entry.info.run_id, "images")) == 2


def wandb_records(path):
    """Its file is a LevelDB log, after a header of 7 bytes. A small one has only one block."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, place = path.read_bytes(), 7
    while place + 7 <= min(len(content), 1 << 15):
        length, kind = struct.unpack_from("<HB", content, place + 4)
        if kind == 1:
            yield Record.FromString(content[place + 7 : place + 7 + length])
        place += 7 + length


def values_in(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_wandb_offline(data, tmp_path):
    wandb = pytest.importorskip("wandb")
    quiet = wandb.Settings(x_disable_stats=True, x_disable_meta=True, x_save_requirements=False)
    try:
        train(Signs, data, tmp_path / "run", callbacks=[WandbLogger("signs", settings=quiet)])
    finally:
        wandb.teardown()
    (file,) = tmp_path.glob("run/wandb/offline-*/*.wandb")
    records = list(wandb_records(file))
    history = [values_in(each.history.item) for each in records if each.HasField("history")]
    curve = [(each["step"], each["train/loss"]) for each in history if "train/loss" in each]
    assert curve == [(line["step"], line["loss"]) for line in lines(tmp_path / "run", "train")]
    assert values_in(x for each in records for x in each.config.update)["learning_rate"] == 0.1
    assert [each.exit.exit_code for each in records if each.HasField("exit")] == [0]
    assert len(list(file.parent.glob("files/media/images/**/*.png"))) == 1


def test_tensorboard_gets_the_settings_and_pictures(data, tmp_path):
    pytest.importorskip("tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

    train(Signs, data, tmp_path / "run", milestones=(1, 2))
    events = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload()
    (content,) = events.PluginTagToContent("hparams").values()
    settings = parse_session_start_info_plugin_data(content).hparams
    assert settings["learning_rate"].number_value == 0.1
    assert settings["milestones"].string_value in ("(1, 2)", "[1, 2]")
    assert [each.step for each in events.Images("images/first/row")] == [12]


@pytest.mark.parametrize("event", ["on_start", "on_log", "on_end"])
def test_a_logger_that_fails_never_ends_a_run(data, tmp_path, caplog, event):
    def fail(*_):
        raise ConnectionError("no answer")

    ends = []
    members = {"on_end": lambda self, run, outcome: ends.append(outcome["status"]), event: fail}
    result = train(Signs, data, tmp_path / "run", callbacks=[type("Flaky", (Logger,), members)()])
    assert (result["status"], result["step"]) == ("finished", 12)
    (warning,) = [each.message for each in caplog.records if each.levelno == logging.WARNING]
    assert "Flaky failed" in warning
    assert ends == ["finished"] * (event == "on_log")
