import pytest

from shardline.training import Run, list_runs
from shardline.training.lineage.columns import QueryError
from shardline.training.lineage.filters import parse_filter, parse_value

ROW = {"rate": 0.005, "optimizer": "Adam", "dropout": "0.10", "remark": "up and down"}


@pytest.mark.parametrize("text", ["3.10", "5e12", "007", "1_0"])
def test_what_a_number_would_change_stays_text(text):
    assert parse_value(text) == text


@pytest.mark.parametrize("text", [".5", "1E-3", "2.0", "-0.25"])
def test_plain_numbers(text):
    assert parse_value(text) == float(text)


@pytest.mark.parametrize(
    "text",
    [
        "rate <> 0.01",
        "optimizer in (Adam, SGD)",
        "optimizer in [Adam]",
        "dropout lt 0.2",
        "remark eq up and down",
    ],
)
def test_filters_as_people_type_them(text):
    assert parse_filter(text, ROW)(ROW)


@pytest.mark.parametrize("text", ["rate lt 1 and rate gt 0", "rate => 0", "rate lt 0,01"])
def test_a_filter_that_could_only_match_nothing_is_an_error(text):
    with pytest.raises(QueryError):
        parse_filter(text, ROW)


def test_scores_of_one_step_add_up(tmp_path):
    with Run(tmp_path / "run") as run:
        run.evaluated({"accuracy": 0.9})
        run.evaluated({"f1": 0.8})
    (row,) = list_runs(tmp_path)
    assert (row["metric/accuracy"], row["metric/f1"]) == (0.9, 0.8)
