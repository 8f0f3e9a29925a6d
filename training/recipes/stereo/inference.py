"""From two images to their disparity: as a module, and as an ONNX graph."""

import torch
from torch import nn

from ....pipeline.transforms import CostVolume
from ....pipeline.transforms.cost_volume import costs_in_torch
from ...base.onnx_export import OnnxGraph


class _FromImages(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        return _trimmed(self.network(*costs_in_torch(left, right))[0], left)


def stereo_graph(network: nn.Module) -> OnnxGraph:
    scene = torch.randint(256, (1, 70, 170, 3), generator=torch.Generator().manual_seed(0)).byte()
    axes = {0: "batch", 1: "height", 2: "width"}
    return OnnxGraph(
        module=_FromImages(network),
        inputs={"left": scene[:, :, :150].clone(), "right": scene[:, :, 20:].clone()},
        outputs=("disparity",),
        dynamic_axes=dict.fromkeys(["left", "right", "disparity"], axes),
        preprocessing="None. Give rectified views of one size: the graph builds the cost volume.",
        metadata={"inputs": "uint8 RGB, N×H×W×3", "disparity": "of the left view, in pixels"},
        tolerance=0.02,  # Where two disparities are as likely, the last bit decides.
    )


def estimate(
    network: nn.Module, left: torch.Tensor, right: torch.Tensor, truth: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """One pair's disparity, and its summed loss if there is `truth`, from `with_even_size`."""
    volume = CostVolume()({"left": [left], "right": [right]})
    disparity, loss = network(volume["costs"][0][None], volume["guide"][0][None], truth)
    return _trimmed(disparity, left[None])[0], loss


def _trimmed(disparity: torch.Tensor, left: torch.Tensor) -> torch.Tensor:
    """Without the row and the column that the cost volume repeats in an image of odd size."""
    return disparity[:, left.shape[1] % 2 :, left.shape[2] % 2 :]
