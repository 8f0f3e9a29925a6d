"""The files of a run.

    run.json             how it is set up, its lineage and its status
    metrics.jsonl        a line for each report and each validation
    notes.json           the user's tag, remark and keys
    evaluations.jsonl    a line for each `eval`
    checkpoints/         step-N.safetensors, from which training can go on
    model.safetensors    the weights alone, from when the run last finished
    views/               the samples of views that are too large for run.json
    images/              the recipe's samples, from each validation
    tensorboard/         a copy of the metrics

The process that trains holds a lock, and alone writes all but the notes and the evaluations.
"""

import json
import os
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ...pipeline.base.disk import is_locked, read_json, take_lock, write_atomically, write_json
from ...pipeline.base.json_files import load_json
from ...pipeline.errors import ShardlineError, check_version
from .builtin import builtin_weights, is_builtin
from .schemas import Notes, RunRecord, TrainerRecord, checked
from .tensorboard import Board

VERSION = 1
RECORD_NAME = "run.json"

_FORMAT = "shardline run"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model_path = path / "model.safetensors"
        self.record_path = path / RECORD_NAME
        self.metrics_path = path / "metrics.jsonl"
        self.notes_path = path / "notes.json"
        self.evaluations_path = path / "evaluations.jsonl"
        self._checkpoints = path / "checkpoints"
        self._board: Board | None = None

    @contextmanager
    def locked(self) -> Iterator[None]:
        self._checkpoints.mkdir(parents=True, exist_ok=True)
        lock = take_lock(self.path / ".lock", f"Another process is training in {self.path}.")
        try:
            yield
        finally:
            if self._board:
                self._board.close()
            lock.release()

    def is_locked(self) -> bool:
        return is_locked(self.path / ".lock")

    def record(self) -> RunRecord:
        if not self.record_path.is_file():
            cause = f"it has no {RECORD_NAME}" if self.path.exists() else "there is no such folder"
            raise ShardlineError(f"{self.path} is not a run: {cause}.")
        record = read_json(self.record_path)
        if record.get("format") != _FORMAT:
            raise ShardlineError(f"{self.record_path} is another program's.")
        check_version(record.get("version"), VERSION, self.record_path)
        return checked(record, RunRecord, self.record_path)

    def resumable_record(self) -> TrainerRecord | None:
        """The record of the run to continue, or None if training starts from its first step."""
        record = read_json(self.record_path) if self.record_path.exists() else None
        if record is not None and record.get("format") != _FORMAT:
            raise ShardlineError(f"{self.record_path} is another program's. Choose another --run.")
        if record and "recipe" not in record and not self.checkpoint_steps():
            raise ShardlineError(f"{self.path} holds a run of another loop. Choose another --run.")
        if record and self.checkpoint_steps():
            check_version(record.get("version"), VERSION, self.record_path)
            return checked(record, TrainerRecord, self.record_path)
        foreign_metrics = self.metrics_path.exists() and not record
        if foreign_metrics or self.model_path.exists() or self.checkpoint_steps():
            raise ShardlineError(
                f"{self.path} holds results, but no run to continue. Choose another --run."
            )
        return None

    def write_record(self, record: Mapping[str, Any]) -> None:
        write_json(self.record_path, {"format": _FORMAT, "version": VERSION} | dict(record))

    def append_metrics(self, line: Mapping[str, Any]) -> None:
        with self.metrics_path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({**line, "time": round(time.time(), 3)}) + "\n")
        if self._board:
            self._board.add(line)

    def metrics(self) -> list[dict[str, Any]]:
        return _read_lines(self.metrics_path)

    def latest_metrics(self) -> list[dict[str, Any]]:
        """The last lines, back to one of training, at a cost that does not grow with the run."""
        for size in (1 << 13, 1 << 17, 1 << 21):  # A validation's line may have a score per class.
            lines = _read_lines(self.metrics_path, last_bytes=size)
            if any(line.get("kind") == "train" for line in lines):
                break
        return lines

    def rewind_metrics(self, step: int) -> None:
        """Forget the steps after `step`, which will run again, and a line torn by a kill."""
        content = self.metrics_path.read_bytes() if self.metrics_path.exists() else b""
        lines = content.splitlines(True)
        kept = [line for line in lines if (value := _parsed(line)) and value["step"] <= step]
        write_atomically(self.metrics_path, b"".join(kept))
        self._board = Board(self.path / "tensorboard", step, self.record().get("settings", {}))

    def add_picture(self, name: str, pixels: Any, step: int) -> Path:
        from ...pipeline.codecs.images import encode_png

        path = self.path / "images" / f"{quote(name, safe='')}-{step:09d}.png"
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, encode_png(pixels))
        if self._board:
            self._board.add_picture(name, pixels, step)
        return path

    def notes(self) -> dict[str, Any]:
        """Apart from the record, which a process that is still training would write over."""
        if not self.notes_path.exists():
            return {}
        notes = read_json(self.notes_path)
        check_version(notes.pop("version", None), VERSION, self.notes_path)
        return dict(checked(notes, Notes, self.notes_path))

    def annotate(self, changes: Mapping[str, Any], user: Mapping[str, Any]) -> dict[str, Any]:
        """Empty text removes a note."""
        from filelock import FileLock

        with FileLock(self.path / ".notes.lock"):
            notes = self.notes() | dict(changes)
            notes = {name: value for name, value in notes.items() if value != ""}
            notes["user"] = notes.get("user", {}) | dict(user)
            write_json(self.notes_path, {"version": VERSION} | notes)
        return notes

    def evaluations(self) -> list[dict[str, Any]]:
        lines = _read_lines(self.evaluations_path)
        for line in lines:
            check_version(line.get("version"), VERSION, self.evaluations_path)
        return lines

    def append_evaluation(self, evaluation: Mapping[str, Any]) -> None:
        line = json.dumps({"version": VERSION, "time": time.time(), **evaluation})
        with self.evaluations_path.open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            is_half_written = file.read(1) not in (b"", b"\n")
            file.write(b"\n" * is_half_written + line.encode() + b"\n")

    def view_path(self, key: str) -> Path:
        """Which samples a view holds, where that is too much for the record."""
        return self.path / "views" / f"{Path(key).name}.npz"

    def checkpoint_path(self, step: int) -> Path:
        return self._checkpoints / f"step-{step:09d}.safetensors"

    def checkpoint_steps(self) -> list[int]:
        paths = self._checkpoints.glob(f"step-{'[0-9]' * 9}.safetensors")
        return sorted(int(path.stem.removeprefix("step-")) for path in paths)

    def latest_checkpoint(self) -> Path | None:
        return self.checkpoint_path(steps[-1]) if (steps := self.checkpoint_steps()) else None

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
        return builtin_weights(model) if is_builtin(model) else model
    run = RunFolder(model)
    has_files = run.model_path.exists() and run.record_path.exists()
    is_finished = has_files and read_json(run.record_path).get("status") == "finished"
    if not is_finished and (latest := run.latest_checkpoint()):
        return latest
    if run.model_path.exists():
        return run.model_path
    raise ShardlineError(f"{model} holds no checkpoint. Name a run folder or a weights file.")


def run_of_weights(weights: Path) -> RunFolder | None:
    """The run that wrote a weights file, if the file is still where the run put it."""
    weights = weights.resolve()
    is_checkpoint = weights.parent.name == "checkpoints"
    run = RunFolder(weights.parent.parent if is_checkpoint else weights.parent)
    is_in_place = is_checkpoint or weights == run.model_path
    return run if is_in_place and run.record_path.exists() else None


def _read_lines(path: Path, last_bytes: int | None = None) -> list[dict[str, Any]]:
    """Without a line that is torn, as by a kill or by reading while it is written."""
    try:
        with path.open("rb") as file:
            if last_bytes:
                file.seek(max(0, file.seek(0, os.SEEK_END) - last_bytes))
            return [value for line in file if (value := _parsed(line))]
    except FileNotFoundError:
        return []


def _parsed(line: bytes) -> dict[str, Any] | None:
    try:
        value = load_json(line)
        step, seconds = value["step"], value.get("time", 0)
    except (ValueError, LookupError, TypeError):
        return None
    is_sound = isinstance(step, int) and isinstance(seconds, int | float)
    return value if is_sound and line.endswith(b"\n") else None
