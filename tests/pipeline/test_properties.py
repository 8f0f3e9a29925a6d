"""Promises that hold for any sizes, tried on seeded random ones."""

import json

import numpy as np
import pytest

from shardline.pipeline import Dataset, Field, Loader
from tests.support import CONTAINERS, write


def random_episodes(path, random):
    """Each step holds its episode's number and its own."""
    lengths = random.integers(1, 30, random.integers(1, 12))
    samples = [{"steps": 100 * n + np.arange(length)} for n, length in enumerate(lengths)]
    options = {"format": str(random.choice(CONTAINERS)), "shard_size": random.integers(300, 9000)}
    return Dataset(write(path, samples, {"steps": Field("sequence")}, **options)), lengths


def global_batches(data, size, ranks, epochs, state=None, **options):
    per_rank = []
    for rank in range(ranks):
        loader = Loader(data, size // ranks, rank=rank, world_size=ranks, workers=0, **options)
        if state:
            loader.load_state_dict(json.loads(json.dumps(state)))
        per_rank.append(
            [
                list(zip(*(batch[x].tolist() for x in ("index", "seed", "steps")), strict=True))
                for _ in range(epochs)
                for batch in loader
            ]
        )
    return [
        [row for rows in zip(*batches, strict=True) for row in rows if row[0] >= 0]
        for batches in zip(*per_rank, strict=True)
    ]


@pytest.mark.parametrize("seed", range(20))
def test_windows_cover_each_step_once_and_never_span_episodes(tmp_path, seed):
    random = np.random.default_rng(seed)
    data, lengths = random_episodes(tmp_path / "d", random)
    length = int(random.integers(1, 35))
    stride, last = int(random.integers(1, length + 1)), str(random.choice(["align", "pad"]))
    fresh = []
    for window in data.windows(length, stride, last=last):
        real = window["steps"][window["mask"]].tolist()
        assert real == list(range(real[0], real[0] + len(real)))
        assert real[0] % 100 == window["_start"]
        assert not window["steps"][len(real) :].any()
        fresh += real[window["_repeated"] :]
    assert fresh == [100 * n + step for n, steps in enumerate(lengths) for step in range(steps)]


@pytest.mark.parametrize("seed", range(20))
def test_an_epoch_has_each_sample_once_and_resumes_anywhere_on_any_ranks(tmp_path, seed):
    random = np.random.default_rng(seed)
    data = random_episodes(tmp_path / "d", random)[0].windows(*random.integers(1, 6, 2).tolist())
    size = 6 * int(random.integers(1, 4))
    options = {"seed": int(random.integers(2**40)), "shuffle": bool(seed % 4)}
    before, after = random.choice([1, 2, 3, 6], 2).tolist()
    unbroken = global_batches(data, size, 1, 4, **options)
    loader = Loader(data, size // before, rank=before - 1, world_size=before, **options)
    epoch = sorted((row[0], row[2]) for batch in unbroken[: len(loader)] for row in batch)
    assert epoch == [(n, window["steps"].tolist()) for n, window in enumerate(data)]
    states = [loader.state_dict() for _ in range(2) for _ in loader]
    done = int(random.integers(len(states))) + 1
    resumed = global_batches(data, size, after, 2, states[done - 1], **options)
    assert len(resumed) > len(loader)
    assert resumed == unbroken[done : done + len(resumed)]
