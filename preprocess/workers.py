"""Run packing tasks in this process or in several."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import (
    FIRST_EXCEPTION,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    wait,
)
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

from ..pipeline.errors import ShardlineError
from .tasks import Task

_CONTEXT = multiprocessing.get_context("spawn")
_DONE, _REJECTED, _STOP = range(3)
_counters: Any = None  # In a worker: shared with the parent.


class _Stopped(Exception):
    pass


def run_tasks(tasks: Sequence[Task], workers: int, report: Callable[[int, int], None]) -> None:
    """`report` hears of further inputs done and rejected. If it raises, all tasks stop."""
    if min(workers, len(tasks)) <= 1:
        for task in tasks:
            task.run(report)
        return
    counters = _CONTEXT.Array("q", 3)
    with process_pool(min(workers, len(tasks)), counters) as pool:
        try:
            running = {pool.submit(task.run, _count) for task in tasks}
            while running:
                finished, running = wait(running, timeout=0.1, return_when=FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                _pass_on(counters, report)
        finally:
            counters.get_obj()[_STOP] = 1


class _Pool(ProcessPoolExecutor):
    def submit(self, *args: Any, **kwargs: Any) -> Future[Any]:
        """Workers start here and inherit the block, so Ctrl-C cannot catch one in its imports."""
        if not hasattr(signal, "pthread_sigmask"):
            return super().submit(*args, **kwargs)
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return super().submit(*args, **kwargs)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def process_pool(workers: int, counters: Any = None) -> Iterator[Executor]:
    """For one worker, a thread will do."""
    pool = (
        _Pool(workers, _CONTEXT, _start_worker, (counters,))
        if workers > 1
        else ThreadPoolExecutor(1)
    )
    try:
        yield pool
    except BrokenProcessPool as error:
        raise ShardlineError(
            "A packing worker died, perhaps for lack of memory. "
            "Run the command again to continue, with fewer --workers."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _pass_on(counters: Any, report: Callable[[int, int], None]) -> None:
    lock, values = counters.get_lock(), counters.get_obj()
    if lock.acquire(timeout=1):  # A worker that was killed may hold it for ever.
        done, rejected = values[_DONE], values[_REJECTED]
        values[_DONE] = values[_REJECTED] = 0
        lock.release()
        report(done, rejected)


def _start_worker(counters: Any) -> None:
    global _counters
    _counters = counters
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides when to stop.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """An orphan would go on writing into the folder that a rerun now owns."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _count(done: int, rejected: int) -> None:
    with _counters.get_lock():
        _counters[_DONE] += done
        _counters[_REJECTED] += rejected
        if _counters[_STOP]:
            raise _Stopped
