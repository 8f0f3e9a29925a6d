"""The packing job for recorded play."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...pipeline.base.disk import hash_json
from ...pipeline.codecs.video import Film
from ...pipeline.codecs.video_base import DEFAULT_RATE, pyav
from ...pipeline.domains.actions import are_names
from ...pipeline.domains.backbones.extractor import RESNETGPT, Extractor
from ...pipeline.errors import ShardlineError
from ...pipeline.fields.encoding import encode_cell
from ...pipeline.fields.field import Field, kind_of
from ...pipeline.format.samples import Sample
from ..packing.job import ListedJob
from ..reading.accounts import Lookout, has_suffix, is_list, is_picture
from ..reading.blanks import BLANK, is_blank_file
from ..reading.listing import FILE_COLUMNS, SourceFiles, absolute_sources, listed
from . import hdf5, videos
from .detect import find_recordings, open_episode, open_recording
from .episode import Camera, Episode, FrameFile, ReadOptions, Run, Track, action_name
from .frames import features, load_backbone, stored_frames
from .held_keys import spread
from .npz import CACHE_LAYOUT
from .resnetgpt import CACHE_NAME
from .survey import Signature, Survey, in_words, signature_of

_LISTING = pa.schema(
    [*FILE_COLUMNS, ("split", pa.string()), ("number", pa.int64()), ("problem", pa.string())]
)
_PROBES = 4
_PROBED_FRAMES = {"source": 300, "video": 8}  # A keyframe is far larger than the rest.
_LOOKOUTS = (
    Lookout(
        "pictures",
        is_picture,
        "If they are frames, list them in a table with their actions, or give a --pattern.",
    ),
    Lookout("lists", is_list, "To pack one, name it as a source."),
    Lookout(
        "recordings",
        has_suffix(".npz", ".npy", ".pkl", ".pt"),
        "To pack them, save each as an npz file with its frames or features, and its actions.",
    ),
    Lookout(
        "recordings",
        has_suffix(".parquet", *hdf5.SUFFIXES, *videos.SUFFIXES),
        "To pack one, name it as a source. A video needs a log of the same name.",
    ),
)


@dataclass(frozen=True, kw_only=True)
class StoreOptions:
    encoding: str | None = (
        None  # None keeps image files and video as they are, and stores the rest raw.
    )
    size: tuple[int, int] | None = None
    extractor: Extractor | None = None
    keep_frames: bool = False
    shift_actions: bool = False


@dataclass(frozen=True)
class EpisodesJob(ListedJob):
    signature: Signature
    recorded_fields: dict[str, Field]
    cameras: dict[str, set[Camera]]
    has_tasks: bool
    reading: ReadOptions
    storing: StoreOptions
    device: str
    threads: int

    kind = "episodes"

    @property
    def columns(self) -> dict[str, Field]:
        columns = {"steps": Field("number", dtype="int64"), "split": Field("text")}
        return columns | ({"task": Field("text")} if self.has_tasks else {})

    @property
    def fields(self) -> dict[str, Field]:
        fields, storing = dict(self.recorded_fields), self.storing
        for name, held in self.cameras.items():
            is_kept_video = self.encoding == "source" and held == {"video"}
            fields[name] = replace(
                fields[name], encoding="video" if is_kept_video else self.encoding
            )
        if storing.extractor:
            fields["features"] = Field("sequence", dtype=storing.extractor.dtype)
            if not storing.keep_frames:
                del fields["frames"]
        return fields

    @property
    def computes_on(self) -> str:
        return self.device if self.storing.extractor else "cpu"

    def step_bytes(self) -> float:
        """From the start of a few episodes."""
        sizes = []
        is_video = any(kind_of(field).extension == "mp4" for field in self.fields.values())
        most = _PROBED_FRAMES[self.encoding] if is_video else 1
        for position in range(min(len(self), _PROBES)):
            with suppress(ShardlineError):
                episode = self._episode(self.inputs[position])
                steps = max(1, min(episode.steps - self.storing.shift_actions, most))
                values = self._values(episode, steps)
                cells = [encode_cell(field, values[name]) for name, field in self.fields.items()]
                sizes.append(sum(len(cell.content) for cell in cells) / steps)
        return sum(sizes) / len(sizes) if sizes else 0

    def read(self, row: dict[str, Any]) -> Sample:
        episode = self._episode(row)
        steps = episode.steps - self.storing.shift_actions
        columns = {"steps": steps, "split": row["split"]}
        columns |= {"task": episode.task} if self.has_tasks else {}
        doubts = self._doubts(episode)
        return Sample(row["source"], self._values(episode, steps), columns, doubts=doubts)

    def _episode(self, row: dict[str, Any]) -> Episode:
        if row["problem"]:
            raise ShardlineError(row["problem"])
        episode = open_episode(Path(os.fsdecode(row["path"])), row["number"], self.reading)
        if episode.problem:
            raise ShardlineError(episode.problem)
        if (own := signature_of(episode)) != self.signature:
            raise ShardlineError(
                f"the episode is unlike the others: it has {in_words(own)}, and they have "
                f"{in_words(self.signature)}. Pack each kind into a dataset of its own"
            )
        return episode

    def _values(self, episode: Episode, steps: int) -> dict[str, Any]:
        """Iterators, which read nothing until the packer takes from them."""
        tracks, storing, fields = episode.tracks, self.storing, self.fields
        values: dict[str, Any] = {
            name: tracks[name].read(0, steps) for name in fields if name in tracks
        }
        first = int(storing.shift_actions)
        actions = np.asarray(next(tracks["actions"].read(first, first + steps)))
        own = episode.dimension_names()
        arranged = spread if episode.has_keys else partial(_in_order, "action")
        actions = arranged(own.get("actions", ()), self.provenance["action_columns"], actions)
        for name, order in self.provenance.get("dimension_names", {}).items():
            values[name] = map(partial(_in_order, name, own.get(name, ()), order), values[name])
        values["actions"] = iter([_numbered(actions, fields["actions"].names)])
        if "features" in values:
            values["features"] = map(_finite, values["features"])
        for name in self.cameras.keys() & fields.keys():
            values[name] = self._frames(tracks[name], fields[name].encoding, steps)
        if storing.extractor:
            frames = tracks["frames"].read(0, steps)
            values["features"] = features(frames, storing.extractor, self.device, self.threads)
        return values

    def _frames(self, track: Track, encoding: str, steps: int) -> object:
        if self.encoding == "source" and track.footage:
            return track.footage().clip(0, steps)
        frames = stored_frames(track.read(0, steps), self.storing.size, encoding)
        rate = self.provenance.get("frame_rate", DEFAULT_RATE)
        return Film(frames, rate) if encoding == "video" else frames

    def _doubts(self, episode: Episode) -> list[str]:
        doubts = [*episode.doubts, *[BLANK] * _is_blank(episode)]
        for track in episode.tracks.values():
            if track.footage:
                footage = track.footage()
                doubts += footage.doubts
                is_kept = self.encoding == "source" and self.cameras.keys() & self.fields.keys()
                doubts += videos.cost_of_keeping(footage.video) if is_kept else []
        return list(dict.fromkeys(doubts))


@contextmanager
def episodes_job(
    sources: Sequence[Path],
    reading: ReadOptions,
    storing: StoreOptions,
    *,
    vocabulary: Path | None = None,
    limit: int | None = None,
    device: str = "auto",
    threads: int = 1,
) -> Iterator[EpisodesJob]:
    sources = absolute_sources(sources)
    wants_frames = bool(storing.encoding or storing.size or storing.extractor)
    paths = find_recordings(sources, reading, wants_frames or reading.max_gap is not None)
    files, survey = SourceFiles(sources), Survey(reading)
    with ExitStack() as stack:
        stack.callback(open_recording.cache_clear)
        listing = stack.enter_context(
            listed(_LISTING, survey.rows(paths, files), limit, " episodes")
        )
        fields = survey.fields(vocabulary, storing.shift_actions)
        storing = _settled(storing, survey, sources[0])
        if storing.extractor:
            import torch

            stack.callback(load_backbone.cache_clear)
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
            storing = replace(storing, extractor=load_backbone(storing.extractor, device).extractor)
        provenance = asdict(storing) | {
            "by": "pack-shards episodes",
            "layout": ", ".join(survey.layouts),
            "sources": [str(source) for source in sources],
            "options": {key: value for key, value in asdict(reading).items() if value is not None},
            "action_columns": list(survey.dimension_names.get("actions", ())),
            "listing_hash": listing.hash(),
            "vocabulary_hash": hash_json(fields["actions"].names),
        }
        named = [name for name in fields if name != "actions" and name in survey.dimension_names]
        if named:
            provenance["dimension_names"] = {n: list(survey.dimension_names[n]) for n in named}
        if survey.has_keys:
            provenance["has_keys"] = True
        if survey.rate:
            provenance["frame_rate"] = survey.rate
        if list(survey.layouts) == [CACHE_LAYOUT]:
            provenance["extractor"] = asdict(RESNETGPT)
        # A cache holds the same play as the log and the frames beside it.
        expected = f"preview|thumb|{CACHE_NAME}" + r"|\d\.jpg$" * (CACHE_LAYOUT in survey.layouts)
        expected += "|videos/" * bool(reading.frames_key)  # LeRobot's other cameras.
        yield EpisodesJob(
            listing, provenance, survey.signature, fields, survey.cameras, survey.has_tasks,
            reading, storing, device, threads,
            changed_at=files.changed_at, encoding=storing.encoding or "raw", steps=survey.steps,
            account=files.account(limit, *_LOOKOUTS, expected=expected),
        )  # fmt: skip


def _settled(storing: StoreOptions, survey: Survey, source: Path) -> StoreOptions:
    if not (cameras := survey.cameras):
        if storing.size or storing.extractor or storing.encoding not in (None, "raw"):
            raise ShardlineError(f"{source} has no frames for --size, --encoding or --features.")
        return storing
    if storing.extractor and "frames" not in cameras:
        raise ShardlineError(
            f"--features takes one camera. Choose from {', '.join(cameras)} with --frames-key."
        )
    can_keep_files = all(x in ({"files"}, {"video"}) for x in cameras.values()) and not storing.size
    if storing.encoding == "source" and not can_keep_files:
        raise ShardlineError(
            "--encoding source needs frames in image files or in video, and no --size."
        )
    if storing.encoding == "video":
        pyav()  # Or each episode is rejected for its lack, as if the source were at fault.
    encoding = storing.encoding or ("source" if can_keep_files else "raw")
    for (channels,) in map(survey.shapes.__getitem__, cameras):
        if channels not in (1, 3) and (encoding != "raw" or storing.extractor):
            raise ShardlineError(
                f"The frames of {source} have {channels} channels, so they can only be stored raw."
            )
    return replace(storing, encoding=encoding)


def _is_blank(episode: Episode) -> bool:
    """Going by three of its image files. One blank frame may be a part of the game."""
    if not (frames := episode.tracks.get("frames")) or frames.camera != "files":
        return False
    runs = (next(frames.read(n, n + 1)) for n in (0, episode.steps // 2, episode.steps - 1))
    return all(isinstance(run, FrameFile) and is_blank_file(run.content) for run in runs)


def _in_order(
    what: str, own: Sequence[str], first: Sequence[str], rows: NDArray[Any]
) -> NDArray[Any]:
    """Recordings may have their columns in any order. A table without a header has only numbers."""
    own, first = ([name.casefold() for name in names] for names in (own, first))
    if len(own) < 2 or own == first or not (are_names(own) and are_names(first)):
        return rows
    if sorted(own) != sorted(first) or len(set(own)) != rows.shape[1]:
        raise ShardlineError(
            f"the {what} columns differ: {own}, and the first recording's are {first}"
        )
    return rows[:, [own.index(name) for name in first]]


def _finite(features: NDArray[Any]) -> NDArray[Any]:
    if features.dtype.kind == "f" and not np.isfinite(features).all():
        raise ShardlineError("a feature is not finite")
    return features


def _numbered(actions: NDArray[Any], names: tuple[str, ...] | None) -> Run:
    if actions.dtype.kind == "f" and not np.isfinite(actions).all():
        step = np.argwhere(~np.isfinite(actions))[0, 0]
        raise ShardlineError(f"an action is not finite: step {step}")
    if names is None:
        return actions
    actions = actions.ravel().astype(np.int64) if actions.dtype.kind == "f" else actions
    if actions.dtype.kind == "U":
        numbers = {action_name(name): number for number, name in enumerate(names)}
        taken = list(map(action_name, actions.tolist()))
        unknown = [name for name in taken if name not in numbers]
        actions = np.array([numbers.get(name, -1) for name in taken], np.int64)
    else:
        unknown = actions[(actions < -1) | (actions >= len(names))].tolist()
    if unknown:
        raise ShardlineError(f"an action is not in the vocabulary: {unknown[0]!r}")
    return actions
