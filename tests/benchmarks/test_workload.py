"""The benchmark must notice a loader that is fast because it is wrong."""

import io
import time
from xml.etree import ElementTree

import pytest
from PIL import Image

from tests.benchmarks import contest, ours
from tests.benchmarks.chart import chart
from tests.benchmarks.workload import TITLES, Workload, make_crops, make_photos


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    make_crops(folder, 200, ["raw", "jpeg", "source"])
    make_photos(folder, 70)
    return folder


@pytest.mark.parametrize("storage", TITLES)
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda batches: batches[:-1], "each sample once"),
        (lambda batches: [(x, n.roll(1)) for x, n in batches], "a crop"),
        (lambda batches: [(x * 0, n) for x, n in batches], "a crop"),
        (lambda batches: [(x.half(), n) for x, n in batches], "float16"),
    ],
)
def test_the_check_passes_our_loader_and_fails_a_wrong_one(folder, storage, spoil, message):
    work = Workload(folder, storage, 1)
    batches = list(ours.native(work)())
    work.check(batches)
    with pytest.raises(ValueError, match=message):
        work.check(spoil(batches))


def slow_unless_two(work):
    """A loader whose epoch takes a moment with two workers, and far longer with any others."""

    def epoch():
        time.sleep(0.001 if work.threads == 2 else 0.2)

    epoch.is_unchecked = True
    return epoch


def test_a_peer_has_its_best_number_of_workers_and_we_have_ours(folder, monkeypatch):
    monkeypatch.setattr(contest, "_TURN_SECONDS", 0.01)
    monkeypatch.setattr(contest, "_TRIAL_ROUNDS", 1)
    contestants = dict.fromkeys(["Shardline", "Other"], slow_unless_two)
    rows = contest.contest(Workload(folder, "raw", 1), contestants, 1)
    assert [(row["workers"], len(row["turns"])) for row in rows] == [(1, 1), (2, 1)]


def test_photographs_have_colour_at_half_the_resolution_as_a_cameras_do(folder):
    files = Workload(folder, "photos", 1).stored()
    sampling = {tuple(layer[1:3] for layer in Image.open(io.BytesIO(f)).layer) for f in files}
    assert sampling == {((2, 2), (1, 1), (1, 1))}


def test_the_charts_bars_are_in_proportion_and_leave_out_a_missing_peer():
    rates = {"Shardline": 100, "Faster": 200, "Absent": None, "Limit: a bare kernel": 900}
    rows = [{"loader": k, "samples_per_second": v, "problem": not v} for k, v in rates.items()]
    panel = ElementTree.fromstring(chart({"A & B": rows})).find("{*}g")
    assert [float(bar.get("width")) for bar in panel.findall("{*}rect")] == [250, 125]
