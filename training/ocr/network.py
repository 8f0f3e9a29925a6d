"""The `quick` network: convolutions over the crop, then a bidirectional LSTM along it."""

import math

import torch
from torch import nn


def ctc_steps(width: int) -> int:
    return math.ceil(width / 4)


class QuickNetwork(nn.Module):
    def __init__(self, height: int, channels: int, classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential(
            _convolution(3, channels, stride=(2, 2)),
            _convolution(channels, 2 * channels, stride=(2, 2)),
            _convolution(2 * channels, 2 * channels, stride=(1, 1)),
            _convolution(2 * channels, 3 * channels, stride=(2, 1)),
            _convolution(3 * channels, 3 * channels, stride=(1, 1)),
        )
        width = 6 * channels
        self.project = nn.Linear(3 * channels * math.ceil(height / 8), width, bias=False)
        self.norm = nn.BatchNorm1d(width)
        self.context = nn.LSTM(width, width // 2, bidirectional=True)
        self.classify = nn.Linear(width, classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """N×3×H×W images to float32 log-probabilities, N×steps×classes."""
        # Faint and vivid signs should look alike.
        centred = images - images.mean(dim=(1, 2, 3), keepdim=True)
        spread = centred.square().mean(dim=(1, 2, 3), keepdim=True).sqrt()
        features = self.features(centred / (spread + 0.02))
        columns = self.project(features.permute(3, 0, 2, 1).flatten(2))
        columns = self.norm(columns.flatten(0, 1)).relu().view_as(columns)
        scores: torch.Tensor = self.classify(columns + self.context(columns)[0])
        return scores.float().log_softmax(dim=2).transpose(0, 1)


def _convolution(inputs: int, outputs: int, stride: tuple[int, int]) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )
