import json
import threading

import numpy as np
import pytest
import torch

from shardline.pipeline import Dataset, Field, Loader, ShardlineError
from shardline.pipeline.transforms import Normalize
from tests.support import BACKENDS, picture, words, write


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Shards of 10, 10 and 6 samples."""
    return Dataset(write(tmp_path_factory.mktemp("data") / "d", words(26), shard_size=57_000))


def rows(batch):
    return list(zip(batch["index"].tolist(), batch["seed"].tolist(), batch["text"], strict=True))


def global_batches(data, global_batch, world_size, state=None, epochs=1, **options):
    """Each global batch, put together again from what the ranks get."""
    per_rank = []
    for rank in range(world_size):
        loader = Loader(
            data, global_batch // world_size, rank=rank, world_size=world_size, **options
        )
        if state:
            loader.load_state_dict(json.loads(json.dumps(state)))
        per_rank.append([rows(batch) for _ in range(epochs) for batch in loader])
    return [
        [row for together in zip(*batches, strict=True) for row in together if row[0] >= 0]
        for batches in zip(*per_rank, strict=True)
    ]


def loader_threads():
    return [thread for thread in threading.enumerate() if "shardline" in thread.name]


def test_an_epoch_has_each_sample_once_and_the_next_is_in_another_order(data):
    loader = Loader(data, 8)
    first, second = list(loader), list(loader)
    assert [len(batch["text"]) for batch in first] == [8, 8, 8, 2]
    assert len(loader) == 4
    orders = [torch.cat([batch["index"] for batch in epoch]).tolist() for epoch in (first, second)]
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(26)) != orders[0] != orders[1]
    for batch in first:
        assert torch.equal(batch["number"], batch["index"])
        np.testing.assert_array_equal(batch["image"], [picture(i) for i in batch["index"].tolist()])


def test_index_holds_positions_in_the_view(data):
    (batch,) = Loader(data.where("number >= 20"), 8, shuffle=False)
    assert (batch["index"] + 20).tolist() == batch["number"].tolist() == list(range(20, 26))


@pytest.mark.parametrize("workers", [0, 1, 4])
def test_workers_change_nothing(data, workers):
    assert global_batches(data, 5, 1, workers=workers, epochs=2) == global_batches(
        data, 5, 1, epochs=2
    )


@pytest.mark.parametrize(
    ("size", "batch_size", "world_size"), [(26, 6, 4), (23, 4, 2), (10, 3, 2), (1, 2, 4), (3, 1, 8)]
)
def test_ranks_take_equal_steps_and_count_each_sample_once(data, size, batch_size, world_size):
    view = data.take(range(size))
    loaders = [Loader(view, batch_size, rank=r, world_size=world_size) for r in range(world_size)]
    epochs = [list(loader) for loader in loaders]
    assert len({tuple(len(batch["text"]) for batch in epoch) for epoch in epochs}) == 1
    assert {len(loader) for loader in loaders} == {len(epochs[0])}
    index = torch.cat([batch["index"] for epoch in epochs for batch in epoch]).tolist()
    assert sorted(index) == [-1] * (-size % world_size) + list(range(size))
    assert all(0 <= n < size for epoch in epochs for n in epoch[-1]["number"])
    assert global_batches(view, batch_size * world_size, world_size) == global_batches(
        view, batch_size * world_size, 1
    )


@pytest.mark.parametrize(("batch_size", "steps"), [(6, 4), (13, 2), (27, 0)])
def test_drop_last_keeps_only_full_batches(data, batch_size, steps):
    loader = Loader(data, batch_size, drop_last=True)
    for _ in range(2):
        assert [len(batch["text"]) for batch in loader] == [batch_size] * steps
    assert len(loader) == steps


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("world_size", [1, 2, 4])
def test_resuming_at_any_step_on_any_ranks_equals_never_stopping(data, world_size, drop_last):
    options = {"seed": 3, "drop_last": drop_last}
    unbroken = global_batches(data, 8, 1, epochs=4, **options)
    loader = Loader(data, 4, rank=1, world_size=2, **options)
    states = [loader.state_dict()] + [loader.state_dict() for _ in loader]
    assert (states[-1]["epoch"], states[-1]["position"]) == (1, 0)
    for step, state in enumerate(states):
        resumed = global_batches(data, 8, world_size, state, epochs=3, workers=step, **options)
        assert len(resumed) > 2 * len(loader)
        assert resumed == unbroken[step : step + len(resumed)]


def test_skipped_samples_are_not_read(tmp_path):
    folder = write(tmp_path / "d", words(26), shard_size=57_000)
    loader = Loader(Dataset(folder), 10, shuffle=False)
    loader.load_state_dict(loader.state_dict() | {"position": 20})
    (folder / "shard-000000.tar").unlink()
    (folder / "shard-000001.tar").unlink()
    assert [batch["number"].tolist() for batch in loader] == [list(range(20, 26))]


def test_a_break_leaves_no_thread_and_the_next_loop_continues(data):
    loader, seen = Loader(data, 8, workers=4), []
    for _ in range(5):
        for batch in loader:
            assert loader_threads()
            seen.append(rows(batch))
            break
        assert not loader_threads()
    assert seen == global_batches(data, 8, 1, epochs=2)[:5]


def test_loading_a_state_inside_the_loop_takes_effect(data):
    loader, seen = Loader(data, 8, shuffle=False), []
    for batch in loader:
        seen.append(batch["index"][0].item())
        if len(seen) == 1:
            state = loader.state_dict()
        if len(seen) == 3:
            loader.load_state_dict(state)
    assert seen == [0, 8, 16, 8, 16, 24]


def test_a_state_of_other_data_or_another_order_is_refused(data):
    state, view = Loader(data, 8).state_dict(), data.where("number > 0")
    with pytest.raises(ShardlineError, match=f"{data.fingerprint}.*{view.fingerprint}"):
        Loader(view, 8).load_state_dict(state)
    with pytest.raises(ShardlineError, match=r"'seed': 0.*'seed': 1"):
        Loader(data, 8, seed=1).load_state_dict(state)
    for change, message in [({"version": 2}, "Upgrade"), ({"position": 27}, "damaged")]:
        with pytest.raises(ShardlineError, match=message):
            Loader(data, 8).load_state_dict(state | change)


def test_a_transform_may_build_a_new_batch(data):
    (batch,) = Loader(data, 26, transforms=[lambda batch: {"double": 2 * batch["number"]}])
    assert list(batch) == ["double", "index", "seed"]
    assert torch.equal(batch["double"], 2 * batch["index"])


def test_an_error_in_a_transform_names_the_samples_and_leaves_no_thread(data):
    def fragile(batch):
        if 9 in batch["index"]:
            raise ZeroDivisionError
        return batch

    loader = Loader(data, 2, shuffle=False, transforms=[fragile])
    with pytest.raises(ZeroDivisionError, match="item 8, item 9"):
        list(loader)
    assert not loader_threads()
    assert loader.state_dict()["position"] == 8


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("transforms", [[], [Normalize("image", 0, 1)]])
def test_whatever_is_held_of_a_batch_stays_valid(tmp_path, backend, transforms):
    samples = [{"image": np.full((100, 200, 3), i, np.uint8)} for i in range(120)]
    data = Dataset(write(tmp_path / "d", samples))
    loader = Loader(data, 4, transforms=transforms, backend=backend)
    held = [(batch["index"][1].item(), batch["image"][1].numpy()[1:]) for batch in loader]
    list(loader)
    del loader
    assert all((pixels == number).all() for number, pixels in held)


def test_buffers_that_are_let_go_are_reused_and_never_alias_the_shard(tmp_path):
    data = Dataset(write(tmp_path / "d", [{"x": np.ones(50_000)}] * 60))
    loader = Loader(data, 2, transforms=[lambda batch: batch])  # So not in bundles.
    assert len({batch["x"].zero_().data_ptr() for batch in loader}) < 10
    assert all(batch["x"].all() for batch in loader)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "at least 1"),
        ({"rank": 2, "world_size": 2}, "outside a world"),
        ({"world_size": 2}, "Pass rank="),
        ({"fields": ["img"]}, "It has image, text, number"),
        ({"weights": "text"}, "26 numbers"),
        ({"weights": np.arange(26) - 1}, "sample 0 has -1"),
        ({"weights": np.zeros(26)}, "nothing can be drawn"),
        ({"replacement": True, "shuffle": False}, "shuffle=True"),
        ({"backend": "fast"}, "auto, native, dali"),
        ({"device": "cuda:99"}, "cannot be used"),
        ({"transforms": [Normalize("img", 0, 1)]}, "fields are image, text"),
        ({"transforms": [Normalize("image", (1, 2), 1)]}, "3 channels"),
    ],
)
def test_wrong_arguments_are_explained_at_once(data, options, message):
    with pytest.raises(ShardlineError, match=message):
        Loader(data, **{"batch_size": 4} | options)


@pytest.mark.parametrize("backend", BACKENDS)
def test_only_the_named_fields_are_read(tmp_path, backend):
    folder = write(tmp_path / "d", words(4), {"image": Field("image", encoding="png")})
    tar = folder / "shard-000000.tar"
    tar.write_bytes(bytes(tar.stat().st_size))
    (batch,) = Loader(Dataset(folder), 4, shuffle=False, fields=["number"], backend=backend)
    assert (list(batch), batch["number"].tolist()) == (["number", "index", "seed"], [0, 1, 2, 3])


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"replacement": True}, [1, 1, 1, 1]),
        ({"weights": "number"}, [0, 1, 2, 3]),
        ({"weights": [3, 0, 0.5, 0]}, [3, 0, 0.5, 0]),
    ],
)
def test_drawing_with_replacement_follows_the_weights(data, options, weights):
    loader = Loader(data.take(range(4)), 4, workers=0, fields=["number"], **options)
    epochs = [batch["number"].tolist() for _ in range(2000) for batch in loader]
    shares = np.bincount(np.ravel(epochs), minlength=4) / 8000
    assert shares == pytest.approx(np.array(weights) / sum(weights), rel=0.08)
    assert len(set(map(tuple, epochs))) > 10


def test_weighted_draws_resume_on_other_ranks_but_not_with_other_weights(data):
    unbroken = global_batches(data, 8, 1, epochs=2, weights="number")
    loader = Loader(data, 8, weights="number")
    next(iter(loader))
    assert global_batches(data, 8, 4, loader.state_dict(), 2, weights="number") == unbroken[1:]
    with pytest.raises(ShardlineError, match="same shuffle, seed, weights"):
        Loader(data, 8, weights=np.arange(26)[::-1]).load_state_dict(loader.state_dict())
