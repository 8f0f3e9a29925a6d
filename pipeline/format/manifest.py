"""manifest.json: names every file of a dataset, and commits it."""

import logging
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..errors import ShardlineError, check_version
from ..files import hash_file, hash_json, read_json, sync_file, write_json
from .fields import Field, field_from_json, field_to_json, member_names

VERSION = 1
MANIFEST_NAME = "manifest.json"
REJECTS_NAME = "rejects.jsonl"
IN_PLACE = "in-place"  # The container of a dataset that only indexes other people's tars.

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredFile:
    name: str
    size: int
    hash: str
    # Only for a tar that was indexed in place: where to look for it, and its time in nanoseconds.
    folders: list[str] | None = None
    modified: int | None = None

    def __post_init__(self) -> None:
        if Path(self.name).name != self.name or self.name == "..":
            raise ValueError(f"the file name {self.name!r} leads outside the dataset")

    @staticmethod
    def of(path: Path) -> "StoredFile":
        """Sync a finished file, and describe it."""
        sync_file(path)
        return StoredFile(path.name, path.stat().st_size, hash_file(path))

    def path(self, folder: Path) -> Path:
        if not self.folders:
            return folder / self.name
        paths = [Path(os.path.normpath(folder / place / self.name)) for place in self.folders]
        return next((path for path in paths if path.is_file()), paths[-1])

    def checked_path(self, folder: Path) -> Path:
        """The file's path, after a quick check that it is there and unchanged."""
        path = self.path(folder)
        advice = (
            "Index it again, into a new folder."
            if self.folders
            else "Copy or pack the dataset again."
        )
        if not path.is_file():
            raise ShardlineError(f"{path} is missing from the dataset {folder}. {advice}")
        status = path.stat()
        if status.st_size != self.size:
            sizes = f"it has {status.st_size:,} bytes instead of {self.size:,}"
            raise ShardlineError(f"{path} has changed: {sizes}. {advice}")
        if self.modified not in (None, status.st_mtime_ns):
            if hash_file(path) != self.hash:
                raise ShardlineError(f"{path} has changed since it was indexed. {advice}")
            _log.warning("%s has a new time, so each job reads it through first. %s", path, advice)
        return path


@dataclass(frozen=True)
class Shard:
    samples: int
    files: dict[str, StoredFile]  # By role: "data", "index" and, for tar files, "dali_index".

    def to_json(self) -> dict[str, Any]:
        files = {
            role: {key: value for key, value in asdict(file).items() if value is not None}
            for role, file in self.files.items()
        }
        return {"samples": self.samples, "files": files}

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
        members, is_our_tar = member_names(self.fields), self.container == "webdataset"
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
                name: field_to_json(field) | ({"member": members[name]} if is_our_tar else {})
                for name, field in self.fields.items()
            },
            "columns": {name: field_to_json(field) for name, field in self.columns.items()},
            "commits": [commit],
            "shards": [shard.to_json() for shard in self.shards],
        }
        write_json(folder / MANIFEST_NAME, document)

    @staticmethod
    def read(folder: Path) -> "Manifest":
        path = folder / MANIFEST_NAME
        if not path.is_file():
            cause = "it is not a folder" if folder.exists() else "there is no such folder"
            cause = f"it has no {MANIFEST_NAME}" if folder.is_dir() else cause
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
        outside = [role for s in manifest.shards for role, file in s.files.items() if file.folders]
        if outside and (manifest.container != IN_PLACE or set(outside) != {"data"}):
            raise ShardlineError(f"{path} is damaged: a file's folder leads outside the dataset.")
        if manifest.fingerprint != document.get("fingerprint"):
            raise ShardlineError(f"{path} is damaged or was edited: its fingerprint is wrong.")
        return manifest
