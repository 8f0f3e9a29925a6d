"""StereoJitter."""

from dataclasses import KW_ONLY, dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray

from ..base.batch import Batch
from ..base.device_ops import to_device
from .base import StockTransform, seeds_of

_VIEWS = ("left", "right")


@dataclass(frozen=True)
class StereoJitter(StockTransform):
    """Change the light in a pair of uint8 H×W×3 views, and leave its disparity as it is.

    At a `strength` of 1, exposure changes by a factor of up to 2 and each colour by up to 1.25,
    and the two cameras then differ by a few percent. The share `reflections` of the pairs also get
    an oval in which something farther away shows, as in glass. That needs the field `disparity`.

    Example:
        StereoJitter(0.5, reflections=0.3)
    """

    strength: float = 1.0
    _: KW_ONLY
    reflections: float = 0.0
    field: tuple[str, str] = field(default=_VIEWS, repr=False)

    def __post_init__(self) -> None:
        is_valid = 0 <= self.strength <= 1 and 0 <= self.reflections <= 1
        self._require(is_valid, "a strength and a share of reflections between 0 and 1")
        self._require(len(self._names) == 2, "two fields, the left view and the right")

    def __call__(self, batch: Batch) -> Batch:
        seeds, given = seeds_of(batch), [self._tensors(batch, name) for name in self._names]
        gains, ovals = self._gains(2 * self._draw(seeds, 12) - 1), self._draw(seeds, 7, "oval")
        disparities = self._tensors(batch, "disparity") if self.reflections else None
        pairs = []
        for row, (left, right) in enumerate(zip(*given, strict=True)):
            is_rgb = left.dtype == right.dtype == torch.uint8 and left.shape[2:] == (3,)
            self._require(is_rgb and left.shape == right.shape, "uint8 H×W×3 views of one size")
            views = torch.stack([left, right]).float()
            if disparities is not None and ovals[row, 0] < self.reflections:
                _reflect(views, disparities[row], *ovals[row, 1:].tolist())
            # A whole row of factors at once is several times as fast as three.
            factors = to_device(np.tile(gains[row], left.shape[1]), views.device)
            views.flatten(2).mul_(factors[:, None])
            pairs.append(views.clamp_(max=255).round_().to(torch.uint8))
        result = dict(batch)
        for side, name in enumerate(self._names):
            rows = [pair[side] for pair in pairs]
            result[name] = torch.stack(rows) if torch.is_tensor(given[side]) else rows
        return result

    def _gains(self, draws: NDArray[np.float64]) -> NDArray[np.float32]:
        """A factor for each row, view and colour, from numbers within ±1."""
        shared = 2 ** draws[:, :1] * 1.25 ** draws[:, 1:4]
        own = 1.05 ** draws[:, 4:6, None] * 1.02 ** draws[:, 6:].reshape(-1, 2, 3)
        return np.asarray((shared[:, None] * own) ** self.strength, np.float32)


def _reflect(
    views: torch.Tensor,
    disparity: torch.Tensor,
    down: float,
    across: float,
    tall: float,
    wide: float,
    opacity: float,
    distance: float,
) -> None:
    """Blend the left view, upside down, into an oval of both. The numbers are between 0 and 1.

    The oval lies on the surface, at its mean disparity there, and the picture in it lies behind.
    """
    height, width = disparity.shape
    radii = height * (0.08 + 0.17 * tall), width * (0.06 + 0.2 * wide)
    band = slice(max(int(down * height - radii[0]), 0), int(down * height + radii[0]) + 1)
    rows = torch.arange(height, device=views.device)[band, None]
    columns = torch.arange(width, device=views.device)

    def oval(shift: torch.Tensor | float) -> torch.Tensor:
        y, x = (rows - down * height) / radii[0], (columns + shift - across * width) / radii[1]
        return (4 * (1 - y * y - x * x)).clamp_(0, 1)

    in_left, truth = oval(0), disparity[band].to(views.device)
    is_known = (in_left > 0) & truth.isfinite() & (truth >= 0)
    surface = torch.where(is_known, truth, torch.nan).nanmean().nan_to_num()
    picture = views[0, band].flip(0, 1)
    behind = (surface * (0.95 - 0.75 * distance)).round().long()
    moved = picture.index_select(1, (columns + behind) % width)
    for view, seen, mask in zip(views, (picture, moved), (in_left, oval(surface)), strict=True):
        view[band].lerp_(seen, (mask * (0.3 + 0.65 * opacity))[..., None])
