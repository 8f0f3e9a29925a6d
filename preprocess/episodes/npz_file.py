"""Read the arrays of an npz file a few rows at a time. Nothing is unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ...pipeline.errors import ShardlineError

_RUN_BYTES = 1 << 22


class Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    start: int  # Of the data within the member.

    def __str__(self) -> str:
        return "pickled" if self.dtype.hasobject else f"{self.dtype} {self.shape}"


class NpzFile:
    def __init__(self, path: Path) -> None:
        self._members: dict[str, IO[bytes]] = {}  # They stay open: going back inflates anew.
        self._transposed: dict[str, NDArray[Any]] = {}
        with _explained():
            self._zip = zipfile.ZipFile(path)
            names = [name for name in self._zip.namelist() if name.endswith(".npy")]
            self.headers = {name.removesuffix(".npy"): self._header(name) for name in names}

    def check(self) -> None:
        """A checksum is at its array's end, too late for the first of several episodes."""
        with _explained():
            if name := self._zip.testzip():
                raise ValueError(f"{name} has a wrong checksum")

    def whole(self, key: str) -> NDArray[Any]:
        header = self.headers[key]
        with _explained():
            values = np.frombuffer(self._zip.read(f"{key}.npy"), header.dtype, offset=header.start)
            return values.reshape(header.shape, order="F" if header.is_fortran else "C")

    def rows(self, key: str, start: int, stop: int) -> Iterator[NDArray[Any]]:
        header = self.headers[key]
        row_bytes = math.prod(header.shape[1:]) * header.dtype.itemsize
        most = max(1, _RUN_BYTES // max(1, row_bytes))
        for first in range(start, stop, most):
            count = min(most, stop - first)
            if header.is_fortran:  # A row's values are all over the member.
                if key not in self._transposed:
                    self._transposed[key] = self.whole(key)
                yield self._transposed[key][first : first + count]
                continue
            with _explained():
                member = self._members[key] = self._members.get(key) or self._zip.open(f"{key}.npy")
                member.seek(header.start + first * row_bytes)
                run = np.frombuffer(member.read(count * row_bytes), header.dtype)
                if first + count == stop == header.shape[0] - 1:
                    member.read()  # Reaching the end tests the checksum.
                run = run.reshape(count, *header.shape[1:])
            yield run

    def _header(self, name: str) -> Header:
        with self._zip.open(name) as member:
            is_first = npy.read_magic(member) == (1, 0)
            read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            header = Header(*read(member), member.tell())
        size = header.start + math.prod(header.shape) * header.dtype.itemsize
        if not header.dtype.hasobject and size != self._zip.getinfo(name).file_size:
            raise ValueError(f"{name} is not as long as its shape {header.shape} needs")
        return header


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ShardlineError(f"the file cannot be read: {error.strerror or error}") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        ValueError,
        EOFError,
        RuntimeError,
        TokenError,
    ) as error:
        raise ShardlineError(f"the npz file is damaged: {error}") from error
