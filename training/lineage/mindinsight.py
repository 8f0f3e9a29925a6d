"""Read MindInsight's `_lineage` files into run records."""

import logging
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from ...pipeline.documents import check_nesting, load_json
from ...pipeline.errors import ShardlineError
from ...pipeline.folders import is_clutter, natural_key
from .graph import Node, node

_HEADER, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")
_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5  # Protobuf's wire types.
_KINDS = {6: "training", 7: "evaluation", 9: "graph", 10: "user"}
_EARLIEST_KINDS = {4: "training", 5: "evaluation", 6: "graph", 7: "user"}
_YEAR_10000 = 253_402_300_800  # In seconds. No date can show a later time.

_log = logging.getLogger(__name__)


class _Message:
    """Protobuf fields by number. Reading needs no schema, so all releases' files parse."""

    def __init__(self, content: bytes) -> None:
        unknown: Any = UnknownFieldSet(Empty.FromString(content))
        self.fields = [(f.field_number, f.wire_type, f.data) for f in unknown]

    def all(self, number: int, wire_type: int = _BYTES) -> list[Any]:
        return [data for n, kind, data in self.fields if (n, kind) == (number, wire_type)]

    def children(self, number: int) -> list["_Message"]:
        return [_Message(content) for content in self.all(number)]

    def child(self, number: int) -> "_Message":
        return _Message(b"".join(self.all(number)))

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


def find_lineage_files(source: Path) -> dict[Path, list[Path]]:
    """Each run's folder, and its files from the oldest to the latest."""
    if source.is_file():
        return {source.parent: [source]}
    found = {}
    for folder, _, names in os.walk(source):
        if files := [n for n in names if n.endswith("_lineage") and not is_clutter(n)]:
            found[Path(folder)] = [Path(folder, name) for name in sorted(files, key=_written_at)]
    if not found:
        cause = "holds no file that ends in _lineage" if source.exists() else "does not exist"
        raise ShardlineError(f"{source} {cause}. Name MindInsight's summary folder.")
    return dict(sorted(found.items(), key=lambda item: natural_key(str(item[0]))))


def read_lineage(files: list[Path]) -> dict[str, Any]:
    """The latest event of each kind counts, and the user's keys add up."""
    record: dict[str, Any] = {"status": "stopped", "data": {}, "user": {}, "loss": None}
    for path in files:
        try:
            events = [_Message(payload) for payload in _payloads(path)]
            kinds = _EARLIEST_KINDS if any(map(_is_earliest, events)) else _KINDS
            for event in events:
                if (time := event.real(1)) is not None and 0 <= time < _YEAR_10000:
                    record.setdefault("started", time)
                    record["updated"] = time
                for number, kind in kinds.items():
                    if event.all(number):
                        _READERS[kind](event.child(number), record)
            check_nesting(record)
        except (DecodeError, ValueError, TypeError, RecursionError) as error:
            raise ShardlineError(f"{path} is not a readable lineage file: {error}") from error
    return record


def _written_at(name: str) -> tuple[int, str]:
    found = re.search(r"summary\.(\d+)", name)
    return int(found[1]) if found else 0, name


def _payloads(path: Path) -> Iterator[bytes]:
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


def _is_earliest(event: _Message) -> bool:
    """Both numberings use 6 and 7, so there the content decides."""
    training_or_graph, evaluation_or_user = event.child(6), event.child(7)
    is_graph = [number for number, _, _ in training_or_graph.fields] == [1] and any(
        b"op_type" in content for content in training_or_graph.all(1)
    )
    return bool(event.all(4) or event.all(5) or is_graph or evaluation_or_user.all(1))


def _read_training(event: _Message, record: dict[str, Any]) -> None:
    chosen, data, algorithm, model = map(event.child, (1, 2, 3, 4))
    record["training"] = {
        "network": algorithm.text(1),
        "optimizer": chosen.text(1),
        "learning_rate": chosen.real(2),
        "loss_function": chosen.text(3),
        "epoch": chosen.integer(4),
        "parallel_mode": chosen.text(5),
        "device_num": chosen.integer(6),
        "batch_size": chosen.integer(8),
    }
    record["data"]["train"] = {"path": data.text(1), "samples": data.integer(2)}
    record["model"] = {"path": model.text(3), "size": model.integer(4)}
    record |= {"status": "finished", "loss": algorithm.real(2)}


def _read_evaluation(event: _Message, record: dict[str, Any]) -> None:
    data = event.child(3)
    record["data"]["val"] = {"path": data.text(1), "samples": data.integer(2)}
    record |= {"status": "finished", "validation": dict(load_json(event.text(2) or "{}"))}


def _read_graph(event: _Message, record: dict[str, Any]) -> None:
    graph: list[Node] = []

    def add(stage: str, name: object, parameters: dict[str, Any], inputs: list[int]) -> list[int]:
        graph.append(node(stage, str(name or stage), parameters, inputs))
        return [len(graph) - 1]

    def visit(message: _Message) -> list[int]:
        last = [number for child in message.children(1) for number in visit(child)]
        parameters = _parameters(message.child(2))
        name = str(parameters.pop("op_type", ""))
        stage = "source" if not last else "batch" if name.startswith("Batch") else "view"
        last = add(stage, name, parameters, last)
        for stage, number, key in [
            ("order", 4, "sampler_name"),
            ("transform", 3, "tensor_op_name"),
        ]:
            for operation in message.children(number):
                parameters = _operation(operation)
                last = add(stage, parameters.pop(key, None), parameters, last)
        return last

    for last_stage in event.children(1):
        visit(last_stage)
    record["pipeline"] = graph


def _operation(message: _Message) -> dict[str, Any]:
    lists = {"size": message.integers(2), "weights": message.reals(3)}
    return _parameters(message.child(1)) | {name: items for name, items in lists.items() if items}


def _parameters(message: _Message) -> dict[str, Any]:
    readers = {
        1: lambda entry: entry.text(2) or "",
        2: lambda entry: [item.decode(errors="replace") for item in entry.child(2).all(1)],
        3: lambda entry: bool(entry.integer(2)),
        4: lambda entry: entry.integer(2) or 0,
        5: lambda entry: entry.real(2) or 0.0,
    }
    return _maps(message, readers)


def _read_user(event: _Message, record: dict[str, Any]) -> None:
    record["user"] |= _user_keys(event)


def _user_keys(message: _Message) -> dict[str, Any]:
    readers = {
        2: lambda entry: _user_keys(entry.child(2)),
        3: lambda entry: entry.integer(2) or 0,
        4: lambda entry: entry.text(2) or "",
        5: lambda entry: entry.real(2) or 0.0,
    }
    keys = _maps(message, readers)
    for child in message.children(1):
        keys |= _user_keys(child)
    return keys


def _maps(message: _Message, readers: dict[int, Any]) -> dict[str, Any]:
    """Several maps as one, in the order of the keys: a writer's own order is arbitrary."""
    found = {
        entry.text(1) or "": read(entry)
        for number, read in readers.items()
        for entry in message.children(number)
    }
    return dict(sorted(found.items()))


_READERS = {
    "training": _read_training,
    "evaluation": _read_evaluation,
    "graph": _read_graph,
    "user": _read_user,
}
