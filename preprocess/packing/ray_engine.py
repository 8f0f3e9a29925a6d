"""Run packing tasks on a Ray cluster, whose nodes see the same sources and output folder."""

import io
import logging
import os
import pickle
import platform
import shutil
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...pipeline.base.extras import missing_extra
from ...pipeline.errors import ShardlineError
from ..reading.listing import is_listing
from .tasks import Task

_log = logging.getLogger(__name__)


def run_tasks_on_ray(tasks: Sequence[Task], report: Callable[[int, int], None]) -> None:
    """On the cluster at $RAY_ADDRESS, or the one that runs here, or else a new one."""
    if not find_spec("ray"):
        raise missing_extra("--engine ray needs Ray", "ray")
    if not tasks:
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    is_ours = not ray.is_initialized()
    try:
        ray.init(ignore_reinit_error=True, log_to_driver=False, logging_level="WARNING")
    except ConnectionError as error:
        raise ShardlineError(f"Cannot reach the Ray cluster: {error}") from error
    running: list[Any] = []
    try:
        job = tasks[0].job
        shared = ray.put(_with_shared_listings(job, tasks[0].prefix.parent))
        sources = [name for name in job.provenance.get("sources", []) if "://" not in name]
        gpus = _gpus_of_a_task(job.computes_on, ray.cluster_resources().get("GPU", 0))
        run = ray.remote(num_cpus=1, num_gpus=gpus, scheduling_strategy="SPREAD")(_run)
        running = [
            run.remote(
                shared, sources, task.positions, task.prefix, task.open_writer, task.first_key
            )
            for task in tasks
        ]
        while running:
            finished, running = ray.wait(running)
            report(*ray.get(finished[0]))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError as error:
        cause = str(error).splitlines()[0]
        raise ShardlineError(f"Ray failed: {cause} Run the command again to continue.") from error
    finally:
        for task in running:
            ray.cancel(task, force=True)
        if is_ours:
            ray.shutdown()


def _gpus_of_a_task(device: str, in_cluster: float) -> int:
    """Without one of its own, a task lands on a node that has none, or all share the first."""
    if not device.startswith("cuda"):
        return int(device == "auto" and in_cluster > 0)
    if device not in ("cuda", "cuda:0"):
        raise ShardlineError(f"Ray chooses each task's GPU, so give --device cuda, not {device}.")
    if not in_cluster:
        _log.warning("The Ray cluster has no GPU, so the tasks wait until one joins.")
    return 1


def _run(job: bytes, sources: list[str], positions: range, prefix: Path, *rest: Any) -> list[int]:
    if missing := [path for path in [str(prefix.parent), *sources] if not os.path.exists(path)]:
        raise ShardlineError(
            f"The Ray node {platform.node()} cannot see {missing[0]}. Every node needs the sources "
            "and the output folder at the same paths."
        )
    # This is the driver's own object on its way to a worker, as with a process pool.
    receipt = Task(pickle.loads(job), positions, prefix, *rest).run(lambda done, rejected: None)
    return [len(positions), receipt.rejected]


def _with_shared_listings(job: object, folder: Path) -> bytes:
    """A job's listings are in this machine's temporary folder, so it goes out with copies."""

    class Relocating(pickle.Pickler):
        def reducer_override(self, value: object) -> Any:
            if isinstance(value, Path) and is_listing(value):
                return Path, (str(shutil.copyfile(value, folder / f"listing-{value.name}")),)
            return NotImplemented

    file = io.BytesIO()
    Relocating(file).dump(job)
    return file.getvalue()
