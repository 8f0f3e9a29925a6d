"""Check every stored byte against the manifest, and name what is damaged."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..files import hash_file
from .index import SOURCE, checksum, map_file, parts_column, read_index
from .manifest import Manifest, Shard, StoredFile


@dataclass(frozen=True)
class Damage:
    file: str
    problem: str
    sample: int | None = None
    source: str | None = None
    field: str | None = None


def verify_shard(folder: Path, manifest: Manifest, shard: Shard, first: int) -> list[Damage]:
    """`first` is the position in the dataset of the shard's first sample."""
    problems = {role: _problem(folder, file) for role, file in shard.files.items()}
    damage = [Damage(shard.files[role].name, text) for role, text in problems.items() if text]
    if problems["data"] and not problems["index"] and shard.files["data"].path(folder).is_file():
        damage += _damaged_samples(folder, manifest, shard, first)
    return damage


def _problem(folder: Path, file: StoredFile) -> str | None:
    path = file.path(folder)
    if not path.is_file():
        return "the file is missing"
    if (size := path.stat().st_size) != file.size:
        return f"the file has {size:,} bytes instead of {file.size:,}"
    return None if hash_file(path) == file.hash else "the file's hash is wrong"


def _damaged_samples(
    folder: Path, manifest: Manifest, shard: Shard, first: int
) -> Iterator[Damage]:
    name = shard.files["data"].name
    content = memoryview(map_file(shard.files["data"].path(folder)))
    index = read_index(folder / shard.files["index"].name, shard.samples)
    for row, entry in enumerate(index.to_pylist()):
        for field in manifest.fields:
            for part in entry[parts_column(field)]:
                stored = content[part["offset"] : part["offset"] + part["size"]]
                if checksum(stored) != part["checksum"]:
                    problem = "cut off" if len(stored) < part["size"] else "wrong checksum"
                    yield Damage(name, problem, first + row, entry[SOURCE], field)
