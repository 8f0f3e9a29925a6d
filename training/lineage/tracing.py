"""Which samples a step saw, and which steps saw a file. Both follow from the recorded order."""

import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...pipeline import Dataset, Loader
from ...pipeline.errors import ShardlineError
from ...pipeline.format.index import SOURCE
from ...pipeline.format.manifest import MANIFEST_NAME, Manifest
from ...pipeline.kernels import Integers
from ..run_folder import RunFolder
from .feeds import WEIGHTS
from .rows import read_run, reading

_CHUNK = 1 << 20  # Positions at a time.

Guard = Callable[[Path], Path]


@dataclass(frozen=True)
class FedStep:
    record: Mapping[str, Any]
    feed: Mapping[str, Any]
    loader: Loader  # On one rank, without transforms.
    epoch: int  # Counted from 0, as a loader does.
    start: int
    index: Integers  # The global batch, as `batch["index"]` has it, without padding.

    def samples(self) -> list[dict[str, Any]]:
        return _describe(self.feed, self.loader, self.index)


class Trace:
    """A run's order, computed again.

    Args:
        moved: Datasets to try before the recorded places.
        check_file, check_dataset: May refuse a path before it is read.
    """

    def __init__(
        self,
        run: RunFolder,
        moved: Sequence[Path] = (),
        check_file: Guard = lambda path: path,
        check_dataset: Guard = lambda path: path,
    ) -> None:
        self._run = run
        self._moved = moved
        self._check_file, self._check_dataset = check_file, check_dataset
        with reading(run):
            self._record = read_run(run)
            self._feeds = recorded_feeds(run, self._record)
            self._first_steps = [int(feed["first_step"]) for feed in self._feeds]
            # A run that fails has been fed one more batch than it has made steps.
            steps = self._record["step"] + (self._record["status"] == "failed")
            self.last_step: int = max(steps, self._record.get("batches") or 0)
            self.caveat: str | None = self._record.get("caveat")

    def step(self, step: int) -> FedStep:
        first = self._first_steps[0]
        if not first <= step <= self.last_step:
            has = f"the steps {first} to {self.last_step}" if first <= self.last_step else "no step"
            raise ShardlineError(f"{self._run.path} has recorded {has}, and not step {step}.")
        feed = next(feed for feed in reversed(self._feeds) if feed["first_step"] <= step)
        loader, done = self._loader(feed), step - feed["first_step"]
        epoch, starts = feed["state"]["epoch"], loader._batch_starts(feed["state"]["position"])
        if done >= len(starts):
            epochs, done = divmod(done - len(starts), len(loader))
            epoch, starts = epoch + 1 + epochs, loader._batch_starts(0)
        index = loader._samples(epoch, starts[done])
        return FedStep(self._record, feed, loader, epoch, starts[done], index)

    def source(self, name: str) -> list[dict[str, Any]]:
        """A record for each time that a step was fed a sample of this source."""
        loaders = [self._loader(feed) for feed in self._feeds]
        condition = _source_condition(name, [Dataset(loader._data._folder) for loader in loaders])
        ends = [*self._first_steps[1:], self.last_step + 1]
        found = []
        for feed, loader, end in zip(self._feeds, loaders, ends, strict=True):
            is_wanted = np.zeros(len(loader._data), bool)
            is_wanted[loader._data._matching(condition)] = True
            if not is_wanted.any():
                continue
            hits = [
                np.stack([steps, np.full_like(steps, epoch), index])[:, is_wanted[index]]
                for epoch, steps, index in _walk(feed, loader, min(end, self.last_step + 1))
            ]
            steps, epochs, index = np.hstack([np.zeros((3, 0), np.int64), *hits])
            samples = _describe(feed, loader, index)
            found += [
                {"step": step, "epoch": epoch + 1} | sample
                for step, epoch, sample in zip(
                    steps.tolist(), epochs.tolist(), samples, strict=True
                )
            ]
        return found

    def _loader(self, feed: Mapping[str, Any]) -> Loader:
        with reading(self._run):
            folder, arrays = self._find_dataset(feed), self._arrays(feed["arrays"])
            weights = arrays.pop(WEIGHTS, None)
            data = Dataset._restored(
                folder, feed["view"], {n: x.cumsum() for n, x in arrays.items()}
            )
            loader = Loader(
                data,
                **feed["loader"],
                weights=weights,
                backend="native",
                workers=0,
                rank=0,
                world_size=1,
            )
            loader.load_state_dict(feed["state"])  # Refuses another view, or another order.
        return loader

    def _find_dataset(self, feed: Mapping[str, Any]) -> Path:
        recorded, relative = Path(feed["data"]["path"]), feed["dataset"]["relative_path"]
        beside = [Path(os.path.normpath(self._run.path.resolve() / relative))] if relative else []
        cause = "is gone"
        for folder in [*self._moved, *beside, recorded]:
            if folder in self._moved or (folder / MANIFEST_NAME).exists():
                if (
                    Manifest.read(self._check_dataset(folder)).fingerprint
                    == feed["dataset"]["fingerprint"]
                ):
                    return folder
                cause = (
                    f"has the fingerprint {feed['dataset']['fingerprint']}, and {folder} has not"
                )
        raise ShardlineError(
            f"The dataset that {self._run.path} trained on, {recorded}, {cause}. "
            "If it has moved, name it with --data."
        )

    def _arrays(self, key: str | None) -> dict[str, Any]:
        if key is None:
            return {}
        path = self._check_file(self._run.view_path(key))
        try:
            with np.load(path, allow_pickle=False) as file:
                return dict(file)
        except (ValueError, EOFError, TypeError, zipfile.BadZipFile, zlib.error) as error:
            raise ShardlineError(f"{path} is damaged: {error}") from error


def recorded_feeds(run: RunFolder, record: Mapping[str, Any]) -> list[dict[str, Any]]:
    if not record.get("feeds"):
        advice = "That needs Shardline's Loader."
        if "recipe" in record:
            advice = "Run its train command again, which adds it."
        raise ShardlineError(f"{run.path} has no record of what fed it. {advice}")
    return list(record["feeds"])


def _describe(feed: Mapping[str, Any], loader: Loader, index: Integers) -> list[dict[str, Any]]:
    chosen = loader._data.take(index)
    columns = {"index": index.tolist(), "source": chosen.column(SOURCE).to_pylist()}
    if "windowing" in feed["view"]:
        columns["start"] = chosen.column("_start").to_pylist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _walk(
    feed: Mapping[str, Any], loader: Loader, end: int
) -> Iterator[tuple[int, Integers, Integers]]:
    """The epoch, and the step and the sample of each row, for the steps before `end`."""
    step, epoch, first = feed["first_step"], feed["state"]["epoch"], feed["state"]["position"]
    while step < end:
        starts = loader._batch_starts(first)[: end - step]
        stop = min(starts[-1] + starts.step, len(loader._data))
        for start in range(first, stop, _CHUNK):
            positions = np.arange(start, min(stop, start + _CHUNK))
            yield (
                epoch,
                step + (positions - first) // starts.step,
                loader._order.samples(epoch, positions),
            )
        step, epoch, first = step + len(starts), epoch + 1, 0


def _source_condition(name: str, datasets: Sequence[Dataset]) -> str:
    """The source of that very name. Else those that are in that file, or at a longer path to it."""
    text = "'" + name.replace("'", "''") + "'"
    # A file of several samples gives each a name such as FILE:3.
    slashed, own = f"'/' || {SOURCE}", f"'/' || {text}"
    for condition in [
        f"{SOURCE} = {text}",
        " OR ".join(f"contains({slashed} || '/', {own} || '{mark}')" for mark in "/:"),
        f"ends_with({text}, {slashed})",
    ]:
        if any(len(data.where(condition)) for data in datasets):
            return condition
    folders = ", ".join(dict.fromkeys(str(data._folder) for data in datasets))
    raise ShardlineError(
        f"No sample in {folders} has the source {name!r}. `shardline head` shows some."
    )
