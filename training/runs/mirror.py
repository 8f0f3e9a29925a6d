"""A run whose home is a bucket, so that it outlives the machine.

    bucket ── fetch, as a launch starts ──▶ working folder ◀── the trainer, as for any run
       ▲                                         │
       └────── after each checkpoint, on a thread; and as the launch ends

The bucket has the folder's own layout, and is a run that can go on at every moment: a checkpoint
arrives after its metrics, an old one leaves after that, and run.json comes last.

A launch claims the run by writing a new name into launch.json, both here and there. So the newest
launch wins, and an older one stops when it next looks. And a folder whose launch.json is still the
bucket's lacks nothing: it may even hold a checkpoint that never got through.
"""

import logging
import os
import re
import threading
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path

from ...pipeline.base.disk import (
    hash_file,
    hash_json,
    json_bytes,
    parse_json,
    sync_file,
    write_atomically,
)
from ...pipeline.base.stopping import Stop
from ...pipeline.errors import ShardlineError, check_version
from ...pipeline.remote.retries import Unavailable
from ...pipeline.remote.urls import Place, Url
from ..base.ranks import Ranks
from ..base.signals import StopRequest
from .folder import RunFolder

VERSION = 1

_CLAIM = "launch.json"
_CHECKPOINTS, _VIEWS = "checkpoints/step-*.safetensors", "views/*.npz"
_POLL_SECONDS = 0.25
_ANSWER_SECONDS = 2.0  # For the store to show that it is up, when a launch is in a hurry to end.
_RETRY_SECONDS = 60.0

_log = logging.getLogger(__name__)


class _Superseded(ShardlineError):
    """A newer launch has claimed the run."""


def working_folder(run: Place) -> Path:
    """Not in the cache, which may be deleted at any time."""
    if isinstance(run, Path):
        return run
    if not re.fullmatch(r"(s3|gs)://[^*?\[]+", str(run)):
        raise ShardlineError(f"{run} cannot hold a run. Give an s3 or gs URL without *, ? or [.")
    root = Path(os.environ.get("SHARDLINE_RUNS") or "runs")
    return root / f"{run.name}-{hash_json(str(run))[:8]}"


class Mirror:
    def __init__(self, url: Url, run: RunFolder) -> None:
        self._url, self._run = url, run
        self._claim = run.path / _CLAIM
        self._sent: dict[Path, object] = {}  # The stamp of each file that the bucket has.

    def fetch(self, ranks: Ranks) -> None:
        """Give every rank's machine the run as it stands."""
        from filelock import FileLock

        if ranks.is_first:
            _log.info("Working on %s in %s.", self._url, self._run.path)
            with self._run.locked():
                self._catch_up()
        wanted = ranks.gather(self._progress() if ranks.is_first else None)[0]
        if not ranks.is_first:
            self._run.path.mkdir(parents=True, exist_ok=True)
            with FileLock(self._run.path / ".fetch.lock"):  # One rank of a machine does it.
                if self._progress() != wanted:
                    self._replace_with(self._listed(_CHECKPOINTS)[-1:])

    @contextmanager
    def uploading(self, stop: StopRequest) -> Iterator[None]:
        """For rank 0, once it has written the record. A failure to upload is left in `stop`."""
        if not stop.attempt(self._take_over):
            yield
            return
        cancel, has_ended = Stop(), threading.Event()
        with ThreadPoolExecutor(2, "shardline-mirror", cancel.adopt) as threads:
            work = threads.submit(self._keep_up, stop, has_ended)
            try:
                yield
            except Exception as error:
                stop.fail(error)
                self._finish(work, has_ended, stop, threads)
                raise
            else:
                self._finish(work, has_ended, stop, threads)
            finally:
                cancel.set()
                has_ended.set()

    def _catch_up(self) -> None:
        run = self._run
        if not self._remote(run.record_path).exists() and run.checkpoint_steps():
            raise ShardlineError(
                f"{self._url} holds no run, but its working folder does. Delete {run.path} to "
                "start afresh, or copy it to that URL to go on."
            )
        if self._is_ours() and run.record_path.exists():
            self._download(x for x in self._listed(_CHECKPOINTS) if not x.exists())
            self._note_as_sent(self._local(_CHECKPOINTS, _VIEWS))
            self._upload()
        else:
            self._replace_with(self._listed(_CHECKPOINTS, _VIEWS))

    def _replace_with(self, listed: list[Path]) -> None:
        files = [self._run.record_path, self._run.metrics_path, self._run.model_path]
        for path in [self._claim, *self._local(_CHECKPOINTS), *files]:
            path.unlink(missing_ok=True)
        self._download([*(path for path in files if self._remote(path).exists()), *listed])

    def _download(self, paths: Iterable[Path]) -> None:
        for path in paths:
            path.parent.mkdir(exist_ok=True)
            self._remote(path).download(partial := path.with_name(f".{path.name}.partial"))
            sync_file(partial)
            self._note_as_sent([partial.replace(path)])

    def _take_over(self) -> bool:
        claim = json_bytes({"version": VERSION, "launch": uuid.uuid4().hex})
        self._remote(self._claim).write_bytes(claim)
        write_atomically(self._claim, claim)
        self._upload()
        return True

    def _keep_up(self, stop: StopRequest, has_ended: threading.Event) -> None:
        pause, seen = _POLL_SECONDS, self._checkpoint_stamps()
        try:
            while not has_ended.wait(pause):
                try:
                    if (stamps := self._checkpoint_stamps()) != seen:
                        self._upload()
                    pause, seen = _POLL_SECONDS, stamps
                except (Unavailable, OSError) as error:
                    _log.warning("%s Training goes on, and the upload is tried again.", error)
                    pause = _RETRY_SECONDS
            self._upload()
        except _Superseded as error:
            stop.fail(error)

    def _finish(
        self,
        work: Future[None],
        has_ended: threading.Event,
        stop: StopRequest,
        threads: ThreadPoolExecutor,
    ) -> None:
        """After a signal or a failure, the last upload goes on only while the store answers."""
        has_ended.set()
        while not wait([work], _POLL_SECONDS).done:
            probes = [threads.submit(self._remote(self._claim).exists)] if stop.is_made else []
            if wait(probes, _ANSWER_SECONDS).not_done:
                break
        if work.done() and not work.exception():
            return
        cause = work.exception() if work.done() else f"{self._url} does not answer."
        problem = f"{cause} The latest results are only in {self._run.path}. To upload them, run "
        problem += "the same command on this machine."
        if stop.is_made:
            _log.warning("%s", problem)
        else:
            stop.fail(ShardlineError(problem))

    def _upload(self) -> None:
        run = self._run
        if not self._is_ours():
            raise _Superseded(f"A newer launch has taken over {self._url}, so this one ends.")
        # Read first, so that it tells of nothing that is not sent before it.
        record, checkpoints = run.record_path.read_bytes(), self._local(_CHECKPOINTS)
        stored = self._listed(_CHECKPOINTS, _VIEWS)
        self._sent = {x: y for x, y in self._sent.items() if x in stored or x.parent == run.path}
        if run.metrics_path.exists():  # It grows meanwhile, so it cannot be sent as a file.
            self._remote(run.metrics_path).write_bytes(run.metrics_path.read_bytes())
        for path in [*self._local(_VIEWS), *reversed(checkpoints), run.model_path]:
            with suppress(FileNotFoundError):  # Pruned meanwhile.
                if (stamp := _stamp(path)) != self._sent.get(path):
                    self._remote(path).upload(path)
                    self._sent[path] = stamp
        if self._sent.keys() >= set(checkpoints):
            for path in stored:
                if path.match(_CHECKPOINTS) and path not in checkpoints:
                    self._remote(path).unlink()
        self._remote(run.record_path).write_bytes(record)

    def _is_ours(self) -> bool:
        try:
            theirs = (url := self._remote(self._claim)).read_bytes()
            check_version(parse_json(theirs, url).get("version"), VERSION, url)
            return theirs == self._claim.read_bytes()
        except FileNotFoundError:
            return False

    def _progress(self) -> list[object]:
        record = self._run.record_path
        return [record.exists() and hash_file(record), self._run.checkpoint_steps()[-1:]]

    def _checkpoint_stamps(self) -> list[object]:
        return [(path, _stamp(path)) for path in self._local(_CHECKPOINTS)]

    def _note_as_sent(self, paths: list[Path]) -> None:
        self._sent |= {path: _stamp(path) for path in paths}

    def _local(self, *patterns: str) -> list[Path]:
        return sorted(path for pattern in patterns for path in self._run.path.glob(pattern))

    def _listed(self, *patterns: str) -> list[Path]:
        """Where the bucket's files of these patterns belong in the folder."""
        found = [url for pattern in patterns for url in self._url.find(f"/{pattern}")]
        return sorted(self._run.path / url.parent.name / url.name for url in found)

    def _remote(self, path: Path) -> Url:
        return self._url / path.relative_to(self._run.path).as_posix()


def _stamp(path: Path) -> tuple[int, int] | None:
    """It changes when the file is replaced."""
    try:
        return (status := path.stat()).st_ino, status.st_mtime_ns
    except FileNotFoundError:
        return None
