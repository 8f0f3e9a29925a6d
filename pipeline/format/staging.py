"""The hidden folder where a dataset is built, and the step that publishes it."""

import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..errors import ShardlineError
from ..files import read_json, sync_folder, take_lock, write_json
from .manifest import MANIFEST_NAME, REJECTS_NAME, Manifest, StoredFile

STAGING_NAME = ".packing"
_PLAN_NAME = "plan.json"
_PUBLISHING_NAME = "publishing"  # Only while this exists are shards outside the folder ours.


class Staging:
    """Holds the lock on an output folder until `publish`, `discard` or `release`.

    What an interrupted attempt left in `folder` is kept if it had the same `plan`.
    """

    def __init__(self, out: Path, plan: str | None = None) -> None:
        self.out = out
        self.folder = out / STAGING_NAME
        self._made_out = not out.exists()
        if not (self.folder / _PUBLISHING_NAME).exists():
            self._refuse_to_overwrite(self._final_files())
        self.folder.mkdir(parents=True, exist_ok=True)
        self._lock = take_lock(self.folder / "lock", f"Another process is writing to {out}.")
        self._refuse_to_overwrite([])
        plan_path = self.folder / _PLAN_NAME
        if plan is None or not plan_path.exists() or read_json(plan_path).get("plan") != plan:
            self._delete_work()
            write_json(plan_path, {"plan": plan})

    def publish(self, manifest: Manifest) -> Manifest:
        """Give the shards their final names, then commit. Safe to repeat after a crash."""
        (self.folder / _PUBLISHING_NAME).touch()
        shards = []
        for number, shard in enumerate(manifest.shards):
            files = dict(shard.files)
            for role, file in shard.files.items():
                if file.folders:
                    continue
                files[role] = replace(file, name=_final_name(number, file))
                self._move_out(file.name, files[role].name)
                files[role].checked_path(self.out)
            shards.append(replace(shard, files=files))
        self._move_out(REJECTS_NAME, REJECTS_NAME)
        sync_folder(self.out)
        manifest = replace(manifest, shards=shards)
        manifest.write(self.out)
        self.release()
        remove_staging(self.out)
        return manifest

    def find(self, number: int, file: StoredFile) -> Path:
        """A file of shard `number`, which an interrupted `publish` may have moved already."""
        staged = self.folder / file.name
        return staged if staged.exists() else self.out / _final_name(number, file)

    def discard(self) -> None:
        if not (self.out / MANIFEST_NAME).exists():
            self._delete_work()
        self.release()
        remove_staging(self.out)
        if self._made_out:
            with suppress(OSError):
                self.out.rmdir()

    def release(self) -> None:
        self._lock.release()

    def work_files(self) -> list[Path]:
        staged = [path for path in self.folder.iterdir() if path.name != "lock"]
        is_publishing = (self.folder / _PUBLISHING_NAME).exists()
        return (self._final_files() if is_publishing else []) + staged

    def _move_out(self, staged_name: str, name: str) -> None:
        if (self.folder / staged_name).exists():
            (self.folder / staged_name).replace(self.out / name)

    def _final_files(self) -> list[Path]:
        return [*self.out.glob("shard-" + "[0-9]" * 6 + ".*"), *self.out.glob(REJECTS_NAME)]

    def _delete_work(self) -> None:
        (self.folder / _PLAN_NAME).unlink(missing_ok=True)  # First: half-deleted work is no use.
        for path in self.work_files():
            path.unlink()

    def _refuse_to_overwrite(self, others: list[Path]) -> None:
        for path in [self.out / MANIFEST_NAME, *others]:
            if path.exists():
                what = "a dataset" if path.name == MANIFEST_NAME else path.name
                raise ShardlineError(
                    f"{self.out} already holds {what}. Choose another folder, or delete this one."
                )


def _final_name(number: int, file: StoredFile) -> str:
    return f"shard-{number:06d}{Path(file.name).suffix}"


def is_dataset_folder(folder: Path) -> bool:
    """Whether Shardline wrote, or is writing, a dataset there."""
    return (folder / STAGING_NAME).is_dir() or (folder / "shard-000000.meta").exists()


def remove_staging(out: Path) -> None:
    shutil.rmtree(out / STAGING_NAME, ignore_errors=True)
