"""manifest.json: names every file of a dataset, and commits it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..errors import ShardlineError, check_version
from ..files import hash_json, read_json, write_json
from .fields import Field, field_from_json, field_to_json, member_names

VERSION = 1
MANIFEST_NAME = "manifest.json"
REJECTS_NAME = "rejects.jsonl"


@dataclass(frozen=True)
class StoredFile:
    name: str
    size: int
    hash: str

    def __post_init__(self) -> None:
        if Path(self.name).name != self.name or self.name == ".." or "\\" in self.name:
            raise ValueError(f"the file name {self.name!r} leads outside the dataset")

    def checked_path(self, folder: Path) -> Path:
        """The file's path, once it is known to be there and of the right size."""
        path = folder / self.name
        if not path.is_file():
            raise ShardlineError(f"{path} is missing. Copy or pack the dataset again.")
        if (size := path.stat().st_size) != self.size:
            raise ShardlineError(
                f"{path} has {size:,} bytes, and the manifest says {self.size:,}. "
                "Copy or pack the dataset again."
            )
        return path


@dataclass(frozen=True)
class Shard:
    samples: int
    files: dict[str, StoredFile]  # By role: "data", "index" and, for tar files, "dali_index".

    @staticmethod
    def from_json(entry: dict[str, Any]) -> "Shard":
        files = {role: StoredFile(**file) for role, file in entry["files"].items()}
        samples = entry["samples"]
        if not isinstance(samples, int) or samples < 1 or not {"data", "index"} <= files.keys():
            raise ValueError("a shard needs samples, a data file and an index")
        return Shard(samples, files)


@dataclass(frozen=True)
class Manifest:
    kind: str
    container: str
    fields: dict[str, Field]
    columns: dict[str, Field]  # In the index only, for `where`.
    shards: list[Shard]
    rejected: int
    made: dict[str, Any]  # How the data was packed. Not part of the fingerprint.

    @property
    def samples(self) -> int:
        return sum(shard.samples for shard in self.shards)

    @property
    def size(self) -> int:
        return sum(file.size for shard in self.shards for file in shard.files.values())

    @property
    def fingerprint(self) -> str:
        return hash_json(
            {
                "kind": self.kind,
                "fields": [[name, field_to_json(field)] for name, field in self.fields.items()],
                "columns": [[name, field_to_json(field)] for name, field in self.columns.items()],
                "shards": [
                    [shard.samples, shard.files["data"].hash, shard.files["index"].hash]
                    for shard in self.shards
                ],
            }
        )

    def write(self, folder: Path) -> None:
        members = member_names(self.fields)
        commit = {
            "fingerprint": self.fingerprint,
            "shards": len(self.shards),
            "samples": self.samples,
            "rejected": self.rejected,
            "made": self.made,
        }
        document = {
            "format": "shardline",
            "version": VERSION,
            "kind": self.kind,
            "container": self.container,
            "fingerprint": commit["fingerprint"],
            "fields": {
                name: field_to_json(field) | {"member": members[name]}
                for name, field in self.fields.items()
            },
            "columns": {name: field_to_json(field) for name, field in self.columns.items()},
            "commits": [commit],
            "shards": [asdict(shard) for shard in self.shards],
        }
        write_json(folder / MANIFEST_NAME, document)

    @staticmethod
    def read(folder: Path) -> "Manifest":
        path = folder / MANIFEST_NAME
        if not path.is_file():
            cause = f"it has no {MANIFEST_NAME}" if folder.is_dir() else "there is no such folder"
            raise ShardlineError(f"{folder} is not a dataset: {cause}. `pack-shards` makes one.")
        document = read_json(path)
        if document.get("format") != "shardline":
            raise ShardlineError(f"{path} is not a Shardline manifest.")
        check_version(document.get("version"), VERSION, path)
        try:
            manifest = Manifest(
                kind=document["kind"],
                container=document["container"],
                fields={name: field_from_json(f) for name, f in document["fields"].items()},
                columns={name: field_from_json(f) for name, f in document["columns"].items()},
                shards=[Shard.from_json(entry) for entry in document["shards"]],
                rejected=int(document["commits"][-1]["rejected"]),
                made=dict(document["commits"][-1]["made"]),
            )
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ShardlineError(f"{path} is damaged: {type(error).__name__}: {error}") from error
        if manifest.fingerprint != document.get("fingerprint"):
            raise ShardlineError(f"{path} is damaged or was edited: its fingerprint is wrong.")
        return manifest
