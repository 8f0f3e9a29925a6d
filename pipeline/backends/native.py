"""The native backend: compiled kernels go from mapped bytes to pooled batch buffers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..batch import Batch, Transform
from ..buffers import BufferPool
from ..kernels import Integers
from ..reading import read_field
from ..store import Lease
from ..transforms.image_batch import ImageBatch
from ..transforms.normalize import NormalizeKernel
from ..transforms.stages import Stage
from .fusion import Fusion


class NativeBackend:
    name = "native"

    def __init__(self, fusion: Fusion, device: torch.device, workers: int) -> None:
        normalizes = {name: plan.normalize for name, plan in fusion.plans.items() if plan.normalize}
        self.remaining: list[Transform] = fusion.remaining
        if device.type != "cpu":  # Upload uint8, a quarter of the bytes, and normalise there.
            self.remaining, normalizes = [*normalizes.values(), *fusion.remaining], {}
        self._fusion = fusion
        self._kernels = {name: NormalizeKernel(each, 3) for name, each in normalizes.items()}
        self._pool = BufferPool(spare=(2 * workers + 3) * max(1, len(fusion.plans)))

    def load(self, lease: Lease, seeds: Integers) -> Batch:
        stages = self._fusion.stages(lease, seeds)
        return {
            name: self.load_field(lease, name, stages.get(name, ())) for name in self._fusion.names
        }

    def load_field(
        self, lease: Lease, name: str, stages: Sequence[Stage]
    ) -> torch.Tensor | list[Any]:
        value: NDArray[Any] | list[Any]
        if name in self._kernels:
            value = self._normalized(lease, name, stages)
        elif stages:
            images = self._moved(lease, name, stages)
            value = images.stacked() if self._fusion.plans[name].is_uniform else images.separate()
        else:
            value = read_field(lease, name, self._pool.allocate)
        if isinstance(value, np.ndarray):
            return torch.from_numpy(value)
        return [torch.from_numpy(item) for item in value] if lease.fields[name].is_array else value

    def _moved(self, lease: Lease, name: str, stages: Sequence[Stage]) -> ImageBatch:
        plan = self._fusion.plans[name]
        if plan.field.encoding == "raw":
            images = ImageBatch.mapped(lease, name)
        else:
            images = ImageBatch.of(read_field(lease, name, self._pool.allocate))
        for stage in stages:
            # Buffers of ever new sizes would fill the pool and never be used again.
            is_steady = plan.is_uniform and stage is stages[-1]
            images = stage.apply(images, self._pool.allocate if is_steady else np.empty)
        return images

    def _normalized(self, lease: Lease, name: str, stages: Sequence[Stage]) -> NDArray[np.float32]:
        field = lease.fields[name]
        if stages or field.encoding != "raw":
            images = self._moved(lease, name, stages)
            addresses, shape = images.addresses, (*images.sizes[0].tolist(), 3)
        else:
            addresses, shape = lease.ranges(name)[0], field.fixed_shape or ()
        out = self._pool.allocate((len(lease), *shape), np.float32)
        self._kernels[name](addresses, out)
        return out.transpose(0, 3, 1, 2)
