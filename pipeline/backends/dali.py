"""The DALI backend: our order and parameters feed a DALI pipeline."""

from collections.abc import Mapping, Sequence
from queue import LifoQueue
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from .. import images
from ..batch import Batch
from ..buffers import BufferPool
from ..errors import ShardlineError
from ..images import Codec
from ..kernels import Integers
from ..reading import read_field, read_stored
from ..store import Lease
from ..transforms.image_batch import ImageBatch
from ..transforms.stages import Cut, Stage, with_mirrors_folded
from .dali_graph import can_run, define_pipeline, stage_inputs
from .fusion import Fusion, ImagePlan
from .native import NativeBackend


class DaliBackend:
    """Pipelines that run a batch at a time, for the uint8 H×W×3 fields.

    So a pipeline holds no position, random state or queued input of its own. On the CPU there are
    two, so that one decodes while the other is fed. On a GPU each would hold decoders and buffers.
    """

    name = "dali"

    def __init__(self, fusion: Fusion, device: torch.device, workers: int) -> None:
        self.remaining = fusion.remaining
        self._fusion = fusion
        self._device_id = device.index if device.type == "cuda" else None
        self._threads = max(1, workers)
        self._others = NativeBackend(fusion, torch.device("cpu"), workers)
        self._pool = BufferPool(spare=(workers + 1) * len(fusion.plans))
        self._idle: LifoQueue[Any] = LifoQueue()  # None for one that is not yet defined.
        for _ in range(2 if self._device_id is None else 1):
            self._idle.put(None)

    def load(self, lease: Lease, seeds: Integers) -> Batch:
        plans, stages = self._fusion.plans, self._fusion.stages(lease, seeds)
        ours = {
            name: with_mirrors_folded(stages.get(name, []))
            for name, plan in plans.items()
            if plan.field.is_rgb and all(map(can_run, stages.get(name, [])))
        }
        outputs = dict(zip(ours, self._run(lease, ours), strict=True)) if ours else {}
        return {
            name: _to_torch(outputs[name], plans[name])
            if name in outputs
            else self._others.load_field(lease, name, stages.get(name, []))
            for name in self._fusion.names
        }

    def _run(self, lease: Lease, stages: Mapping[str, Sequence[Stage]]) -> Any:
        inputs, stages = {}, dict(stages)
        for number, name in enumerate(stages):
            inputs[f"images{number}"], stages[name] = self._feed(lease, name, stages[name])
            inputs |= stage_inputs(number, stages[name])
        pipeline = self._idle.get()
        try:
            if pipeline is None or pipeline.max_batch_size < len(lease):
                chains = [(self._fusion.plans[name], stages[name]) for name in stages]
                pipeline = define_pipeline(chains, len(lease), self._threads, self._device_id)
            return pipeline.run(**inputs)
        except RuntimeError as error:
            pipeline = None  # One bad sample spoils it for good.
            for name in stages:
                read_field(lease, name)  # Unlike DALI, this names the bad sample.
            raise ShardlineError(f"DALI could not load a batch: {error}") from error
        finally:
            self._idle.put(pipeline)

    def _feed(
        self, lease: Lease, name: str, stages: Sequence[Stage]
    ) -> tuple[Any, Sequence[Stage]]:
        """DALI's input, and the stages that are left to it."""
        if lease.fields[name].encoding != "raw":
            return self._files(lease, name), stages
        if stages and isinstance(stages[0], Cut):  # So that only the crop's rows are read.
            return stages[0].apply(ImageBatch.mapped(lease, name), np.empty).separate(), stages[1:]
        return read_field(lease, name, self._pool.allocate), stages

    def _files(self, lease: Lease, name: str) -> Any:
        files = read_stored(lease, name)
        for i in np.flatnonzero(lease.codecs(name) == Codec.VIEWER).tolist():
            # DALI would show these differently, so it gets them ready-made, as PPM.
            try:
                image = images.open_image(files[i].tobytes())
            except ShardlineError as error:
                raise lease.damaged(i, name, error) from error
            files[i] = np.frombuffer(b"P6 %d %d 255\n" % image.size + image.tobytes(), np.uint8)
        return files


def _to_torch(output: Any, plan: ImagePlan) -> torch.Tensor | list[torch.Tensor]:
    if not plan.is_uniform:
        return [from_dlpack(sample) for sample in output]
    batch = from_dlpack(output.as_tensor())
    return batch.permute(0, 3, 1, 2) if plan.normalize else batch
