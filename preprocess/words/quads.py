"""Cut a word out of a scene."""

import math
from collections.abc import Sequence

from PIL import Image

from ...pipeline.errors import ShardlineError


def cut_out(scene: Image.Image, quad: Sequence[float]) -> Image.Image:
    """Straightened. `quad` is x and y of each corner, clockwise from the word's top left."""
    xs, ys = quad[0::2], quad[1::2]
    a, b, c, d = zip(xs, ys, strict=True)
    width = (math.dist(a, b) + math.dist(d, c)) / 2
    height = (math.dist(a, d) + math.dist(b, c)) / 2
    if not (math.isfinite(width + height) and min(width, height) >= 1):
        raise ShardlineError("the word's box is empty")
    beyond = max(-min(xs), -min(ys), max(xs) - scene.width, max(ys) - scene.height)
    if beyond > min(width, height) / 3:  # More would take a letter that the label still has.
        raise ShardlineError(f"the word's box leaves the picture: by {beyond:.0f} pixels")
    size = (round(width), round(height))
    return scene.transform(size, Image.Transform.QUAD, [*a, *d, *c, *b], Image.Resampling.BICUBIC)
