"""The few things that differ between one process and several."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as distributed
from torch import nn

from .readback import Number, number, stacked


@dataclass(frozen=True)
class Ranks:
    rank: int
    size: int
    device: torch.device

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def sum(self, values: Sequence[float]) -> list[float]:
        return [float(total) for total in self.sum_on_device(values)]

    def sum_on_device(self, values: Sequence[Number]) -> list[Number]:
        if self.size == 1:
            return list(values)
        totals = stacked(values, self.device)
        distributed.all_reduce(totals)
        return [number(total) for total in totals]

    def gather_rows(self, rows: torch.Tensor) -> torch.Tensor:
        """Every rank's rows, in the order of the global batch."""
        if self.size == 1:
            return rows
        shares = [torch.empty_like(rows) for _ in range(self.size)]
        distributed.all_gather(shares, rows.contiguous())
        return torch.stack(shares, dim=1).flatten(0, 1)

    def gather(self, value: Any) -> list[Any]:
        """Every rank's JSON value."""
        if self.size == 1:
            return [value]
        content = json.dumps(value).encode()
        longest = round(max(self.sum([len(content) * (n == self.rank) for n in range(self.size)])))
        sent = torch.frombuffer(bytearray(content.ljust(longest)), dtype=torch.uint8)
        rows = self.gather_rows(sent[None].to(self.device)).cpu().numpy()
        return [json.loads(row.tobytes()) for row in rows]

    def wait_for_all(self) -> None:
        self.sum([0])

    def synchronised(self, model: nn.Module) -> nn.Module:
        """The model, with gradients averaged over the ranks."""
        return nn.parallel.DistributedDataParallel(model) if self.size > 1 else model

    def share_buffers(self, model: nn.Module) -> None:
        """Give all ranks the norm statistics that rank 0 will save."""
        if self.size > 1:
            for buffer in model.buffers():
                distributed.broadcast(buffer, 0)


@contextmanager
def join_ranks(device: torch.device) -> Iterator[Ranks]:
    """Use the caller's process group, or start one under torchrun."""
    is_ours = int(os.environ.get("WORLD_SIZE", "1")) > 1 and not distributed.is_initialized()
    if is_ours:
        store, rank, size = next(distributed.rendezvous("env://"))  # type: ignore[attr-defined]
        if os.environ.get("LOCAL_WORLD_SIZE") == str(size):  # Machines count their restarts apart.
            # torchrun's store outlives a restart, and the dead ranks' addresses would hang us.
            attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
            store = distributed.PrefixStore(f"attempt-{attempt}", store)  # type: ignore[attr-defined]
        backend = "nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
    try:
        if distributed.is_available() and distributed.is_initialized():
            yield Ranks(distributed.get_rank(), distributed.get_world_size(), device)
        else:
            yield Ranks(0, 1, device)
    finally:
        if is_ours:
            distributed.destroy_process_group()
