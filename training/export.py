"""Write a model as one ONNX file, after checking it against PyTorch."""

import io
import json
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ..pipeline.errors import ShardlineError
from ..pipeline.files import write_atomically

_OPSET = 17
_VERSION = 1  # Of the metadata.


@dataclass(frozen=True, kw_only=True)
class Graph:
    module: nn.Module  # With its preprocessing, so that the file needs nothing of ours.
    inputs: Mapping[str, torch.Tensor]  # Examples, by name, in the order of `forward`.
    outputs: tuple[str, ...]
    dynamic_axes: Mapping[str, Mapping[int, str]]  # By input or output.
    metadata: Mapping[str, Any]  # Stored as JSON.
    tolerance: float = 1e-3  # Of the mean difference from PyTorch, over the outputs' mean size.


def export_onnx(graph: Graph, recipe: str, path: Path) -> dict[str, Any]:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise ShardlineError(
            "Exporting needs onnx and onnxruntime. In Shardline's folder, run "
            'pip install ".[onnx]".'
        )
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
    metadata = {"version": _VERSION, "recipe": recipe, **graph.metadata}
    onnx.helper.set_model_props(model, {"shardline": json.dumps(metadata)})
    content = model.SerializeToString()
    if not (difference := _difference(graph, content)) <= graph.tolerance:
        raise ShardlineError(
            f"{path} is not written: onnxruntime's results differ from PyTorch's by "
            f"{difference:.2%}."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
    return {"file": str(path), "inputs": list(graph.inputs), "outputs": list(graph.outputs)}


def _difference(graph: Graph, content: bytes) -> float:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    theirs = session.run(None, {name: value.numpy() for name, value in graph.inputs.items()})
    with torch.no_grad():
        ours = graph.module(*graph.inputs.values())
    pairs = zip(theirs, [ours] if torch.is_tensor(ours) else ours, strict=True)
    shares = [np.abs(a - b.numpy()).mean() / (np.abs(b.numpy()).mean() + 1e-6) for a, b in pairs]
    return float(np.max(shares))
