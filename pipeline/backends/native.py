"""The native backend: compiled kernels go from mapped bytes to pooled batch buffers."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..batch import Batch, Transform
from ..buffers import BufferPool
from ..reading import read_field
from ..store import Lease
from ..transforms.normalize import NormalizeKernel
from .fusion import ImagePlan


class NativeBackend:
    name = "native"

    def __init__(
        self,
        plans: dict[str, ImagePlan],
        remaining: list[Transform],
        device: torch.device,
        workers: int,
    ) -> None:
        if device.type != "cpu":  # Upload uint8, a quarter of the bytes, and normalise there.
            remaining = [plan.normalize for plan in plans.values() if plan.normalize] + remaining
            plans = {name: replace(plan, normalize=None) for name, plan in plans.items()}
        self.remaining = remaining
        self._plans = plans
        self._kernels = {
            name: NormalizeKernel(plan.normalize, 3)
            for name, plan in plans.items()
            if plan.normalize
        }
        self._pool = BufferPool(spare=(2 * workers + 3) * max(1, len(plans)))

    def load(self, lease: Lease) -> Batch:
        return {name: self.load_field(lease, name) for name in lease.fields}

    def load_field(self, lease: Lease, name: str) -> torch.Tensor | list[Any]:
        if name in self._kernels:
            return torch.from_numpy(self._normalized(lease, name).transpose(0, 3, 1, 2))
        value = self._read(lease, name)
        if isinstance(value, np.ndarray):
            return torch.from_numpy(value)
        return [torch.from_numpy(item) for item in value] if lease.fields[name].is_array else value

    def _read(self, lease: Lease, name: str) -> NDArray[Any] | list[Any]:
        value = read_field(lease, name, self._pool.allocate)
        fit = self._plans[name].fit if name in self._plans else None
        if fit is None:
            return value
        fitted = self._pool.allocate((len(lease), *fit.size, 3), np.uint8)
        fit._fill(fitted, value)
        return fitted

    def _normalized(self, lease: Lease, name: str) -> NDArray[np.float32]:
        plan = self._plans[name]
        assert plan.shape is not None
        if plan.fit or plan.field.encoding != "raw":
            pixels = np.asarray(self._read(lease, name))
            addresses = pixels.ctypes.data + np.arange(len(lease)) * pixels.strides[0]
        else:
            addresses, _ = lease.ranges(name)
        out = self._pool.allocate((len(lease), *plan.shape), np.float32)
        self._kernels[name](addresses, out)
        return out
