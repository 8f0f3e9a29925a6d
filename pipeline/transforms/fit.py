"""Fit, for word crops that were packed at their own size."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from ..batch import Batch
from ..errors import ShardlineError
from ..images import Pixels, fit_image


@dataclass(frozen=True)
class Fit:
    """Bring uint8 H×W×3 images to `size`, a height and a width, as `pack-shards words` does.

    An image is scaled bicubically to the height. If it is then too wide it is squeezed, and if too
    narrow its last column is repeated.
    """

    field: str
    size: tuple[int, int]

    def __post_init__(self) -> None:
        if len(self.size) != 2 or min(self.size) < 1:
            raise ShardlineError(f"{self} needs a positive height and width.")

    def __call__(self, batch: Batch) -> Batch:
        images = batch[self.field]
        first = images[0]
        if not torch.is_tensor(first) or first.dtype != torch.uint8 or first.shape[2:] != (3,):
            raise ShardlineError(f"{self} needs uint8 H×W×3 images, so put it before Normalize.")
        fitted = np.empty((len(images), *self.size, 3), np.uint8)
        self._fill(fitted, (image.cpu().numpy() for image in images))
        return batch | {self.field: torch.from_numpy(fitted).to(first.device)}

    def _fill(self, out: Pixels, images: Iterable[Pixels]) -> None:
        for i, image in enumerate(images):
            out[i] = fit_image(Image.fromarray(image), self.size)
