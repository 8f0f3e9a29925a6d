"""Write a model as one ONNX file, after checking it against PyTorch."""

import io
import json
import math
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from ...pipeline.base.disk import write_atomically
from ...pipeline.base.extras import missing_extra
from ...pipeline.errors import ShardlineError

_OPSET = 17
_VERSION = 1  # Of the metadata.


@dataclass(frozen=True, kw_only=True)
class OnnxGraph:
    """A module to write as ONNX, with example inputs, and notes for whoever runs the file.

    Args:
        module: The network with its normalisation, so that the file needs nothing of Shardline.
        inputs: An example of each input, by name, in the order of `forward`.
        outputs: The names of the outputs.
        dynamic_axes: For each input or output, the names of the axes whose size may vary.
        preprocessing: A note on what the caller must do to the inputs.
        decoding: A note on what the caller must do with the outputs.
        metadata: The values that those two notes name.
        tolerance: The mean difference from PyTorch that is allowed, over the outputs' mean size.

    Example:
        OnnxGraph(
            module=model,
            inputs={"image": torch.zeros(2, 3, 28, 28)},
            outputs=("logits",),
            dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        )
    """

    module: nn.Module
    inputs: Mapping[str, torch.Tensor]
    outputs: tuple[str, ...]
    dynamic_axes: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    preprocessing: str = "None."
    decoding: str = "None."
    metadata: Mapping[str, Any] = field(default_factory=dict)
    tolerance: float = 1e-3


def export_onnx(graph: OnnxGraph, recipe: str, path: Path) -> dict[str, Any]:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise missing_extra("Exporting needs onnx and onnxruntime", "onnx")
    import onnx

    file, examples = io.BytesIO(), tuple(graph.inputs.values())
    graph.module.eval()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # They are about tracing, which the check below covers.
        torch.onnx.export(
            graph.module,
            examples,
            file,  # type: ignore[arg-type]
            input_names=list(graph.inputs),
            output_names=list(graph.outputs),
            dynamic_axes=graph.dynamic_axes,
            opset_version=_OPSET,
            dynamo=False,  # The newer exporter gets an LSTM of dynamic length wrong.
        )
    model = onnx.load_from_string(file.getvalue())
    guide = {"preprocessing": graph.preprocessing, "decoding": graph.decoding}
    metadata = {"version": _VERSION, "recipe": recipe, **guide, **graph.metadata}
    onnx.helper.set_model_props(model, {"shardline": json.dumps(metadata)})
    content = model.SerializeToString()
    _check(graph, content, path)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
    return {"file": str(path), "inputs": list(graph.inputs), "outputs": list(graph.outputs)}


def _check(graph: OnnxGraph, content: bytes, path: Path) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    inputs = {n: _resized(x, graph.dynamic_axes.get(n, ())) for n, x in graph.inputs.items()}
    with torch.no_grad():
        ours = graph.module(*inputs.values())
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        theirs = session.run(None, {name: value.numpy() for name, value in inputs.items()})
    except Exception as error:  # Its errors have no other base in common.
        raise ShardlineError(f"{path} is not written: onnxruntime fails on it. {error}") from error
    for found, expected in zip(theirs, [ours] if torch.is_tensor(ours) else ours, strict=True):
        if not (difference := _difference(found, expected.numpy())) <= graph.tolerance:
            raise ShardlineError(
                f"{path} is not written: onnxruntime's results differ from PyTorch's by "
                f"{difference:.2%}."
            )


def _resized(example: torch.Tensor, axes: Iterable[int]) -> torch.Tensor:
    """Another size on each dynamic axis, since tracing may have frozen the example's."""
    for axis in axes:
        if axis == 0:
            example = torch.cat([example, example[:1]])
        else:  # Not longer: the example may be as long as the model allows.
            example = example.narrow(axis, 0, max(1, example.shape[axis] - 1))
    return example.contiguous()


def _difference(found: NDArray[Any], expected: NDArray[Any]) -> float:
    if found.shape != expected.shape:
        return math.inf
    return float(np.abs(found - expected).mean() / (np.abs(expected).mean() + 1e-6))
