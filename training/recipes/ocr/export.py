"""A reader as an ONNX graph from pixels."""

from typing import Any

import numpy as np
import torch
from torch import nn

from ....pipeline.transforms import Normalize
from ...abilities import OnnxGraph

_SCALE = (
    "Scale an RGB crop bicubically, with antialiasing, to `height`, and to its width in "
    "proportion, rounded up"
)
_TO_ONE_WIDTH = ", but at most `width`. Repeat its last column up to `width`."
_TO_ANY_WIDTH = ". Only crops of the same width can share a batch."
_TRACED_WIDTH = 101


def reader_graph(
    model: nn.Module, normalize: Normalize, size: tuple[int, int | None], alphabet: str
) -> OnnxGraph:
    """Without a width in `size`, the graph takes any."""
    height, width = size
    shape = (2, height, width or _TRACED_WIDTH, 3)
    images = torch.from_numpy(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    across = [{}, {}] if width else [{2: "width"}, {1: "steps"}]
    return OnnxGraph(
        module=_FromPixels(model, normalize),
        inputs={"image": images},
        outputs=("log_probabilities",),
        dynamic_axes={
            "image": {0: "batch"} | across[0],
            "log_probabilities": {0: "batch"} | across[1],
        },
        preprocessing=(
            f"{_SCALE}{_TO_ONE_WIDTH if width else _TO_ANY_WIDTH} "
            "Give uint8 N×H×W×3: the graph normalises."
        ),
        decoding=(
            "Take each step's best class, merge repeats, and drop `blank`. The rest are places "
            "in `alphabet`, from the left of the crop to its right, whatever the script."
        ),
        metadata={"height": height, "width": width, "alphabet": alphabet, "blank": len(alphabet)},
    )


class _FromPixels(nn.Module):
    def __init__(self, network: nn.Module, normalize: Normalize) -> None:
        super().__init__()
        self.network = network
        self.mean, self.std = torch.tensor(normalize.mean), torch.tensor(normalize.std)

    def forward(self, image: torch.Tensor) -> Any:
        return self.network(((image.float() - self.mean) / self.std).permute(0, 3, 1, 2))
