"""Copy a run's settings, curves and pictures to MLflow or to Weights & Biases.

Each library's own environment variables say where to, and hold any keys. A run that is resumed
goes on in the same entry.
"""

import math
import re
import time
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..pipeline.base.disk import hash_json
from ..pipeline.base.extras import missing_extra
from .callbacks import Logger, RunContext

__all__ = ["Logger", "MLflowLogger", "WandbLogger"]


class MLflowLogger(Logger):
    """Logs to MLflow. By default, MLFLOW_TRACKING_URI names the store.

    Example:
        fit("ocr", "words", "runs/first", callbacks=[MLflowLogger("readers")])
    """

    def __init__(self, experiment: str = "shardline", *, tracking_uri: str | None = None) -> None:
        _require("mlflow")
        self._experiment, self._tracking_uri = experiment, tracking_uri

    def on_start(self, run: RunContext) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param, RunTag

        client = self._client = MlflowClient(self._tracking_uri)
        known = client.get_experiment_by_name(self._experiment)
        experiment = known.experiment_id if known else client.create_experiment(self._experiment)
        tags = {"shardline.id": _identity(run), "shardline.path": str(run.path.absolute())}
        found = client.search_runs([experiment], f"tags.`shardline.id` = '{_identity(run)}'")
        entry = found[0] if found else client.create_run(experiment, None, tags, run.path.name)
        self._id, logged = entry.info.run_id, entry.data.params
        client.update_run(self._id, "RUNNING")
        values = {_for_mlflow(name): str(value) for name, value in _settings(run).items()}
        # MLflow's parameters cannot change, as `steps` may on a resume.
        changed = [RunTag(name, x) for name, x in values.items() if logged.get(name, x) != x]
        new = [Param(name, x) for name, x in values.items() if name not in logged]
        client.log_batch(self._id, params=new, tags=changed)

    def on_log(self, run: RunContext, line: Mapping[str, Any]) -> None:
        self._log(run.step, _curves("train", line))

    def on_validation(self, run: RunContext, scores: Mapping[str, Any]) -> None:
        self._log(run.step, _curves("validation", scores))

    def on_images(self, run: RunContext, files: Mapping[str, Path]) -> None:
        for file in files.values():
            self._client.log_artifact(self._id, str(file), "images")

    def on_end(self, run: RunContext, outcome: Mapping[str, Any]) -> None:
        statuses = {"finished": "FINISHED", "failed": "FAILED"}
        self._client.set_terminated(self._id, statuses.get(outcome["status"], "KILLED"))

    def _log(self, step: int, values: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now = round(time.time() * 1000)
        metrics = [Metric(_for_mlflow(name), value, now, step) for name, value in values.items()]
        self._client.log_batch(self._id, metrics)


class WandbLogger(Logger):
    """Logs to Weights & Biases. `options` go to `wandb.init`, as `entity` or `mode`.

    Example:
        fit("ocr", "words", "runs/first", callbacks=[WandbLogger("readers", mode="offline")])
    """

    def __init__(self, project: str | None = None, **options: Any) -> None:
        _require("wandb")
        self._options = {"project": project} | options

    def on_start(self, run: RunContext) -> None:
        import wandb

        own: dict[str, Any] = {"id": _identity(run), "name": run.path.name, "dir": run.path}
        own |= {"resume": "allow", "reinit": "create_new"}
        self._entry = wandb.init(**own | self._options)
        self._entry.config.update(_settings(run), allow_val_change=True)
        # Its own steps may never go back, as ours do after a kill.
        self._entry.define_metric("*", step_metric="step")

    def on_log(self, run: RunContext, line: Mapping[str, Any]) -> None:
        self._entry.log({"step": run.step, **_curves("train", line)})

    def on_validation(self, run: RunContext, scores: Mapping[str, Any]) -> None:
        self._entry.log({"step": run.step, **_curves("validation", scores)})

    def on_images(self, run: RunContext, files: Mapping[str, Path]) -> None:
        import wandb

        pictures = {f"images/{name}": wandb.Image(str(file)) for name, file in files.items()}
        self._entry.log({"step": run.step, **pictures})

    def on_end(self, run: RunContext, outcome: Mapping[str, Any]) -> None:
        self._entry.summary["status"] = outcome["status"]
        self._entry.finish(exit_code=int(outcome["status"] == "failed"))


LOGGERS: dict[str, type[Logger]] = {"mlflow": MLflowLogger, "wandb": WandbLogger}


def _require(name: str) -> None:
    if not find_spec(name):
        raise missing_extra(f"This logger needs {name}", name)


def _identity(run: RunContext) -> str:
    """The same for every launch of a run, also if its folder has moved."""
    return hash_json([run.record["started"], run.record["launches"][0]])[:16]


def _settings(run: RunContext) -> dict[str, Any]:
    record = run.record
    about = {"recipe": record["recipe"], "preset": record["preset"], "data": record["data"]["path"]}
    user = {f"user/{name}": value for name, value in record["user"].items()}
    return {**about, **record["settings"], **user}


def _curves(kind: str, line: Mapping[str, Any]) -> dict[str, float]:
    values = {name: math.nan if x is None else x for name, x in line.items() if name != "step"}
    return {f"{kind}/{name}": x for name, x in values.items() if isinstance(x, int | float)}


def _for_mlflow(name: str) -> str:
    """It refuses a whole batch for one name with another character, such as a class's."""
    return re.sub(r"[^\w/ -]|/(?![^/])", lambda found: f"_{ord(found[0]):x}_", name)[:250]
