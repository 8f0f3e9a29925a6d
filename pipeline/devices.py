"""Move batches to the device that trains on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .batch import Batch
from .errors import ShardlineError


def resolve_device(name: str | torch.device) -> torch.device:
    """A device that exists here, with its index where it has one."""
    try:
        device = torch.device(name)
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise ShardlineError(f"The device {str(name)!r} cannot be used: {cause}") from error


class Uploader:
    """On CUDA, copies and transforms run on a side stream, overlapping the training step."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream: Any = None
        if device.type == "cuda":
            self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    @contextmanager
    def side_stream(self) -> Iterator[None]:
        """At its end, the loading thread sleeps until the block's work is done."""
        if self._stream is None:
            yield
            return
        with torch.cuda.stream(self._stream):
            try:
                yield
            finally:
                done = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]
                self._stream.record_event(done).synchronize()

    def upload(self, batch: Batch) -> Batch:
        """Hold `batch` until `side_stream` ends: its pooled memory is being read until then."""
        if self._device.type == "cpu":
            return dict(batch)
        return {name: self._upload(value) for name, value in batch.items()}

    def hand_over(self, batch: Batch) -> None:
        """Keep the side stream from reusing this memory while the consumer's stream reads it."""
        if self._stream is not None:
            for tensor in _tensors(batch):
                if tensor.is_cuda:
                    tensor.record_stream(torch.cuda.current_stream(tensor.device))

    def _upload(self, value: Any) -> Any:
        if isinstance(value, list) and torch.is_tensor(value[0]):
            return [self._upload(item) for item in value]
        if not torch.is_tensor(value) or value.device == self._device:
            return value
        if self._stream is None:
            return value.to(self._device)
        return value.pin_memory().to(self._device, non_blocking=True)  # Pinned ones stay put.


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if torch.is_tensor(value):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)
