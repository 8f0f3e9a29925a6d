"""The check that every export passes. Each recipe's tests compare its file with `predict`."""

import pytest
import torch
from torch import nn

from shardline.pipeline.errors import ShardlineError
from shardline.training.base.onnx_export import OnnxGraph, export_onnx
from tests.support import onnx_session


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self._function = function

    def forward(self, x):
        return self._function(x)


def export(function, path):
    graph = OnnxGraph(
        module=Function(function),
        inputs={"x": torch.arange(6.0).view(2, 3)},
        outputs=("y",),
        dynamic_axes={name: {0: "batch", 1: "steps"} for name in "xy"},
        preprocessing="Before.",
        decoding="After.",
        metadata={"alphabet": "字"},
    )
    return export_onnx(graph, "mine", path)


def test_the_file_says_how_to_use_it(tmp_path):
    export(lambda x: x / x.shape[0], tmp_path / "m.onnx")
    assert onnx_session(tmp_path / "m.onnx")[1] == {
        "version": 1,
        "recipe": "mine",
        "preprocessing": "Before.",
        "decoding": "After.",
        "alphabet": "字",
    }


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x / len(x), "differ from PyTorch's by 50"),
        (lambda x: x / int(x.shape[1]), "differ from PyTorch's by 33"),
        (lambda x: x[: len(x)], "differ from PyTorch's"),
        (lambda x: x + torch.ones(len(x), 1), "onnxruntime fails on it"),
    ],
)
def test_a_size_that_tracing_has_frozen_is_noticed(tmp_path, function, message):
    with pytest.raises(ShardlineError, match=message):
        export(function, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
