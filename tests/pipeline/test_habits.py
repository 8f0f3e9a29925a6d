"""A loader behaves as users of PyTorch and of Python expect, also when it is treated roughly.

SHARDLINE_SOAK=1 raises the counts to 500 forks, 1,000 interrupts and 1,000 dropped iterators.
"""

import copy
import gc
import io
import os
import pickle
import random
import signal
import sys
import threading
import time
import weakref

import numpy as np
import pytest
import torch

from shardline.pipeline import Dataset, Loader, ShardlineError
from shardline.pipeline.loader import loads_of
from shardline.pipeline.transforms import Flip
from tests.support import picture, words, write

ROUNDS = 1000 if os.environ.get("SHARDLINE_SOAK") else 40

posix = pytest.mark.skipif(os.name != "posix", reason="it needs fork and signals")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return Dataset(write(tmp_path_factory.mktemp("habits") / "d", words(40), shard_size=30_000))


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """Its batches come from the pool, and its epochs last some milliseconds."""
    samples = [{"image": picture(i, 64, 64), "number": i} for i in range(50)]
    data = Dataset(write(tmp_path_factory.mktemp("habits") / "d", samples, shard_size=50_000))
    return data.take(np.arange(2000) % 50)


def indexes(loader):
    return [batch["index"].tolist() for batch in loader]


def epochs(data, count):
    loader = Loader(data, 8)
    return [indexes(loader) for _ in range(count)]


def loading_threads():
    return [each for each in threading.enumerate() if each.name.startswith("shardline-loader")]


def test_restart_makes_each_loop_a_new_epoch_unless_a_state_was_loaded(data):
    expected, loader = epochs(data, 3), Loader(data, 8, restart=True)
    next(iter(loader))
    state = loader.state_dict()
    assert [indexes(loader), indexes(loader)] == expected[1:]
    loader.load_state_dict(state)
    assert indexes(loader) == expected[0][1:]


def test_set_epoch_keeps_only_a_state_that_has_just_been_loaded(data):
    expected, loader = epochs(data, 3), Loader(data, 8)
    loader.sampler.set_epoch(1)
    next(iter(loader))
    state = loader.state_dict()
    for epoch, rest in [(1, expected[1][1:]), (2, expected[2])]:
        loader.load_state_dict(state)
        loader.set_epoch(epoch)
        assert indexes(loader) == rest
    loader.load_state_dict(state)
    next(iter(loader))
    loader.set_epoch(1)
    assert indexes(loader) == expected[1]
    assert (loader.dataset, loader.batch_size) == (data, 8)
    loader.dataset = loader.batch_size = loader.sampler = "a subclass's own"
    assert indexes(loader) == expected[2]


@pytest.mark.parametrize(
    ("options", "count"),
    [({"shuffle": False}, 1), ({}, 0), ({"shuffle": False, "restart": False}, 0)],
)
def test_continuing_an_unshuffled_pass_unasked_is_warned_of_once(data, options, count, caplog):
    loader = Loader(data, 8, **options)
    loader.load_state_dict(loader.state_dict() | {"position": 8})
    next(iter(loader))
    assert "restart=True" not in caplog.text
    next(iter(loader))
    assert len(indexes(loader)) == 2
    next(iter(loader))
    next(iter(loader))
    assert caplog.text.count("restart=True") == count


def test_two_live_loops_are_refused_and_a_copy_has_its_own_place(data):
    loader = Loader(data, 8)
    with pytest.raises(ShardlineError, match=r"newer loop.*copy\.copy"):
        list(zip(loader, loader, strict=True))
    pairs = list(zip(loader, copy.copy(loader), strict=True))
    assert len(pairs) == 3
    assert all(ours["index"].equal(theirs["index"]) for ours, theirs in pairs)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.parametrize("options", [{"blocks": (2, 1)}, {"weights": "number"}, {"resident": True}])
def test_a_copy_in_mid_loop_gives_the_rest(data, duplicate, options):
    batches = iter(
        loader := Loader(data.where("number > 2"), 8, transforms=[Flip("image")], **options)
    )
    next(batches)
    other = duplicate(loader)
    for ours, theirs in zip(batches, other, strict=True):
        assert ours["image"].equal(theirs["image"])
    assert other.state_dict() == loader.state_dict()


def test_reprs_slices_and_masks(data, long):
    assert "5 batches of 8 from <Dataset of 40 samples" in repr(Loader(data, 8))
    mix = repr(Dataset.mix([data, long]))
    assert all(repr(each).split(" in ")[1][:-1] in mix for each in (data, long))
    for chosen in (slice(3), slice(-4, None), slice(None, None, -7), slice(5, 2), slice(30, 99)):
        assert [sample["number"] for sample in data[chosen]] == list(range(40))[chosen]
    assert data.take(np.arange(40) % 13 == 0).column("number").to_pylist() == [0, 13, 26, 39]
    with pytest.raises(ShardlineError, match="mask of 40 booleans"):
        data.take([True, False])


@pytest.mark.parametrize("resident", [False, True])
def test_each_batch_of_a_bundle_is_a_tensor_of_its_own(tmp_path, resident):
    samples = [{"x": np.full(1000, i, np.float32)} for i in range(200)]
    batches = iter(loader := Loader(Dataset(write(tmp_path / "d", samples)), 8, resident=resident))
    assert loads_of(loader).bundle_size() > 3
    model = torch.nn.Linear(1000, 1)
    sum(model(next(batches)["x"].div_(255)).sum() for _ in range(2)).backward()
    torch.save(next(batches), file := io.BytesIO())
    assert 32_000 < file.tell() < 36_000


def ends_well(child, seconds=60):
    deadline = time.monotonic() + seconds
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if time.monotonic() > deadline:
            os.kill(child, signal.SIGKILL)
        time.sleep(0.002)
    return ended[1] == 0


def fork_and_check(check):
    if child := os.fork():
        return ends_well(child)
    try:
        os._exit(0 if check() else 1)
    finally:
        os._exit(2)


@posix
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_child_that_is_forked_during_a_loop_can_read(tmp_path, web, is_remote):
    folder = write(tmp_path / "d", words(200), shard_size=60_000)
    for number in range(ROUNDS // 20):
        cache = {"cache_dir": tmp_path / f"cache{number}"}
        data = Dataset(f"{web.url}/d", **cache) if is_remote else Dataset(folder)
        loader = Loader(data, 4, seed=number, transforms=[Flip("image")])
        for _ in zip(range(5), loader, strict=False):
            assert fork_and_check(lambda: [x["number"] for x in data[::7]] == [*range(0, 200, 7)])  # noqa: B023


@posix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_inherits_no_held_lock_and_cannot_continue_the_loop(data):
    from shardline.pipeline.dataset import view_of

    def is_refused():
        with pytest.raises(ShardlineError, match="forked process"):
            list(batches)
        return len(indexes(Loader(data, 8))) == 5

    next(batches := iter(Loader(data, 2, transforms=[Flip("image")])))
    with view_of(data).store._lock:
        assert fork_and_check(is_refused)


@posix
@pytest.mark.parametrize("is_broken_off", [False, True])
def test_no_interrupt_is_lost_and_no_thread_is_left(long, is_broken_off, monkeypatch):
    ignored, delays = [], random.Random(0)
    monkeypatch.setattr(sys, "unraisablehook", ignored.append)
    loader = Loader(long, 8, transforms=[Flip("image")])
    indexes(loader)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(ROUNDS // 2):
            with pytest.raises(KeyboardInterrupt):  # noqa: PT012
                signal.setitimer(signal.ITIMER_REAL, delays.uniform(0.001, 0.03))
                deadline = time.monotonic() + 10
                while time.monotonic() < deadline:
                    assert not ignored, ignored[0].object
                    for number, _ in enumerate(loader):
                        if is_broken_off and number == 20:
                            break
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert not ignored
    indexes(loader)
    assert len(indexes(loader)) == 250
    assert not loading_threads()


def test_a_loop_frees_its_threads_where_no_interrupt_can_strike(long):
    def note_when_freed(threads):
        for thread in threads:
            weakref.finalize(thread, lambda: freed_on.append(threading.get_ident()))

    loader, freed_on = Loader(long, 8, workers=2, transforms=[Flip("image")]), []
    for _ in range(3):
        next(batches := iter(loader))
        note_when_freed(loading_threads())
        del batches
    assert len(freed_on) == 4
    assert threading.get_ident() not in freed_on


def test_iterators_that_are_dropped_in_cycles_leave_no_thread(long, monkeypatch):
    def collecting(batch):
        gc.collect(0)  # So that some are closed on a loading thread, even on their own.
        return batch

    ignored, most = [], 0
    monkeypatch.setattr(sys, "unraisablehook", ignored.append)
    shared = Loader(long, 8, transforms=[collecting])
    for number in range(ROUNDS):
        cycle = [iter(shared if number % 10 else copy.copy(shared))]
        cycle.append(cycle)
        next(cycle[0])
        del cycle
        most = max(most, len(loading_threads()))
    gc.collect()
    for thread in loading_threads():
        thread.join(30)
    assert most <= 4 + ROUNDS // 5  # Only the copies' loops have to wait for the collector.
    assert not ignored
    assert not loading_threads()
