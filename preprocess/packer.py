"""Pack a job: plan tasks, run those that have not finished, and publish."""

import json
import logging
import math
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

from tqdm import tqdm

from ..pipeline.errors import ShardlineError
from ..pipeline.files import hash_json, sync_file
from ..pipeline.format.in_place import InPlaceShard
from ..pipeline.format.manifest import MANIFEST_NAME, REJECTS_NAME, Manifest
from ..pipeline.format.shards import ShardSeries
from ..pipeline.format.staging import Staging, remove_staging
from .estimate import check_space, dataset_bytes, sample_bytes
from .job import Job, Sequences
from .shapes import settle_shapes
from .tasks import Task
from .workers import run_tasks

_LIBRARIES = ("shardline", "numpy", "pillow", "pyarrow", "simplejpeg")
# Data that would fit in a few shards is still cut up, so that several workers can share it.
_MIN_TASKS, _MIN_TASK_INPUTS = 8, 2048

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PackOptions:
    container: str = "webdataset"
    shard_size: int = 256_000_000
    workers: int = 1
    max_rejects: int | float = 0.05  # A count, or a share of the inputs.
    in_place: Sequence[tuple[Path, range]] = ()  # The job's tars, where the container is IN_PLACE.


class _Unusable(Exception):
    """Too many inputs were rejected."""


def plan_pack(job: Job, out: Path, options: PackOptions) -> dict[str, object]:
    """What `pack` would do. Writes nothing."""
    bytes_per_sample = sample_bytes(job, options.container)
    size = dataset_bytes(len(job), bytes_per_sample)
    check_space(job, options.container, size, 0, out)
    return {
        "layout": job.describe()["layout"],
        "samples": len(job),
        "shards": len(_task_ranges(job, bytes_per_sample, options)),
        "estimated_bytes": size,
    }


def pack(job: Job, out: Path, options: PackOptions) -> Manifest:
    made = job.describe() | {
        "format": options.container,
        "shard_size": options.shard_size,
        "libraries": {name: version(name) for name in _LIBRARIES},
    }
    if (manifest_path := out / MANIFEST_NAME).exists():
        manifest = Manifest.read(out)
        is_current = job.changed_at <= manifest_path.stat().st_mtime
        if is_current and hash_json(manifest.made) == hash_json(made):
            _log.info("%s already holds exactly this data.", out)
            remove_staging(out)
            return manifest
    staging = Staging(out, plan=hash_json([made, job.changed_at]))
    try:
        tasks = _plan_tasks(job, staging, options)
        try:
            _run(job, tasks, options)
        except _Unusable:
            message = _explain_rejects(job, tasks, options)
            staging.discard()
            raise ShardlineError(message) from None
        receipts = [receipt for task in tasks if (receipt := task.receipt())]
        shards = [shard for task_shards, _ in receipts for shard in task_shards]
        rejected = sum(count for _, count in receipts)
        _join_rejects(tasks, staging.folder / REJECTS_NAME)
        fields = settle_shapes(job.fields, shards, staging)
        return staging.publish(
            Manifest(job.kind, options.container, fields, job.columns, shards, rejected, made)
        )
    finally:
        staging.release()


def _task_ranges(job: Job, bytes_per_sample: float, options: PackOptions) -> list[range]:
    """Chosen from the input alone, so that the bytes never depend on the number of workers."""
    if options.in_place:
        return [positions for _, positions in options.in_place]
    count, per_shard = len(job), max(1, int(options.shard_size / max(1, bytes_per_sample)))
    work = job.steps if isinstance(job, Sequences) else count
    tasks = max(math.ceil(count / per_shard), min(_MIN_TASKS, count, work // _MIN_TASK_INPUTS))
    return [range(*ends) for ends in pairwise(count * i // tasks for i in range(tasks + 1))]


def _plan_tasks(job: Job, staging: Staging, options: PackOptions) -> list[Task]:
    bytes_per_sample = sample_bytes(job, options.container)
    written = sum(path.stat().st_size for path in staging.work_files())
    try:
        size = dataset_bytes(len(job), bytes_per_sample)
        check_space(job, options.container, size, written, staging.out)
    except ShardlineError:
        if not any(path.name.startswith("task") for path in staging.work_files()):
            staging.discard()
        raise
    tasks = []
    for number, positions in enumerate(_task_ranges(job, bytes_per_sample, options)):
        prefix = staging.folder / f"task-{number}"
        open_shards: Callable[[], ShardSeries | InPlaceShard]
        if options.in_place:
            tar, out = options.in_place[number][0], staging.out
            open_shards = partial(InPlaceShard, prefix, tar, out, job.fields, job.columns)
        else:
            # The estimate may be low. Slack keeps a task from spilling into a tiny second shard.
            limit = options.shard_size * 5 // 4
            open_shards = partial(
                ShardSeries, prefix, options.container, job.fields, job.columns, limit
            )
        tasks.append(Task(job, positions, prefix, open_shards))
    return tasks


def _allowed_rejects(job: Job, options: PackOptions) -> int:
    limit = options.max_rejects
    return min(len(job) - 1, limit if isinstance(limit, int) else int(limit * len(job) + 1e-9))


def _run(job: Job, tasks: list[Task], options: PackOptions) -> None:
    receipts = [task.receipt() for task in tasks]
    to_run = [task for task, receipt in zip(tasks, receipts, strict=True) if receipt is None]
    if len(to_run) < len(tasks):
        _log.info("Continuing: %d of %d tasks are done.", len(tasks) - len(to_run), len(tasks))
    done = len(job) - sum(len(task.positions) for task in to_run)
    allowance = _allowed_rejects(job, options)
    with tqdm(total=len(job), initial=done, desc="Packing", unit=" samples", disable=None) as bar:

        def report(done: int, rejected: int) -> None:
            nonlocal allowance
            bar.update(done)
            allowance -= rejected
            if allowance < 0:
                raise _Unusable

        report(0, sum(receipt[1] for receipt in receipts if receipt))
        run_tasks(to_run, options.workers, report)


def _join_rejects(tasks: list[Task], path: Path) -> None:
    with path.open("wb") as joined:
        for task in tasks:
            with task.rejects_path.open("rb") as part:
                shutil.copyfileobj(part, joined)
    sync_file(path)


def _explain_rejects(job: Job, tasks: list[Task], options: PackOptions) -> str:
    counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for task in tasks:
        if task.rejects_path.exists():
            for line in task.rejects_path.read_bytes().splitlines():
                reject = json.loads(line)
                kind = reject["reason"].partition(":")[0]
                counts[kind] += 1
                examples.setdefault(kind, f"{reject['source']}: {reject['reason']}")
    if counts.total() == len(job):
        advice = "Mend the source."
    else:
        allowed = _allowed_rejects(job, options)
        advice = f"--max-rejects allows {allowed:,}. Mend the source, or raise it."
    if job.kind == "webdataset":
        advice += " --keep-bytes EXTENSION takes a member as it is."
    reasons = "".join(f"\n  {n:,} like {examples[kind]}" for kind, n in counts.most_common(10))
    return (
        f"Nothing was packed: {counts.total():,} of {len(job):,} were rejected. {advice}{reasons}"
    )
