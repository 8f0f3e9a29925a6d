"""Compute results ahead of their use, in order.

Ctrl-C can strike between any two lines of Python, also inside the locks of `concurrent.futures`,
and leave one held. So the threads talk only through `SimpleQueue`, which is written in C.
"""

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from itertools import islice
from queue import SimpleQueue
from typing import Any, TypeVar

from ..errors import ShardlineError
from .stopping import Stop

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_Job = tuple[Any, SimpleQueue[list[Any]]]  # An item, and where its result and error go.

_NAME = "shardline-loader"
_PATIENCE = 2  # Seconds to wait for threads to end. One that is still at work then ends later.

_running: dict[int, Callable[[], None]] = {}  # What stops each prefetch, by its queue's id.
# Freeing a Thread runs a callback that would swallow a Ctrl-C, so a later worker frees these.
_ended: list[threading.Thread] = []


def prefetch(
    function: Callable[[_Item], _Result], items: Iterable[_Item], workers: int
) -> Generator[_Result, None, None]:
    """Like `map`, on `workers` threads. Closing the generator ends them."""
    if workers == 0:
        yield from map(function, items)
        return
    items, jobs, process = iter(items), SimpleQueue[_Job | None](), os.getpid()
    depth = workers + (workers + 1) // 2  # Any deeper, and batches leave the CPU's cache unread.
    threads: list[threading.Thread] = []
    waits = Stop()

    def submit(item: _Item) -> SimpleQueue[list[Any]]:
        jobs.put((item, outbox := SimpleQueue[list[Any]]()))
        return outbox

    def stop() -> None:
        _running.pop(id(jobs), None)
        waits.set()
        jobs.put(None)
        # The collector may close a generator on any thread, even on one of its own.
        if threading.current_thread() not in threads:
            end = time.monotonic() + _PATIENCE
            for thread in threads:
                thread.join(max(0, end - time.monotonic()))
        _ended.extend(threads)

    try:
        _running[id(jobs)] = stop
        for number in range(workers):
            name = f"{_NAME}-{number}"
            thread = threading.Thread(None, _work, name, (function, jobs, waits), daemon=True)
            thread.start()
            threads.append(thread)
        ahead = deque(map(submit, islice(items, depth)))
        while ahead:
            if os.getpid() != process:
                raise ShardlineError("A loop cannot go on in a forked process. Start a new one.")
            outcome = ahead.popleft().get()
            if outcome[1] is not None:
                raise outcome.pop()
            ahead.extend(map(submit, islice(items, 1)))
            yield outcome.pop(0)  # Not kept here, so that its buffer can be reused sooner.
    finally:
        stop()


def _work(function: Callable[[Any], object], jobs: SimpleQueue[_Job | None], waits: Stop) -> None:
    waits.adopt()
    _ended.clear()
    while (job := jobs.get()) and id(jobs) in _running:
        try:
            job[1].put([function(job[0]), None])
        except BaseException as error:
            job[1].put([None, error])
        del job
    jobs.put(None)  # For the next thread.


@atexit.register
def _stop_all() -> None:
    """Python ends a daemon thread wherever it is, which inside PyTorch aborts the process."""
    for stop in list(_running.values()):
        stop()
