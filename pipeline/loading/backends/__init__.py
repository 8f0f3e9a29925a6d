"""Backends turn the samples of one batch into tensors. Order is not their business."""

import logging
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Protocol

import torch

from ...base.arrays import Integers
from ...base.batch import Batch, Transform
from ...base.extras import install_command
from ...errors import ShardlineError
from ...fields.field import Field
from ...fields.rows import Rows
from .choice import BackendChoice, faster_backend
from .fusion import Fusion
from .native import NativeBackend
from .undecoded import UndecodedBackend

_log = logging.getLogger(__name__)


class Backend(Protocol):
    name: str
    remaining: list[Transform]  # The transforms that `load` has not applied.

    def load(self, rows: Mapping[str, Rows], seeds: Integers) -> Batch:
        """Several threads call it at once. A field may have several rows for each seed."""


def make_backend(
    choice: BackendChoice,
    fields: Mapping[str, Field],
    transforms: Sequence[Transform],
    device: torch.device,
    workers: int,
) -> Backend:
    name, fusion = choice.name, Fusion(fields, transforms)
    if name == "auto":
        name = faster_backend(choice.view, fields, device) if has_dali() else "native"
        _log.info("Loading with the %s backend.", name)
    if name == "native":
        return (UndecodedBackend if choice.leaves_files else NativeBackend)(fusion, device, workers)
    if not has_dali():
        raise ShardlineError(
            "The dali backend needs NVIDIA DALI, which runs on Linux. "
            f"Run {install_command('dali')} or, for CUDA 13, {install_command('dali-cuda13')}."
        )
    from .dali import DaliBackend

    return DaliBackend(fusion, device, workers, choice)


def has_dali() -> bool:
    return find_spec("nvidia") is not None and find_spec("nvidia.dali") is not None
