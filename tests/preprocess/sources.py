"""Small word sources, made for the tests."""

import lmdb

from shardline.pipeline import Dataset
from tests.support import cli, cli_json, image_file, picture, read_jsonl


def save_images(folder, names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        format = "PNG" if name.lower().endswith(".png") else "JPEG"
        (folder / name).write_bytes(image_file(picture(seed), format))


def list_source(folder, count):
    names = [f"{i}.png" for i in range(count)]
    save_images(folder, names)
    (folder / "labels.txt").write_text("".join(f"{name}\tword{name[:-4]}\n" for name in names))
    return folder


def save_lmdb(folder, labels, first=1):
    folder.mkdir(parents=True)
    with lmdb.open(str(folder), map_size=1 << 28) as database, database.begin(write=True) as put:
        put.put(b"num-samples", b"%d" % len(labels))
        files = [image_file(picture(seed), "JPEG") for seed in range(min(10, len(labels)))]
        for number, label in enumerate(labels, first):
            put.put(b"image-%09d" % number, files[(number - first) % 10])
            put.put(b"label-%09d" % number, label if isinstance(label, bytes) else label.encode())
    (folder / "lock.mdb").unlink()
    return folder


class Packed:
    def __init__(self, out, *arguments):
        self.summary = cli_json("pack", "words", *arguments, "--out", out)
        self.data = Dataset(out)
        self.texts = self.data.column("text").to_pylist()
        self.sources = self.data.column("_source").to_pylist()
        self.splits = self.data.column("split").to_pylist()
        self.rejects = {r["source"]: r["reason"] for r in read_jsonl(out / "rejects.jsonl")}


def refusal(out, *arguments):
    message = cli("pack", "words", *arguments, "--out", out, status=1).stderr
    assert not out.exists()
    return message
