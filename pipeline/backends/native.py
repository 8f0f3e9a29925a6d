"""The native backend: compiled kernels go from mapped bytes to pooled batch buffers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..batch import Batch, Transform
from ..buffers import BufferPool
from ..kernels import Integers
from ..reading import Allocate, read_field
from ..store import Lease
from ..transforms.image_batch import ImageBatch
from ..transforms.normalize import NormalizeKernel
from ..transforms.stages import Stage, for_rows, with_mirrors_folded
from .fusion import Fusion

_PIECE_BYTES = 4 << 20


class NativeBackend:
    name = "native"

    def __init__(self, fusion: Fusion, device: torch.device, workers: int) -> None:
        normalizes = {name: plan.normalize for name, plan in fusion.plans.items() if plan.normalize}
        self.remaining: list[Transform] = fusion.remaining
        if device.type != "cpu":  # Upload uint8, a quarter of the bytes, and normalise there.
            self.remaining, normalizes = [*normalizes.values(), *fusion.remaining], {}
        self._fusion = fusion
        self._kernels = {name: NormalizeKernel(each, 3) for name, each in normalizes.items()}
        spare = (2 * workers + 3) * max(1, len(fusion.plans))
        self._pool = BufferPool(spare, is_pinned=device.type == "cuda")

    def load(self, lease: Lease, seeds: Integers) -> Batch:
        stages = self._fusion.stages(lease, seeds)
        return {
            name: self.load_field(lease, name, stages.get(name, ())) for name in self._fusion.names
        }

    def load_field(
        self, lease: Lease, name: str, stages: Sequence[Stage]
    ) -> torch.Tensor | list[Any]:
        value: NDArray[Any] | list[Any]
        if not stages and name not in self._kernels:
            value = read_field(lease, name, self._pool.allocate)
        elif self._fusion.plans[name].is_uniform:
            value = self._stacked(lease, name, stages)
        else:
            pieces = (_moved(lease, name, stages, rows) for rows in _pieces(lease, name))
            value = [image for piece in pieces for image in piece.separate()]
        if isinstance(value, np.ndarray):
            return torch.from_numpy(value)
        return [torch.from_numpy(item) for item in value] if lease.fields[name].is_array else value

    def _stacked(self, lease: Lease, name: str, stages: Sequence[Stage]) -> NDArray[Any]:
        field, normalize = lease.fields[name], self._kernels.get(name)
        shape: Any = field.shape
        if stages:
            shape = (*stages[-1].sizes[0].tolist(), *shape[2:])
        dtype = np.dtype("float32" if normalize else field.dtype)
        out = self._pool.allocate((len(lease), *shape), dtype)
        if normalize and not stages and field.encoding == "raw":
            normalize(lease.ranges(name)[0], out)
        else:
            for rows in _pieces(lease, name):
                images = _moved(lease, name, stages, rows, None if normalize else out[rows])
                if normalize:
                    normalize(images.addresses, out[rows])
        return out.transpose(0, 3, 1, 2) if normalize else out


def _pieces(lease: Lease, name: str) -> list[slice]:
    """Files are decoded a few at a time, so that their pixels are used while still in the cache."""
    step = len(lease)
    if lease.fields[name].encoding != "raw":
        pieces = -(-int(lease.shapes(name).prod(axis=1).sum()) // _PIECE_BYTES)
        step = -(-step // max(1, pieces))
    return [slice(first, first + step) for first in range(0, len(lease), step)]


def _moved(
    lease: Lease, name: str, stages: Sequence[Stage], rows: slice, out: NDArray[Any] | None = None
) -> ImageBatch:
    """The last stage writes into `out`."""
    is_raw = lease.fields[name].encoding == "raw"  # It is then one piece.
    images = ImageBatch.mapped(lease, name) if is_raw else ImageBatch.decoded(lease, name, rows)
    if images.dtype == np.uint8:
        stages = with_mirrors_folded(stages)
    for stage in stages:
        allocate: Allocate = np.empty
        if out is not None and stage is stages[-1]:
            allocate = lambda shape, _: out.reshape(shape)  # noqa: E731
        images = for_rows(stage, rows).apply(images, allocate)
    return images
