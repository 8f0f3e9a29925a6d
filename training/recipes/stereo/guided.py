"""An hourglass that is guided in both directions, and learns to upsample its result."""

from functools import partial
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from ....pipeline.transforms.cost_kernels import DISPARITIES
from .layers import Layer
from .shares import cross_entropy, peak, upscaled
from .upsampling import Upsampler

_GROUP = 4  # Neighbouring disparities that share a cell of the 3D grid.
_CELLS = DISPARITIES // _GROUP
_TRAINING_CELLS = 12
_CELL_PIXELS = 2 * _GROUP
_WIDTHS = (16, 16, 32, 48, 48)  # By level, finest first.
_STRIDES = ((1, 2, 2), (2, 2, 2), (2, 2, 2), (1, 2, 2))  # Along disparity, down and across.
_GUIDE_WIDTHS = (16, 32, 32, 32, 32)
_FLAT, _CUBE = (1, 3, 3), (3, 3, 3)


class GuidedNetwork(nn.Module):
    """A 3D U-Net at quarter resolution, gated by the left view and by how well each place matches.

    It treats all disparities alike, so it can train on a range of 96 pixels and still predict all
    256. Disparity is the volume's outermost axis, where a gate's gradient sums quickly.
    """

    def __init__(self, norm: bool) -> None:
        super().__init__()
        layer = partial(Layer, norm=norm)
        self.down = nn.ModuleList([layer(3 * _GROUP, _WIDTHS[0], _FLAT)])
        self.blocks, self.up, self.merge = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for (fine, coarse), stride in zip(pairwise(_WIDTHS), _STRIDES, strict=True):
            self.down.append(layer(fine, coarse, _CUBE if self.up else _FLAT, stride))
            self.blocks.append(layer(coarse, coarse, _CUBE))
            self.up.append(nn.ConvTranspose3d(coarse, fine, stride, stride, bias=False))
            self.merge.append(layer(fine, fine, _CUBE if self.merge else _FLAT))
        self.look, self.mix, self.gates = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for (before, own), width in zip(pairwise((3, *_GUIDE_WIDTHS)), _WIDTHS, strict=True):
            self.look.append(layer(before, own, (3, 3), 2))
            self.mix.append(layer(own + width, own, (3, 3)))
            self.gates.append(nn.Conv2d(own, width, 1))
        self.up_gates = nn.ModuleList(
            nn.Conv2d(own, width, 1)
            for own, width in zip(_GUIDE_WIDTHS[1:-1], _WIDTHS[1:-1], strict=True)
        )
        self.upsampler = Upsampler(_GUIDE_WIDTHS[0])
        self.scores = nn.Linear(_WIDTHS[0], _GROUP, bias=False)
        self.up.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(
        self, costs: torch.Tensor, guide: torch.Tensor, truth: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Disparity at twice the size of the costs, and the loss summed over the known `truth`."""
        cells = functional.avg_pool2d(costs, 2, ceil_mode=True).permute(0, 2, 3, 1)
        cells = cells.reshape(*cells.shape[:3], _CELLS, 3 * _GROUP).permute(0, 3, 1, 2, 4)
        lowest = costs.new_zeros(1, 1, 1)
        if self.training and truth is not None:
            cells, lowest, truth = _window(cells, truth)
        # Capped, as a bad colour match says no more than a fairly bad one.
        scores, features = self._scores(cells.contiguous().clamp_(max=2), guide)
        log_shares = scores.float().log_softmax(3)
        if not self.training:
            log_shares = _with_prior(log_shares)
        coarse = peak(log_shares.detach()) + lowest
        half, loss = self.upsampler(coarse, log_shares.detach(), features, costs, guide, truth)
        if truth is not None:
            loss = loss + cross_entropy(log_shares, truth - lowest)
        return upscaled(half, 2), loss

    def _scores(self, x: torch.Tensor, guide: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """From costs, N×D×h×w×C, to scores, N×h×w×4D. Also the guide's finest features."""
        skips, guides = [], []
        for level, down in enumerate(self.down):
            x = _through(down, x)
            best = x.detach().amax(1).permute(0, 3, 1, 2)
            guide = self.mix[level](torch.cat([self.look[level](guide), best], 1))
            x = _gated(x, self.gates[level](guide))
            if level:
                x = x + _through(self.blocks[level - 1], x)
            skips.append(x)
            guides.append(guide)
        for level in reversed(range(len(self.up))):
            skip, x = skips[level], _through(self.up[level], x)
            if not self.training or x.shape != skip.shape:  # A slice's gradient is a slow copy.
                x = x[:, :, : skip.shape[2], : skip.shape[3]]
            if level:
                x = skip + _gated(x, self.up_gates[level - 1](guides[level]))
                x = x + _through(self.merge[level], x)
            else:  # Each pass over the finest volume is dear.
                x = _through(self.merge[level], x + skip)
        return self.scores(x).permute(0, 2, 3, 1, 4).flatten(3), guides[0]


def _gated(x: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
    """Each place's channels are scaled by 0 to 2, alike at all disparities."""
    return x * (2 * gate.sigmoid()).permute(0, 2, 3, 1)[:, None]


def _through(convolution: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """For a volume whose channels come last."""
    result: torch.Tensor = convolution(x.permute(0, 4, 1, 2, 3))
    return result.permute(0, 2, 3, 4, 1)


def _with_prior(log_shares: torch.Tensor) -> torch.Tensor:
    """Disparities beyond the training range around the pair's mean need a clearer match.

    Training never sets them against the others, so in a blank area they could win by chance.
    """
    reach = _TRAINING_CELLS * _CELL_PIXELS / 2
    middle = peak(log_shares).mean((1, 2), keepdim=True).clamp(min=reach)[..., None]
    beyond = (2 * torch.arange(DISPARITIES, device=middle.device) - middle).abs() - reach
    return (log_shares - 3 * (beyond / 32).clamp(0, 1)).log_softmax(3)


def _window(cells: torch.Tensor, truth: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The cells around each pair's mean disparity, the lowest disparity, and the truth in them."""
    count = _TRAINING_CELLS
    mean = truth.nanmean((1, 2), keepdim=True).nan_to_num()
    first = (mean / _CELL_PIXELS - count / 2).round().clamp(0, _CELLS - count)
    pairs = torch.arange(len(cells), device=cells.device)[:, None]
    cells = cells[pairs, first.long()[:, 0] + torch.arange(count, device=cells.device)]
    lowest = first * _CELL_PIXELS
    is_within = (truth >= lowest) & (truth < lowest + count * _CELL_PIXELS)
    return cells, lowest, torch.where(is_within, truth, torch.nan)
