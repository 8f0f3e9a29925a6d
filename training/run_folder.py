"""The files of a run: its record, its metrics, its checkpoints and its final weights."""

import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..pipeline.errors import ShardlineError, check_version
from ..pipeline.files import read_json, take_lock, write_atomically, write_json

VERSION = 1

_FORMAT = "shardline run"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model_path = path / "model.safetensors"
        self._record_path = path / "run.json"
        self._metrics_path = path / "metrics.jsonl"
        self._checkpoints = path / "checkpoints"

    @contextmanager
    def locked(self) -> Iterator[None]:
        self._checkpoints.mkdir(parents=True, exist_ok=True)
        lock = take_lock(self.path / ".lock", f"Another process is training in {self.path}.")
        try:
            yield
        finally:
            lock.release()

    def resumable_record(self) -> dict[str, Any] | None:
        """The record of the run to continue, or None if training starts from its first step."""
        record = read_json(self._record_path) if self._record_path.exists() else None
        if record is not None and record.get("format") != _FORMAT:
            raise ShardlineError(f"{self._record_path} is another program's. Choose another --run.")
        if record and self.checkpoint_steps():
            check_version(record.get("version"), VERSION, self._record_path)
            if (
                missing := {"recipe", "preset", "settings", "data", "transforms", "execution"}
                - record.keys()
            ):
                raise ShardlineError(f"{self._record_path} is damaged: it lacks {min(missing)!r}.")
            return record
        foreign_metrics = self._metrics_path.exists() and not record
        if foreign_metrics or self.model_path.exists() or self.checkpoint_steps():
            raise ShardlineError(
                f"{self.path} holds results, but no run to continue. Choose another --run."
            )
        return None

    def is_finished(self) -> bool:
        has_files = self.model_path.exists() and self._record_path.exists()
        return has_files and read_json(self._record_path).get("status") == "finished"

    def write_record(self, record: Mapping[str, Any]) -> None:
        write_json(self._record_path, {"format": _FORMAT, "version": VERSION} | dict(record))

    def append_metrics(self, line: Mapping[str, Any]) -> None:
        with self._metrics_path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")

    def rewind_metrics(self, step: int) -> None:
        """Forget the steps after `step`, which will run again, and a line torn by a kill."""
        lines = (
            self._metrics_path.read_bytes().splitlines(True) if self._metrics_path.exists() else []
        )
        kept = [line for line in lines if _step_of(line) <= step]
        write_atomically(self._metrics_path, b"".join(kept))

    def checkpoint_path(self, step: int) -> Path:
        return self._checkpoints / f"step-{step:09d}.safetensors"

    def checkpoint_steps(self) -> list[int]:
        names = [path.name for path in self._checkpoints.glob("step-*.safetensors")]
        return sorted(
            int(m[1]) for name in names if (m := re.fullmatch(r"step-(\d{9})\.\w+", name))
        )

    def prune_checkpoints(self, latest: int, protected: Collection[int]) -> None:
        """Keep the `latest` few and the `protected` steps."""
        for step in self.checkpoint_steps()[:-latest]:
            if step not in protected:
                self.checkpoint_path(step).unlink()
        for partial in self._checkpoints.glob(".*.partial"):
            partial.unlink()


def find_weights(model: Path) -> Path:
    """A weights file, a finished run's final weights, or else a run's latest checkpoint."""
    if not model.is_dir():
        return model
    run = RunFolder(model)
    if run.is_finished():
        return run.model_path
    if steps := run.checkpoint_steps():
        return run.checkpoint_path(steps[-1])
    if run.model_path.exists():
        return run.model_path
    raise ShardlineError(f"{model} holds no checkpoint. Name a run folder or a weights file.")


def _step_of(line: bytes) -> float:
    try:
        return float(json.loads(line)["step"]) if line.endswith(b"\n") else math.inf
    except (ValueError, LookupError, TypeError):
        return math.inf
