"""The benchmark must notice a loader that is fast because it is wrong."""

import pytest

from tests.benchmarks import ours
from tests.benchmarks.workload import STORAGES, Crops


@pytest.fixture(scope="module")
def crops(tmp_path_factory):
    return Crops.make(tmp_path_factory.mktemp("bench"), 200)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda batches: batches[:-1], "each crop once"),
        (lambda batches: [(x, n.roll(1)) for x, n in batches], "grey levels"),
        (lambda batches: [(x.half(), n) for x, n in batches], "float16"),
    ],
)
def test_the_check_passes_our_loader_and_fails_a_wrong_one(crops, storage, spoil, message):
    batches = list(ours.native(crops, storage, 1)())
    crops.check(batches, storage)
    with pytest.raises(ValueError, match=message):
        crops.check(spoil(batches), storage)
