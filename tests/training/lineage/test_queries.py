import csv
import io
import json
import os

import numpy as np
import pytest

from shardline.training import list_runs
from shardline.training.lineage.searching import FolderSearch
from tests.support import cli, cli_json
from tests.training.lineage.support import peaked, write_run, write_sweep


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    for number, (name, optimizer, rate, key) in enumerate(
        [
            ("a", "SGD", 0.1, 10),
            ("b", "Adam", 0.01, "ten"),
            ("deep/c", "A, B", 1e-3, 9),
            ("d", None, None, None),
        ]
    ):
        training = {"optimizer": optimizer, "learning_rate": rate}
        user = {"key": key, "x in y": number == 1}
        write_run(root / name, number, training=training, user=user, metrics={"top1": number / 10})
    return root


def listed(root, *options):
    return "".join(row["run"][-1] for row in cli_json("runs", "list", root, *options))


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("learning_rate eq 0.01", "b"),
        ("learning_rate lt 0.01", "c"),
        ("learning_rate le 1e-2", "bc"),
        ("learning_rate gt 0.01", "a"),
        ("learning_rate>=.01", "ab"),
        ("learning_rate in 0.1, 0.001", "ac"),
        ("optimizer not_in SGD,Adam", "cd"),
        ('optimizer in "A, B",SGD', "ac"),
        ("optimizer = 'A, B'", "c"),
        ("optimizer != SGD", "bcd"),
        ("optimizer gt 0", ""),
        ("user/key gt 9", "a"),
        ("key in 9,ten", "bc"),
        ("user/x in y eq true", "b"),
        ("metric/top1 ge 0.2", "cd"),
        ("updated gt 2001-09-09T01:46:42", "cd"),
    ],
)
def test_filters(root, condition, expected):
    assert listed(root, "--filter", condition, "--sort", "top1") == expected


def test_sorting_paging_and_columns(root):
    assert listed(root) == "dcba"
    assert listed(root, "--sort", "key") == "dcab"
    assert listed(root, "--sort", "learning_rate", "--descending") == "abcd"
    assert listed(root, "--filter", "top1 > 0", "--filter", "top1 < 0.3") == "cb"
    assert [listed(root, "--limit", 3, "--page", page) for page in (1, 2, 3)] == ["dcb", "a", ""]
    picked = cli_json("runs", "list", root, "--columns", "top1,user/k*", "--limit", 1)
    assert picked == [{"run": "d", "metric/top1": 0.3, "user/key": None}]
    assert [row["run"] for row in list_runs(root, ["key lt 10"])] == ["deep/c"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--filter", "lerning_rate lt 1"], "Did you mean learning_rate"),
        (["--filter", "learning_rate about 1"], "The operators are"),
        (["--sort", "Top1"], "Did you mean metric/top1"),
        (["--columns", "nothing"], "No run has the column"),
    ],
)
def test_unknown_columns_and_operators(root, arguments, message):
    assert message in cli("runs", "list", root, *arguments, status=2).stderr


def test_text_stays_text(tmp_path):
    texts = ["=1+1", " @SUM(A1)", "-2+3", '\t"a",\nb', "\x1b[2J"]
    write_run(tmp_path / "+run", user={f"k{i}": text for i, text in enumerate(texts)}, loss=-1.5)
    (row,) = csv.DictReader(io.StringIO(cli("runs", "list", tmp_path, "--csv").stdout))
    assert [row[f"user/k{i}"] for i in range(5)] == [*(f"'{x}" for x in texts[:4]), texts[4]]
    assert (row["run"], row["loss"]) == ("'+run", "-1.5")
    table = cli("runs", "list", tmp_path, "--columns", "user/*").stdout
    assert "\\x1b[2J" in table
    assert len(table.splitlines()) == 2


def test_a_damaged_run_hides_no_other(tmp_path):
    write_run(tmp_path / "good")
    write_run(tmp_path / "newer", version=99)
    write_run(tmp_path / "odd", pipeline=[1])
    for name, content in [("torn", "{"), ("foreign", "{}")]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "run.json").write_text(content)
    (tmp_path / "loop").symlink_to(tmp_path)
    result = cli("runs", "list", tmp_path, "--json")
    assert [row["run"] for row in json.loads(result.stdout)] == ["good"]
    assert len(result.stderr.splitlines()) == 4
    assert "Upgrade" in result.stderr


def test_importance_sees_categories_and_peaks_that_correlation_misses(tmp_path):
    write_sweep(tmp_path, 200, peaked, idle_keys=30)
    write_run(tmp_path / "diverged", metrics={"score": float("nan")})
    write_run(tmp_path / "crashed", status="failed", metrics={"score": 1e9})
    result = cli("runs", "importance", tmp_path, "--target", "score", "--json")
    ranking = {each["parameter"]: each["importance"] for each in json.loads(result.stdout)}
    assert ranking.keys() == {
        "optimizer",
        "learning_rate",
        "user/name",
        *(f"user/n{i}" for i in range(30)),
    }
    assert list(ranking)[:2] == ["optimizer", "learning_rate"]
    # By construction they explain 70% and 28% of the variance.
    assert list(ranking.values())[:2] == pytest.approx([0.7, 0.28], abs=0.1)
    assert list(ranking.values())[2] < 0.02
    assert "Nothing stands out" not in result.stderr
    assert "no number for metric/score: diverged" in result.stderr
    assert "not finished: crashed" in result.stderr

    rows = list_runs(tmp_path, ["optimizer in Adam,Lion,SGD"])
    pairs = [[row[name] for row in rows] for name in ("learning_rate", "metric/score")]
    plain = cli_json("runs", "importance", tmp_path, "--target", "score", "--method", "correlation")
    plain = {each.pop("parameter"): each for each in plain}
    assert plain["learning_rate"]["importance"] == pytest.approx(abs(np.corrcoef(pairs)[0, 1]))
    assert plain["optimizer"] == {"importance": 0, "note": "not numeric"}


@pytest.mark.parametrize("method", ["model", "correlation"])
def test_nothing_stands_out_of_noise(tmp_path, method):
    write_sweep(tmp_path, 200, lambda optimizer, power, noise: noise, idle_keys=105)
    result = cli("runs", "importance", tmp_path, "--target", "score", "--method", method)
    assert "Nothing stands out" in result.stdout


def test_parameters_that_change_together_do_not_hide_each_other(tmp_path):
    for n in range(200):
        training, user = {"batch_size": 2 ** (n % 4)}, {"size": "sMlX"[n % 4], "idle": n % 3}
        write_run(tmp_path / str(n), training=training, user=user, loss=n % 4)
    first, second, idle = cli_json("runs", "importance", tmp_path, "--target", "loss")
    assert second == first | {"parameter": "user/size", "same_as": "batch_size"}
    assert (first["importance"], idle["importance"]) == pytest.approx((1, 0), abs=0.1)


def test_too_few_runs(root):
    assert "needs 8 runs" in cli("runs", "importance", root, "--target", "top1", status=1).stderr


def test_a_repeated_search_sees_new_runs(tmp_path):
    write_run(tmp_path / "sweep" / "a")
    for folder in (tmp_path, tmp_path / "sweep"):
        os.utime(folder, (0, 0))
    search = FolderSearch("run.json")
    assert [path.name for path in search.under(tmp_path)] == ["a"]
    write_run(tmp_path / "sweep" / "checkpoints")
    assert {path.name for path in search.under(tmp_path)} == {"a", "checkpoints"}
