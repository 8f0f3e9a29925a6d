"""Read files of checksummed protobuf events, as MindSpore writes them."""

import logging
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

_HEADER, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")
_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5  # Protobuf's wire types.

_log = logging.getLogger(__name__)


class Message:
    """Protobuf fields by number. Reading needs no schema, so all releases' files parse."""

    def __init__(self, content: bytes) -> None:
        unknown: Any = UnknownFieldSet(Empty.FromString(content))
        self.fields = [(f.field_number, f.wire_type, f.data) for f in unknown]

    def all(self, number: int, wire_type: int = _BYTES) -> list[Any]:
        return [data for n, kind, data in self.fields if (n, kind) == (number, wire_type)]

    def children(self, number: int) -> list["Message"]:
        return [Message(content) for content in self.all(number)]

    def child(self, number: int) -> "Message":
        return Message(b"".join(self.all(number)))

    def text(self, number: int) -> str | None:
        return found[-1].decode(errors="replace") if (found := self.all(number)) else None

    def integers(self, number: int) -> list[int]:
        return [int.from_bytes(x.to_bytes(8), signed=True) for x in self.all(number, _VARINT)]

    def reals(self, number: int) -> list[float]:
        doubles = np.array(self.all(number, _FIXED64), np.uint64).view(np.float64)
        singles = np.array(self.all(number, _FIXED32), np.uint32).view(np.float32)
        # The shortest decimal of a float32 is what its author wrote: 0.001, not 0.00100000005.
        return [float(str(value)) for value in [*doubles, *singles]]

    def integer(self, number: int) -> int | None:
        return found[-1] if (found := self.integers(number)) else None

    def real(self, number: int) -> float | None:
        return found[-1] if (found := self.reals(number)) else None


def read_payloads(path: Path) -> Iterator[bytes]:
    content, start = path.read_bytes(), 0
    while start + _HEADER.size <= len(content):
        size, checksum = _HEADER.unpack_from(content, start)
        if checksum != _masked_crc(content[start : start + 8]):
            raise ValueError(f"the length at byte {start:,} fails its checksum")
        end = start + _HEADER.size + size
        if end + _CHECKSUM.size > len(content):
            break
        payload = content[start + _HEADER.size : end]
        if _CHECKSUM.unpack_from(content, end)[0] != _masked_crc(payload):
            raise ValueError(f"the event at byte {start:,} fails its checksum")
        yield payload
        start = end + _CHECKSUM.size
    if start < len(content):  # As a killed job leaves it.
        _log.warning("%s ends in the middle of an event. Reading those before it.", path)


def _masked_crc(content: bytes) -> int:
    crc = int(google_crc32c.value(content))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
