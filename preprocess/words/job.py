"""The packing job for a user's word crops."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import pyarrow as pa
from tqdm import tqdm

from ...pipeline.errors import ShardlineError
from ...pipeline.files import hash_file
from ...pipeline.format.fields import Field
from ...pipeline.format.index import map_file
from ...pipeline.images import fit_image, open_image
from ..crops import CropFormat
from ..job import Reject, Sample
from ..splits import split_in
from .detect import detect_layouts
from .layout import Entry, Layout, ReadOptions
from .lmdb_crops import open_lmdb

_CHUNK = 1024
_LISTING = pa.schema(
    [(name, pa.string()) for name in ("source", "text", "key", "split", "problem")]
    + [("path", pa.binary()), ("size", pa.int64())]
)


@dataclass(frozen=True)
class WordsJob:
    """The entries wait in an Arrow file, so that 16 million of them take no memory."""

    listing: Path
    count: int
    changed_at: float
    input: dict[str, Any]
    crop_format: CropFormat

    kind = "words"

    @property
    def fields(self) -> dict[str, Field]:
        return self.crop_format.fields

    @property
    def columns(self) -> dict[str, Field]:
        return {"split": Field("text")}

    def __len__(self) -> int:
        return self.count

    def describe(self) -> dict[str, Any]:
        return {"by": "pack-shards words"} | self.input | self.crop_format.describe()

    def with_encoding(self, encoding: str) -> Self:
        return replace(self, crop_format=replace(self.crop_format, encoding=encoding))

    def load(self, positions: range) -> Iterator[Sample | Reject]:
        listing = pa.ipc.open_file(map_file(self.listing))
        chunk = lru_cache(1)(lambda number: listing.get_batch(number).to_pylist())
        with ExitStack() as databases:

            @lru_cache(1)
            def database(path: bytes) -> Any:
                databases.close()
                return databases.enter_context(open_lmdb(Path(os.fsdecode(path))))

            for position in positions:
                row = chunk(position // _CHUNK)[position % _CHUNK]
                if row["problem"]:
                    yield Reject(row["source"], row["problem"])
                else:
                    yield self._sample(row, database(row["path"]) if row["key"] else None)

    def _sample(self, row: dict[str, Any], database: Any) -> Sample | Reject:
        try:
            if database is None:
                with open(row["path"], "rb") as file:
                    image = file.read()
            elif (image := database.get(row["key"].encode())) is None:
                return Reject(row["source"], "the database has no image for it")
            values: dict[str, Any] = {"image": image, "text": row["text"]}
            if self.crop_format.is_fitted:
                values["image"] = fit_image(open_image(image), self.crop_format.size)
        except OSError as error:
            return Reject(row["source"], f"the image file cannot be read: {error.strerror}")
        except ValueError as error:
            return Reject(row["source"], str(error))
        return Sample(row["source"], values, {"split": row["split"]})


@contextmanager
def words_job(
    sources: Sequence[Path], crop_format: CropFormat, options: ReadOptions, limit: int | None = None
) -> Iterator[WordsJob]:
    sources = list(dict.fromkeys(Path(os.path.abspath(source)) for source in sources))
    if options.images:
        options = replace(options, images=Path(os.path.abspath(options.images)))
    layouts = [layout for source in sources for layout in detect_layouts(source, options)]
    root = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in sources]))
    lister = _Lister(root, options.split)
    with TemporaryDirectory(prefix="shardline-", ignore_cleanup_errors=True) as folder:
        listing = Path(folder, "listing.arrow")
        rows = (lister.row(layout, entry) for layout in layouts for entry in layout.entries())
        count = _write_listing(listing, islice(rows, limit))
        if not count:
            raise ShardlineError(f"{', '.join(map(str, sources))} lists no word crops.")
        described = {
            "layout": ", ".join(dict.fromkeys(layout.name for layout in layouts)),
            "sources": [str(source) for source in sources],
            "options": {key: str(value) for key, value in asdict(options).items() if value},
            "listing_hash": hash_file(listing),
        }
        yield WordsJob(listing, count, lister.changed_at, described, crop_format)


class _Lister:
    """Names entries by their paths below the sources' folder, wherever that folder is."""

    def __init__(self, root: Path, split: str | None) -> None:
        self.changed_at = 0.0
        self._root = root
        self._split = split
        self._folder = lru_cache(256)(self._describe_folder)
        self._layout_split = lru_cache(1)(lambda path: split_in(os.path.relpath(path, root)))
        self._size = lru_cache(1)(self._note_file)

    def row(self, layout: Layout, entry: Entry) -> dict[str, Any]:
        path = str(entry.path)
        folder, name = os.path.split(path)
        prefix, folder_split = self._folder(folder)
        source = prefix + name + (f":{entry.key}" if entry.key else "")
        split = self._split or entry.split or self._layout_split(layout.path) or folder_split
        text, problem = _storable(entry.text), entry.problem
        if text != entry.text:
            problem = "the label is not valid Unicode"
        return {
            "source": _storable(source),
            "text": text,
            "key": entry.key,
            "split": split and _storable(split),
            "problem": problem and _storable(problem),
            "path": _path_bytes(path),
            "size": self._size(path),
        }

    def _describe_folder(self, folder: str) -> tuple[str, str | None]:
        relative = Path(os.path.relpath(folder, self._root))
        prefix = "" if relative == Path() else f"{relative.as_posix()}/"
        return prefix, None if ".." in relative.parts else split_in(prefix)

    def _note_file(self, path: str) -> int | None:
        with suppress(OSError, ValueError):
            status = os.stat(path)
            self.changed_at = max(self.changed_at, status.st_mtime)
            return status.st_size
        return None


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _path_bytes(path: str) -> bytes:
    try:
        return os.fsencode(path)
    except UnicodeError:  # No file can have this name, so the entry ends as a reject.
        return _storable(path).encode()


def _write_listing(path: Path, rows: Iterable[dict[str, Any]]) -> int:
    count = 0
    rows = iter(tqdm(rows, desc="Listing", unit=" samples", disable=None, delay=1))
    with path.open("wb") as file, pa.ipc.new_file(file, _LISTING) as writer:
        while chunk := list(islice(rows, _CHUNK)):
            writer.write_batch(pa.RecordBatch.from_pylist(chunk, _LISTING))
            count += len(chunk)
    return count
