import pytest

from shardline.pipeline import Dataset
from tests.support import CONTAINERS, cli, cli_json, read_jsonl, real_data

TEXT = "To be,\r\nor 不 to be\t😀\n"


def texts(path):
    data = Dataset(path)
    return ["".join(data.fields["tokens"].names[t] for t in sample["tokens"]) for sample in data]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
def test_text_comes_back_exactly(tmp_path, encoding, container):
    (tmp_path / "a.txt").write_bytes(TEXT.encode(encoding))
    named = ["--text-encoding", encoding] * (encoding == "gb18030")
    cli(
        "pack", "corpus", tmp_path / "a.txt", "--out", tmp_path / "d", "--format", container, *named
    )
    assert texts(tmp_path / "d") == [TEXT]
    assert Dataset(tmp_path / "d").fields["tokens"].names == tuple(sorted(set(TEXT)))


def test_shakespeare(tmp_path):
    summary = cli_json(
        "pack", "corpus", real_data("corpus/tinyshakespeare"), "--out", tmp_path / "d"
    )
    assert len(summary["fields"]["tokens"]["names"]) == 65
    assert len(Dataset(tmp_path / "d")[0]["tokens"]) == 1_115_394


def test_a_long_text_with_many_characters(tmp_path):
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 3000))) * 400
    (tmp_path / "a").write_text(text, "utf-8")
    cli("pack", "corpus", tmp_path / "a", "--out", tmp_path / "d")
    assert Dataset(tmp_path / "d")[0]["tokens"].tolist() == list(range(3000)) * 400


def test_a_folder_with_splits_and_files_that_are_not_text(tmp_path):
    for name, content in [("train", b"abc"), ("valid", b"cd"), ("test", b"caf\xe9"), ("dev", b"")]:
        (tmp_path / f"{name}.txt").write_bytes(content)
    command = ["pack", "corpus", tmp_path, "--out", tmp_path / "d"]
    assert "--text-encoding" in cli(*command, status=1).output
    for _ in range(2):  # The second time, its own output is in the folder.
        cli(*command, "--max-rejects", 1)
    assert texts(tmp_path / "d") == ["abc", "cd"]
    assert Dataset(tmp_path / "d").column("split").to_pylist() == ["train", "val"]
    assert [r["source"] for r in read_jsonl(tmp_path / "d" / "rejects.jsonl")] == ["test.txt"]


def test_a_validation_set_takes_the_training_vocabulary(tmp_path):
    (tmp_path / "test.txt").write_text("bdf")
    (tmp_path / "other.txt").write_text("fab")
    cli("pack", "corpus", tmp_path / "test.txt", "--out", tmp_path / "d")
    assert Dataset(tmp_path / "d").column("split").to_pylist() == [None]
    cli(
        "pack",
        "corpus",
        tmp_path / "other.txt",
        "--out",
        tmp_path / "v",
        "--vocabulary",
        tmp_path / "d",
    )
    assert Dataset(tmp_path / "v")[0]["tokens"].tolist() == [2, 3, 0]
    assert texts(tmp_path / "v") == ["fab"]


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (["README.md", "test.txt", "train.txt"], [None, "test", "train"]),
        (["main.py", "dev/a.py", "test/b.py"], [None] * 3),
    ],
)
def test_splits_are_taken_only_where_they_are_meant(tmp_path, names, splits):
    for path in (tmp_path / "in" / name for name in names):
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text("a")
    cli("pack", "corpus", tmp_path / "in", "--out", tmp_path / "d")
    assert Dataset(tmp_path / "d").column("split").to_pylist() == splits
