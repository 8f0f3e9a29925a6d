"""The order is known, so what will be read soon can be fetched now."""

import logging
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Protocol

import numpy as np

from ..base.arrays import pieces_of
from ..base.stopping import Stop, holding
from ..errors import ShardlineError
from ..store.fetching import Fetcher
from ..store.shards import MAX_MAPPED_SHARDS
from .fetch_choice import Needs, reads_ranges
from .plan import Plan

_DOWNLOADS = 8  # At once.
_STRETCHES = 4  # Ahead, at most.
_MOVES_IN_USE = 3  # The loads that started at the last few positions may still be running.
_PROBES = 256  # Positions that are looked at, to find the shards of a stretch.
_BYTES_AHEAD = 128 << 20
_REQUESTS_AHEAD = 512
_LOADS_AHEAD = 64
_LOADS_ADDED = 4  # For each one that is taken, so that the first does not wait for them all.

_log = logging.getLogger(__name__)


class Downloads(Protocol):
    """For one loop. Whoever then needs the data reports any failure."""

    def advance(self, starts: range) -> Fetcher:
        """Called as these batches start to load, on any thread. Gives what they read through."""

    def close(self) -> None: ...


def start_downloads(plan: Plan, epoch: int, starts: range, check: bool) -> Downloads | None:
    needs, store = Needs.of(plan, check), plan.view.store
    if store.is_here(needs.has_data)[needs.used].all():
        return None
    if reads_ranges(plan, needs, epoch):
        _log.info("Reading %s by range in epoch %d.", store.folder, epoch)
        return RangeDownloads(plan, epoch, starts, check)
    return ShardDownloads(plan, needs, epoch)


class RangeDownloads:
    """Keeps the next loads' requests under way. Their values are held in memory, and not cached."""

    def __init__(self, plan: Plan, epoch: int, starts: range, check: bool) -> None:
        self._plan, self._epoch, self._check = plan, epoch, check
        self._fields = plan.view.row_fields(plan.fields)
        self._unasked = starts
        self._ahead: dict[range, Fetcher] = {}
        self._lock = threading.Lock()

    def advance(self, starts: range) -> Fetcher:
        with holding(self._lock):
            pieces = pieces_of(self._unasked, len(starts))
            for added, piece in enumerate(pieces):
                if piece[0] > starts[0] and (added >= _LOADS_ADDED or self._is_full()):
                    break
                self._ahead[piece] = self._ask(piece)
                self._unasked = self._unasked[len(piece) :]
            return self._ahead.pop(starts, None) or self._fetcher()

    def close(self) -> None:
        self._unasked = range(0)
        for fetcher in list(self._ahead.values()):
            fetcher.cancel()

    def _is_full(self) -> bool:
        ahead = self._ahead.values()
        size, requests = sum(x.size for x in ahead), sum(x.requests for x in ahead)
        is_full = size >= _BYTES_AHEAD or requests >= _REQUESTS_AHEAD or len(ahead) >= _LOADS_AHEAD
        return is_full and len(ahead) > 1

    def _ask(self, starts: range) -> Fetcher:
        view, fetcher = self._plan.view, self._fetcher()
        with suppress(ShardlineError, OSError):
            read = view.read(self._plan.own_rows(self._epoch, starts)[0])
            fetcher.ask(view.rows(read, self._fields, fetcher).values())
        return fetcher

    def _fetcher(self) -> Fetcher:
        return Fetcher(self._plan.view.store, "ranges", self._check)


class ShardDownloads:
    """Fills the cache with the next shards, or with their indexes if those hold every value."""

    def __init__(self, plan: Plan, needs: Needs, epoch: int) -> None:
        self._view, self._order, self._epoch = plan.view, plan.order, epoch
        self._store = store = plan.view.store
        assert store.cache is not None
        rank, world_size, at_once = plan.rank, plan.world_size, needs.at_once
        self._stretch, self._stretches = needs.stretch, _STRETCHES
        self._has_data, self._check = needs.has_data, needs.check
        self._room: int | None = None  # In shards, if the cache cannot hold them all.
        if needs.has_data and store.remote_size > store.cache.limit:
            what = f"Reading {store.folder} in this order, {at_once} whole shards at a time,"
            store.cache.require(at_once * store.largest_shard, what)
            store.max_mapped = min(MAX_MAPPED_SHARDS, max(store.max_mapped, at_once))
            self._room = room = store.cache.limit // store.largest_shard
            self._stretches = max(0, min(_STRETCHES, (room - store.max_mapped) // at_once))
        self._probes = rank + world_size * np.arange(
            max(1, min(_PROBES, self._stretch // 4 // world_size))
        )
        self._world_size = world_size
        self._position: int | None = None
        self._asked: set[int] = set()
        self._recent: deque[list[int]] = deque(maxlen=_MOVES_IN_USE)
        self._lock = threading.Lock()
        self._stop = Stop()
        self._threads = ThreadPoolExecutor(_DOWNLOADS, "shardline-download", self._stop.adopt)

    def advance(self, starts: range) -> Fetcher:
        with self._lock:
            if self._position is None or starts[0] >= self._position + self._stretch // 8:
                self._move_to(starts[0])
        return Fetcher(self._store, "shards", self._check)

    def _move_to(self, position: int) -> None:
        self._position, needed = position, self._needed(position, self._stretches)
        if self._room is not None:  # Fetch nothing early in place of a shard that is in use.
            self._recent.append(self._needed(position, 0))
            in_use = set().union(*self._recent)
            later = [number for number in needed if number not in in_use]
            needed = [*self._recent[-1], *in_use, *later[: max(0, self._room - len(in_use))]]
        for number in self._asked.intersection(needed):  # Or the next downloads may evict it.
            self._store.keep_cached(number)
        for number in needed:
            if number not in self._asked and not self._stop.is_set():
                self._asked.add(number)
                self._threads.submit(self._store.download, number, self._has_data)

    def _needed(self, position: int, stretches: int) -> list[int]:
        """The remote shards of this stretch and of so many ahead, soonest first."""
        ahead = np.arange(stretches + 1) * self._stretch // self._world_size
        positions = (position + ahead[:, None] * self._world_size + self._probes).ravel()
        samples = self._order.samples(self._epoch, positions[positions < self._order.size])
        shards = self._view.shards(samples)
        return list(dict.fromkeys(shards[self._store.is_remote[shards]].tolist()))

    def close(self) -> None:
        with self._lock:
            self._stop.set()
        self._threads.shutdown(cancel_futures=True)
