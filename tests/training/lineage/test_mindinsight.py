import csv
import struct

import google_crc32c
import pytest

from shardline.training import list_runs
from tests.support import cli, cli_json, flip_byte, real_data
from tests.training.lineage.support import write_run


def test_the_public_runs(tmp_path):
    source = real_data("lineage")
    assert cli_json("runs", "import", source / "mindinsight", "--out", tmp_path)["imported"] == 24
    with (source / "expected.csv").open() as file:
        expected = list(csv.DictReader(file))
    options = ["--columns", ",".join(expected[0]), "--sort", "run", "--csv"]
    found = list(csv.reader(cli("runs", "list", tmp_path, *options).stdout.splitlines()))
    assert found[1:] == [list(row.values()) for row in expected]
    ranking = cli_json("runs", "importance", tmp_path, "--target", "Accuracy")
    assert [each["parameter"] for each in ranking[:2]] == ["optimizer", "learning_rate"]


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields):
    """From pairs of a number and a value. A float is a double, and one in a list a float32."""
    content = b""
    for number, value in fields:
        if isinstance(value, int):
            kind, encoded = 0, varint(value)
        elif isinstance(value, float):
            kind, encoded = 1, struct.pack("<d", value)
        elif isinstance(value, list):
            kind, encoded = 5, struct.pack("<f", *value)
        else:
            value = value.encode() if isinstance(value, str) else value
            kind, encoded = 2, varint(len(value)) + value
        content += varint(number << 3 | kind) + encoded
    return content


def entry(number, key, value):
    return number, message((1, key), (2, value))


def write_events(path, *events):
    def checked(content):
        crc = google_crc32c.value(content)
        return content + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    path.parent.mkdir(parents=True, exist_ok=True)
    payloads = [message((1, 1e9), event) for event in events]
    path.write_bytes(b"".join(checked(struct.pack("<Q", len(x))) + checked(x) for x in payloads))
    return path


def training(optimizer):
    return message((1, message((1, optimizer), (2, [0.001]), (8, 32))), (4, message((4, 2**33))))


def stage(name, *more):
    return message((2, message(entry(1, "op_type", name))), *more)


@pytest.mark.parametrize("kinds", [(6, 7, 9, 10), (4, 5, 6, 7)], ids=["latest", "earliest"])
def test_both_numberings(tmp_path, kinds):
    train, evaluation, graph, user = kinds
    resize = message((1, message(entry(1, "tensor_op_name", "Resize"))), (2, 32), (2, 48))
    zipped = stage("ZipDataset", (1, stage("A")), (1, stage("B")))
    keys = message((1, message(entry(3, "shift", -3))), (1, message(entry(4, "note", "旧"))))
    write_events(
        tmp_path / "in/x/summary.999.host_lineage",
        (train, training("SGD")),
        (graph, message((1, stage("MapDataset", (1, zipped), (3, resize))))),
        (user, keys),
    )
    write_events(
        tmp_path / "in/x/summary.1000.host_lineage",
        (train, training("Adam")),
        (evaluation, message((2, '{"Top1": 0.5, "odd": NaN}'))),
    )
    write_events(
        tmp_path / "in/x/summary.1001.host_lineage",
        (user, message((1, message(entry(4, "note", "新"))))),
    )
    cli("runs", "import", tmp_path / "in", "--out", tmp_path / "out")
    row = cli_json("runs", "show", tmp_path / "out" / "x")
    expected = {"optimizer": "Adam", "learning_rate": 0.001, "batch_size": 32, "model_size": 2**33}
    expected |= {"metric/Top1": 0.5, "user/shift": -3, "user/note": "新"}
    assert (expected | {"pipeline/Resize/size": "[32, 48]"}).items() <= row.items()
    assert [node["inputs"] for node in row["record"]["pipeline"]] == [[], [], [0, 1], [2], [3]]


def test_damage_and_other_runs_are_reported_and_the_rest_is_imported(tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    files = {
        name: write_events(source / name / "a_lineage", (6, training("SGD")), (6, training("Adam")))
        for name in ("good", "torn", "flipped", "taken")
    }
    files["torn"].write_bytes(files["torn"].read_bytes()[:-9])
    flip_byte(files["flipped"], 20)
    write_run(out / "taken", training={"optimizer": "mine"})
    for _ in range(2):
        result = cli("runs", "import", source, "--out", out, status=1)
    assert f"{files['flipped']} is not a readable lineage file" in result.stderr
    assert "taken already holds another run" in result.stderr
    assert f"{files['torn']} ends in the middle" in result.stderr
    found = {row["run"]: row["optimizer"] for row in list_runs(out)}
    assert found == {"good": "Adam", "torn": "SGD", "taken": "mine"}
    assert "no file that ends in" in cli("runs", "import", out, "--out", out, status=1).stderr
