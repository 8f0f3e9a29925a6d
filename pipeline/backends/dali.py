"""The DALI backend: our order feeds `external_source`, and DALI decodes, fits and normalises."""

import threading
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, types
from torch.utils.dlpack import from_dlpack

from .. import images
from ..batch import Batch, Transform
from ..buffers import BufferPool
from ..errors import ShardlineError
from ..images import Codec
from ..reading import read_field, read_stored
from ..store import Lease
from .fusion import ImagePlan
from .native import NativeBackend


class DaliBackend:
    """One pipeline, run a batch at a time.

    The loader's threads prepare and finish other batches meanwhile. So the pipeline holds no
    position, random state or queued input of its own.
    """

    name = "dali"

    def __init__(
        self,
        plans: dict[str, ImagePlan],
        remaining: list[Transform],
        device: torch.device,
        workers: int,
    ) -> None:
        self.remaining = remaining
        self._plans = plans
        self._device_id = device.index if device.type == "cuda" else None
        self._threads = max(1, workers)
        self._others = NativeBackend({}, [], device, workers)
        self._pool = BufferPool(spare=(workers + 1) * len(plans))
        self._lock = threading.Lock()
        self._pipeline: Pipeline | None = None

    def load(self, lease: Lease) -> Batch:
        outputs = dict(zip(self._plans, self._run(lease), strict=True)) if self._plans else {}
        return {
            name: _to_torch(outputs[name], self._plans[name])
            if name in outputs
            else self._others.load_field(lease, name)
            for name in lease.fields
        }

    def _run(self, lease: Lease) -> Any:
        inputs = {}
        for number, (name, plan) in enumerate(self._plans.items()):
            inputs[f"images{number}"] = self._images(lease, name)
            if fit := plan.fit:
                sizes = [
                    (fit.size[0], images.fitted_width(height, width, fit.size))
                    for height, width, _ in lease.shapes(name)
                ]
                inputs[f"sizes{number}"] = np.array(sizes, np.float32)
        with self._lock:
            try:
                if self._pipeline is None or self._pipeline.max_batch_size < len(lease):
                    self._pipeline = define_pipeline(
                        list(self._plans.values()), len(lease), self._threads, self._device_id
                    )
                return self._pipeline.run(**inputs)
            except RuntimeError as error:
                self._pipeline = None  # One bad sample spoils it for good.
                self._others.load(lease)  # Unlike DALI, this names the bad sample.
                raise ShardlineError(f"DALI could not load a batch: {error}") from error

    def _images(self, lease: Lease, name: str) -> Any:
        if lease.fields[name].encoding == "raw":
            return read_field(lease, name, self._pool.allocate)
        files = read_stored(lease, name)
        for i in np.flatnonzero(lease.codecs(name) == Codec.VIEWER).tolist():
            # DALI would show these differently, so it gets them ready-made, as PPM.
            try:
                image = images.open_image(files[i].tobytes())
            except ShardlineError as error:
                raise lease.damaged(i, name, error) from error
            files[i] = np.frombuffer(b"P6 %d %d 255\n" % image.size + image.tobytes(), np.uint8)
        return files


def define_pipeline(
    plans: list[ImagePlan], batch_size: int, threads: int, device_id: int | None
) -> Pipeline:
    """The same graph for the CPU (`device_id` None) and a GPU."""
    pipeline = Pipeline(batch_size, threads, device_id, prefetch_queue_depth=1, exec_dynamic=True)
    with pipeline:
        on_gpu = device_id is not None
        pipeline.set_outputs(*(_graph(number, plan, on_gpu) for number, plan in enumerate(plans)))
    return pipeline


def _graph(number: int, plan: ImagePlan, on_gpu: bool) -> Any:
    is_raw = plan.field.encoding == "raw"
    is_used_up = bool(plan.fit or plan.normalize or not is_raw)
    image = fn.external_source(
        name=f"images{number}",
        batch=True,
        dtype=types.UINT8,
        ndim=3 if is_raw else 1,
        layout="HWC" if is_raw else "",
        no_copy=is_used_up,  # Otherwise the output would alias a buffer that we reuse.
    )
    if not is_raw:
        image = fn.decoders.image(
            image,
            device="mixed" if on_gpu else "cpu",
            output_type=types.RGB,
            adjust_orientation=False,
            jpeg_fancy_upsampling=True,
        )
    elif on_gpu:
        image = image.gpu()
    if plan.fit:
        size = fn.external_source(name=f"sizes{number}", batch=True, dtype=types.FLOAT, ndim=1)
        image = fn.resize(image, size=size, interp_type=types.INTERP_CUBIC, antialias=True)
        image = fn.slice(
            image, start=[0], shape=[plan.fit.size[1]], axes=[1], out_of_bounds_policy="edge"
        )
    if plan.normalize:
        mean, std = plan.normalize._per_channel(3)
        image = fn.crop_mirror_normalize(
            image, mean=mean.tolist(), std=std.tolist(), dtype=types.FLOAT, output_layout="HWC"
        )
    return image


def _to_torch(output: Any, plan: ImagePlan) -> torch.Tensor | list[torch.Tensor]:
    if plan.shape is None:
        return [from_dlpack(sample) for sample in output]
    batch = from_dlpack(output.as_tensor())
    return batch.permute(0, 3, 1, 2) if plan.normalize else batch
