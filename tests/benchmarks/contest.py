"""Time loaders in turns, each in a process of its own, so that one's fault spares the others."""

import multiprocessing
import os
import statistics
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import replace

from .contestant import serve
from .processes import abort, memory
from .turns import is_peer, rates_table, worker_counts

_TURN_SECONDS = 1.0
_TRIAL_ROUNDS = 2


def contest(workload, contestants, rounds):
    """A row for each of `contestants`, by name. The first is ours.

    A peer has the number of workers that was fastest in a trial, whose turns do not count.
    """
    with _runners() as runners:
        for name, contestant in contestants.items():
            print(f"Preparing {name} ({workload.storage})", file=sys.stderr)
            runners.append(_fastest(name, contestant, workload))
        _take_turns(runners, rounds)
        for runner in _working(runners):
            runner.measure_memory()
    return [runner.result() for runner in runners]


def _fastest(name, contestant, workload):
    """The contestant, ready. A peer has the best of several numbers of workers."""
    counts = worker_counts(workload.threads) if is_peer(name) else [workload.threads]
    counts = sorted({min(n, getattr(contestant, "most_workers", n)) for n in counts}, reverse=True)
    with _runners() as tried:
        for count in counts:
            work = replace(workload, threads=count)
            tried.append(_Runner(multiprocessing.get_context("spawn"), name, contestant, work))
            tried[-1].answer()
        if len(tried) > 1:
            _take_turns(tried, _TRIAL_ROUNDS)
        trial = {each.row["workers"]: each.result()["samples_per_second"] or 0 for each in tried}
        best = tried.pop(counts.index(max(trial, key=trial.get)))
    best.row |= {"turns": [], "trial": trial if tried else None}
    return best


def _take_turns(runners, rounds):
    if hasattr(os, "sync"):
        os.sync()  # Or the kernel would be writing files back during someone's turn.
    for _ in range(rounds):
        for runner in _working(runners):
            time.sleep(0.2)  # Lets the last contestant's threads fall idle.
            runner.take_turn(_TURN_SECONDS)


def quick_contest(workload, contestants, rounds, turn_seconds, seconds):
    """The same within `seconds`: all get ready at once, and late rounds may be left out.

    Forked processes share pages, so their memory is not measured.
    """
    start = time.monotonic()
    end = start + seconds
    with _runners() as runners:
        runners.extend(_Runner(forked_context(), *each, workload) for each in contestants.items())
        for runner in runners:
            runner.answer(start + 0.7 * seconds)
        for _ in range(rounds):
            for runner in _working(runners):
                time.sleep(turn_seconds / 5)
                if (now := time.monotonic()) + 2 * runner.longest_turn < end:
                    runner.take_turn(turn_seconds, min(end, now + seconds / 4))
    return [runner.result() for runner in runners]


def forked_context():
    """Its processes start at once, forked from one that has imported torch but not used CUDA."""
    multiprocessing.set_forkserver_preload(["torch", "numba"])
    return multiprocessing.get_context("forkserver")


def has_failed(rows):
    return any((row["problem"] or "").startswith("FAILED") for row in rows)


def table(rows):
    turns = {row["loader"]: [turn["samples_per_second"] for turn in row["turns"]] for row in rows}
    ran = {row["loader"]: row for row in rows if not row["problem"]}
    details = {
        "Workers": {n: str(row["workers"]) for n, row in ran.items()},
        "CPU µs each": {n: f"{row['cpu_seconds_per_sample'] * 1e6:,.1f}" for n, row in ran.items()},
    }
    if any("peak_memory" in row for row in rows):
        details["Peak MB"] = {n: f"{row['peak_memory'] / 1e6:,.0f}" for n, row in ran.items()}
    return rates_table(turns, "Samples/s", details, {row["loader"]: row["problem"] for row in rows})


class _Runner:
    def __init__(self, context, name, contestant, workload):
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=serve, args=(far_end, contestant, workload))
        self.process.start()
        far_end.close()
        self.row = {"loader": name, "workers": workload.threads, "problem": None, "turns": []}
        self.longest_turn = 0

    def ask(self, seconds):
        with suppress(OSError):  # It has died, which `answer` reports.
            self.pipe.send(seconds)

    def answer(self, deadline=None):
        try:
            if self.pipe.poll(deadline and max(0, deadline - time.monotonic())):
                answer = self.pipe.recv()
            else:
                abort(self.process.pid)
                answer = "FAILED: it did not answer in time"
        except (EOFError, OSError):
            self.process.join(2)
            answer = f"FAILED: its process ended with status {self.process.exitcode}"
        if isinstance(answer, str):
            self.row |= {"problem": answer, "turns": []}
        return answer

    def take_turn(self, seconds, deadline=None):
        start = time.monotonic()
        self.ask(seconds)
        if isinstance(turn := self.answer(deadline), dict):
            self.row["turns"].append(turn)
        self.longest_turn = max(self.longest_turn, time.monotonic() - start)

    def measure_memory(self):
        """During a turn of its own, since looking slows a process."""
        self.ask(_TURN_SECONDS)
        peak = 0
        while not self.pipe.poll(0.1):
            peak = max(peak, memory(self.process.pid))
        self.answer()
        self.row["peak_memory"] = peak

    def result(self):
        row, turns = dict(self.row), self.row["turns"]
        if not (turns or row["problem"]):
            row["problem"] = "FAILED: no time was left for it"
        for key in ("samples_per_second", "cpu_seconds_per_sample"):
            row[key] = statistics.median(turn[key] for turn in turns) if turns else None
        return row


def _working(runners):
    return [runner for runner in runners if not runner.row["problem"]]


@contextmanager
def _runners():
    runners = []
    try:
        yield runners
    finally:
        for runner in runners:
            runner.ask(0)
        deadline = time.monotonic() + 5
        for runner in runners:
            runner.process.join(max(0, deadline - time.monotonic()))
            if runner.process.is_alive():
                abort(runner.process.pid)
