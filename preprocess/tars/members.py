"""What a member's extension means, as in WebDataset, and how its bytes become a value."""

import io
import json
import math
import re
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...pipeline.errors import ShardlineError
from ...pipeline.images import IMAGE_SUFFIXES

NPY_HEADER_BYTES = 16_384

_KINDS = {
    **dict.fromkeys((suffix[1:] for suffix in IMAGE_SUFFIXES), "image"),
    **dict.fromkeys(("cls", "cls2", "class", "count", "index", "inx", "id"), "integer"),
    **dict.fromkeys(("txt", "text", "transcript", "split"), "text"),
    **dict.fromkeys(("json", "jsn"), "json"),
    "npy": "array",
}
_MAX_UNZIPPED = 256 << 20
_MAX_DEPTH = 4


class NpyHeader(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_fortran: bool
    size: int


def kind_of(extension: str) -> str:
    """Everything unknown stays bytes, and that includes every pickle."""
    kind = _KINDS.get(extension.removesuffix(".gz").rpartition(".")[2], "bytes")
    return "bytes" if extension.endswith(".gz") and kind in ("image", "array") else kind


def read_text(extension: str, content: bytes) -> str:
    if extension.endswith(".gz"):
        unzipper = zlib.decompressobj(wbits=31)
        try:
            content = unzipper.decompress(content, _MAX_UNZIPPED)
        except zlib.error as error:
            raise ShardlineError(f"the {extension} member is not gzip: {error}") from error
        if not unzipper.eof or unzipper.unused_data.strip(b"\0"):
            raise ShardlineError(f"the {extension} member is not one gzip stream of up to 256 MiB")
    try:
        return content.decode()
    except UnicodeError as error:
        raise ShardlineError(f"the {extension} member is not UTF-8") from error


def read_integer(extension: str, content: bytes) -> int:
    text = read_text(extension, content)
    if not re.fullmatch(r"\s*[-+]?[0-9]{1,30}\s*", text) or not -(2**63) <= int(text) < 2**63:
        raise ShardlineError(f"the {extension} member is not a 64-bit integer: {text[:40]!r}")
    return int(text)


def json_scalars(extension: str, text: str) -> dict[str, Any]:
    """Numbers, booleans and text by their paths, as "size.width". A bare one is "value"."""
    try:
        document = json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise ShardlineError(f"the {extension} member is not JSON: {error}") from error
    return dict(_flatten(document if isinstance(document, dict) else {"value": document}, "", 1))


def _flatten(document: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        if isinstance(value, dict) and depth < _MAX_DEPTH:
            yield from _flatten(value, f"{prefix}{key}.", depth + 1)
        elif isinstance(value, bool | int | float | str):
            yield prefix + key, value


def read_npy_header(extension: str, content: bytes) -> NpyHeader:
    file = io.BytesIO(content[:NPY_HEADER_BYTES])
    try:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read = (
            np.lib.format.read_array_header_1_0
            if is_first_version
            else np.lib.format.read_array_header_2_0
        )
        shape, is_fortran, dtype = read(file)
    except Exception as error:  # NumPy's parser raises many types.
        raise ShardlineError(f"the {extension} member is not a NumPy array: {error}") from error
    return NpyHeader(dtype, shape, is_fortran, file.tell())


def read_array(extension: str, content: bytes) -> tuple[Any, NpyHeader]:
    header = read_npy_header(extension, content)
    count = math.prod(header.shape)
    fits = min(header.shape, default=0) >= 0 and header.dtype.kind in "biuf"
    if not fits or count * header.dtype.itemsize != len(content) - header.size:
        raise ShardlineError(f"the {extension} member is not the array that its header describes")
    values = np.frombuffer(content, header.dtype, count, header.size)
    return values.reshape(header.shape, order="F" if header.is_fortran else "C"), header
