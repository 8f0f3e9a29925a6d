import datetime
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from shardline.pipeline import Dataset
from shardline.pipeline.fields.columns import SOURCE
from shardline.pipeline.remote.urls import Url
from tests.support import (
    cli,
    cli_json,
    flip_byte,
    folder_bytes,
    image_file,
    picture,
    read_jsonl,
    real_data,
)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def packed(*arguments, out="out"):
    cli("pack", "table", *arguments, "--out", out, "--workers", 1)
    return Dataset(out)


def refusal(*arguments):
    return cli("pack", "table", *arguments, "--out", "out", "--workers", 1, status=1).output


def plain(data):
    return [{n: x.tolist() if hasattr(x, "tolist") else x for n, x in s.items()} for s in data]


def save(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)


def pictures(numbers, names=("cat", "dog")):
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": names}}
    images = [{"bytes": image_file(picture(n, 60, 150), "BMP"), "path": "x.bmp"} for n in numbers]
    columns = {"image": images, "label": [n % 2 for n in numbers]}
    return pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})


def test_a_saved_hugging_face_dataset_packs_whole():
    folder = real_data("tables")
    rows = pa.ipc.open_stream(next(folder.rglob("*.arrow"))).read_all().to_pylist()
    for row in rows:
        row["column.index"], file = row.pop("index"), row["observation.image"]["bytes"]
        row["observation.image"] = np.asarray(Image.open(io.BytesIO(file))).tolist()
    data = packed(folder)
    assert plain(data.split("train")) == rows
    assert (data.fields["action"].dtype, data.fields["action"].shape) == ("float32", (2,))


def test_a_hub_dataset_keeps_its_files_classes_and_splits(tmp_path):
    save(tmp_path / "in/data/train-00000-of-00001.parquet", pictures(range(9)), row_group_size=2)
    save(tmp_path / "in/data/validation-00000-of-00001.parquet", pictures([9, 10]))
    (tmp_path / "in/notes.csv").write_text("a\n1\n")
    data = packed("in", "--shard-size", "100kB")
    assert all(np.array_equal(data[n]["image"], picture(n, 60, 150)) for n in range(11))
    assert (data.fields["label"].names, len(data.split("val"))) == (("cat", "dog"), 2)
    assert data.column(SOURCE)[10].as_py() == "data/validation-00000-of-00001.parquet:1"
    assert (
        image_file(picture(0, 60, 150), "BMP") in (tmp_path / "out/shard-000000.tar").read_bytes()
    )
    cli("pack", "table", "in", "--shard-size", "100kB", "--out", "two", "--workers", 2)
    assert folder_bytes(tmp_path / "out") == folder_bytes(tmp_path / "two")
    save(tmp_path / "more/test.parquet", pictures([0, 1], ("bird", "cat")))
    assert "test.parquet numbers the classes" in refusal("in", "more")
    data = packed("more", "--append")
    assert data.fields["label"].names == ("cat", "dog", "bird")
    assert data.column("label").to_pylist()[11:] == [2, 0]


@pytest.mark.parametrize("form", ["parquet", "file", "stream"])
def test_every_type_of_column(tmp_path, form):
    columns = {
        "small": pa.array([1, None, 3], pa.int8()),
        "kind": pa.array(["a", "b", "a"]).dictionary_encode(),
        "tokens": [[1, 2], [], None],
        "boxes": [[], [[1.0, 2], [3, 4]], [[5, 6]]],
        "polygons": [[[1]], [], [[1], [2, 3]]],
        "tags": [["x"], [], ["y"]],
        "objects": [{"on": datetime.date(2020, 1, 2), "raw": b"\xff"}] * 3,
        "day": [datetime.date(2020, 1, 2)] * 3,
        "blob": [b"\0", b"", None],
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12).reshape(3, 2, 2)),
        "depth": [image_file(np.full((1, 2), 999, np.uint16))] * 3,
        "nothing": [None] * 3,
    }
    table, path = pa.table(columns), tmp_path / ("t.parquet" if form == "parquet" else "t.arrow")
    if form == "parquet":
        save(path, table, row_group_size=2)
    else:
        with getattr(pa.ipc, f"new_{form}")(path, table.schema) as writer:
            writer.write_table(table, 2)
    data = packed(path, "--shard-size", "1kB")
    changed = {
        "objects": {"on": "2020-01-02", "raw": "/w=="},
        "day": "2020-01-02",
        "depth": [[999, 999]],
    }
    tensors = np.arange(12).reshape(3, 2, 2).tolist()
    rows = zip(table.to_pylist(), tensors, strict=True)
    assert plain(data) == [row | changed | {"tensor": tensor} for row, tensor in rows]
    assert (data[0]["boxes"].shape, data.fields["polygons"].type) == ((0, 2), "json")
    optional = [name for name, field in data.fields.items() if field.optional]
    assert optional == ["small", "tokens", "blob", "nothing"]


def test_files_may_differ_in_columns_and_name_more_in_their_folders(tmp_path):
    save(tmp_path / "in/year=2020/a.parquet", pa.table({"x": [1]}))
    save(tmp_path / "in/year=2021/a.parquet", pa.table({"x": [0.5], "y": ["new"]}))
    rows = [{"x": 1, "y": None, "year": "2020"}, {"x": 0.5, "y": "new", "year": "2021"}]
    assert plain(packed("in")) == rows
    options = ["--column", "y", "--column", "x", "--rename", "x=z", "--type", "x=text"]
    assert plain(packed("in", *options, out="b")) == [
        {"y": None, "z": "1"},
        {"y": "new", "z": "0.5"},
    ]
    assert "no column 'w'. There are x, y, year" in refusal("in", "--drop", "w")


def test_the_last_row_of_a_csv_file_can_still_change_a_type(tmp_path):
    lines = ["code;x;y;ok;note", *["1;2;3;true;NA"] * 1100, "1;2", '007;0.5;NA;False;"a;\n""b"""']
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress("\r\n".join(lines).encode("utf-16")))
    data = packed("t.csv.gz")
    assert plain([data[0], data[-1]]) == [
        {"code": "1", "x": 2, "y": 3, "ok": True, "note": "NA"},
        {"code": "007", "x": 0.5, "y": None, "ok": False, "note": 'a;\n"b"'},
    ]
    (reject,) = read_jsonl(tmp_path / "out/rejects.jsonl")
    assert "line 1102 has 2 instead of 5" in reject["reason"]


@pytest.mark.parametrize("name", ["t.jsonl", "t.json"])
def test_json_stays_as_it_was_written(tmp_path, name):
    rows = [
        {"day": "2020-01-02", "id": 1, "v": [1, 2.5], "meta": {"a": 1}, "big": 2**70},
        {"day": "2020-01-03", "id": "b", "v": [], "meta": {"b": [None]}, "big": 1},
    ]
    lines = "\n".join([*map(json.dumps, rows), "", "{broken", '{"day": "\\ud800"}'])
    (tmp_path / name).write_text(
        lines if name == "t.jsonl" else json.dumps([*rows, 1, 2], indent=1)
    )
    data = packed(name, "--max-rejects", 2)
    assert plain(data) == rows
    assert [field.type for field in data.fields.values()] == [
        "text",
        "json",
        "array",
        "json",
        "json",
    ]
    assert len(read_jsonl(tmp_path / "out/rejects.jsonl")) == 2


def test_a_folder_of_pictures_with_metadata(tmp_path):
    for n, split in enumerate(["test", "train"]):
        (folder := tmp_path / "in" / split / "sub").mkdir(parents=True)
        (folder / "a.png").write_bytes(image_file(picture(n)))
        (folder / "m.png").write_bytes(image_file(np.full((1, 2), n, np.uint8)))
        rows = "file_name,text,seg,was\nsub/a.png,1.50,sub/m.png,old.png\ngone.png,2,sub/m.png,\n"
        (folder.parent / "metadata.csv").write_text(rows)
    data = packed("in", "--max-rejects", 2, "--type", "text=text", "--type", "seg=array")
    expected = {"image": picture(1).tolist(), "text": "1.50", "seg": [[1, 1]], "was": "old.png"}
    assert plain(data.split("train")) == [expected]
    reject = read_jsonl(tmp_path / "out/rejects.jsonl")[0]
    assert reject["source"] == "test/metadata.csv:1"
    assert "'image': a file cannot be read: gone.png" in reject["reason"]


@pytest.mark.parametrize("damage", ["cut", "page", "pointer", "empty"])
def test_a_damaged_file_is_named(tmp_path, damage):
    for name in "ab":
        save(path := tmp_path / f"in/{name}.parquet", pictures(range(4)), write_page_checksum=True)
    flip_byte(path, 5000)
    contents = {
        "cut": path.read_bytes()[:-9],
        "pointer": b"version https://git-lfs.x",
        "empty": b"",
    }
    path.write_bytes(contents.get(damage, path.read_bytes()))
    message = refusal("in")
    assert f"{path} is damaged" in message
    assert ("git lfs pull" in message) == (damage == "pointer")
    assert not (tmp_path / "out/manifest.json").exists()


def test_only_the_chosen_columns_of_remote_parquet_are_fetched(tmp_path, web):
    save(tmp_path / "t.parquet", pictures(range(40)), compression="none")
    assert len(packed(f"{web.url}/t.parquet", "--column", "label")) == 40
    ranges = sum(size for _, size, is_range in web.replies if is_range)
    assert 0 < ranges < (tmp_path / "t.parquet").stat().st_size / 2


@pytest.mark.parametrize("has_ranges", [True, False])
def test_tables_on_a_web_server(tmp_path, web, has_ranges):
    web.has_ranges = has_ranges
    save(tmp_path / "in/t1.parquet", pictures([1]))
    save(tmp_path / "in/t2.parquet", pictures([0]))
    assert packed(web.url + "/in/t{1,2}.parquet?key=SECRET").column("label").to_pylist() == [1, 0]
    assert "SECRET" not in (tmp_path / "out/manifest.json").read_text()
    (tmp_path / "in/a.png").write_bytes(image_file(picture(0)))
    (tmp_path / "in/metadata.csv").write_text(f"file_name\na.png\n{tmp_path}/in/a.png\n../in/a.png")
    data = packed(f"{web.url}/in/metadata.csv", "--max-rejects", 2, out="b")
    assert plain(data) == [{"image": picture(0).tolist()}]
    assert "gone.parquet does not exist" in refusal(f"{web.url}/gone.parquet")


def test_a_folder_in_a_bucket(tmp_path, bucket):
    save(tmp_path / "t.parquet", pictures(range(5)), row_group_size=2)
    (Url(bucket) / "data/train.parquet").upload(tmp_path / "t.parquet")
    assert plain(packed(bucket).split("train")) == plain(packed("t.parquet", out="local"))


def test_a_dry_run_and_a_limit(tmp_path):
    save(tmp_path / "t.parquet", pictures(range(5)))
    (tmp_path / "notes.md").touch()
    plan = cli_json("pack", "table", ".", "--out", "out", "--dry-run")
    assert (plan["samples"], plan["first_samples"][1]["label"]) == (5, "dog")
    assert [group["example"] for group in plan["unused_files"]] == ["notes.md"]
    data = packed("t.parquet", "--limit", 2, "--encoding", "raw")
    assert (len(data), data.fields["image"].encoding) == (2, "raw")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "x;n\n0,5;3\n\u22121,25;\u22124\n"),
        ("t.csv", "x,n,,\n0.5,3,,\n-1.25,-4\n"),
        ("t.csv", "Report,\n,\nx,n\n0.5,3\n-1.25,-4\n"),
        ("t.csv", "Report\nx;n\n0.5;3\n-1.25;-4\n"),
        ("t.csv", "sep=;\nx;n\n0,5;3\n-1,25;-4\n"),
        ("t.tsv", "x,n\n0.5,3\n-1.25,-4\n"),
        ("t.jsonl", '[\n{"x": 0.5, "n": 3},\n{"x": -1.25, "n": -4}\n]'),
    ],
)
def test_tables_as_other_programs_save_them(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-8")
    assert plain(packed(name)) == [{"x": 0.5, "n": 3}, {"x": -1.25, "n": -4}]


@pytest.mark.parametrize(
    ("name", "text", "first", "warning"),
    [
        ("t.tsv", "a\tb\n8,20\tx\n3\ty", {"a": "8,20", "b": "x"}, "since it has '8,20'"),
        ("t.csv", "a\n1\n2\n#DIV/0!", {"a": "1"}, "since it has '#DIV/0!'"),
        ("t.csv", "1,0.5\n2,0.7", {"1": 2, "0.5": 0.7}, "add a header"),
        ("t.csv", "Report\na,b\n1,2\n3,4", {"a": 1, "b": 2}, "up to line 1 as a title"),
        ("t.csv", "a\nx;y\nz;w", {"a": "x;y"}, ""),
        ("t.tsv", 'a\n"x", y\nz, w', {"a": '"x", y'}, ""),
        ("t.csv", "a;b\n1.200;x\nnine;y", {"a": "1.200", "b": "x"}, ""),
    ],
)
def test_doubts_about_a_csv_file_are_pointed_out(tmp_path, name, text, first, warning):
    (tmp_path / name).write_text(text)
    said = cli("pack", "table", name, "--out", "out", "--workers", 0).stderr
    assert plain(Dataset("out"))[0] == first
    assert warning in said if warning else f"{name}:" not in said


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "a;b\n" + "3;x\n" * 1024 + "1.200;y", "the mark in 1.200"),
        ("t.csv", "a;b\n0,5;x\n0.5;y", "the column 'a' is ambiguous"),
        ("t.csv", "a,b\n1,2,3\n4,5,6", "line 2 has 3 instead of 2"),
        ("t.json", '{"a": {"0": 1, "1": 2}}', "is one JSON object"),
        ("t.json", '{\n "data": [\n  {"a": 1}\n ]\n}', "is one JSON object"),
    ],
    ids=["thousands", "both marks", "row names", "columns", "wrapped"],
)
def test_an_unclear_table_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    assert message in refusal(name)


def test_a_folder_as_spark_writes_it(tmp_path):
    names = ["y=1/a.parquet.gzip", "y=__HIVE_DEFAULT_PARTITION__/a.parquet", "_delta_log/1.parquet"]
    for number, path in enumerate(tmp_path / "t" / name for name in names):
        path.parent.mkdir(parents=True)
        pq.write_table(pa.table({"n": [number]}), path)
    assert "Delta table" in cli("pack", "table", "t", "--out", "out", "--workers", 0).stderr
    assert plain(Dataset("out")) == [{"n": 0, "y": "1"}, {"n": 1, "y": None}]
