"""Load an extractor's network, and run it on frames."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray

from ...base.disk import hash_file, hash_json, read_json
from ...base.extras import missing_extra
from ...errors import ShardlineError
from ..frames import as_rgb, resize_frames
from .extractor import Extractor
from .resnet import ARCHITECTURES, resnet_map

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone:
    """Only safetensors are read, and no code that comes with a model is run."""

    def __init__(self, extractor: Extractor, device: torch.device) -> None:
        folder = _model_folder(extractor.model)
        files = sorted(folder.glob("*.safetensors"))
        if not files or not (folder / "config.json").is_file():
            raise ShardlineError(
                f"The model {extractor.model} lacks config.json or .safetensors weights. "
                "Pickled weights are never loaded."
            )
        weights = hash_json([hash_file(path) for path in files])
        if extractor.weights not in (None, weights):
            raise ShardlineError(
                f"The weights of {extractor.model} are not those that made the features."
            )
        self.extractor = replace(extractor, weights=weights)
        self._device = device
        config = read_json(folder / "config.json")
        self._network: Callable[[torch.Tensor], torch.Tensor]
        if config.get("architecture") in ARCHITECTURES:
            self._network = partial(resnet_map, safetensors.torch.load_file(files[0], str(device)))
        else:
            self._network = _transformers_network(extractor.model, folder, device)
        self._side, mean, std = _preprocessing(folder, config)
        self._mean, self._std = (torch.tensor(x, device=device).view(-1, 1, 1) for x in (mean, std))

    @torch.inference_mode()
    def __call__(self, frames: NDArray[np.uint8]) -> NDArray[Any]:
        """From uint8 N×H×W×C to N×D. A row runs through the cells, and in each the channels."""
        extractor = self.extractor
        frames = resize_frames(as_rgb(frames), extractor.size)
        if extractor.style == "model":
            frames = resize_frames(frames, (self._side, self._side))
        images = torch.tensor(frames, device=self._device).permute(0, 3, 1, 2) / 255
        if extractor.style == "model":
            images = (images - self._mean) / self._std
        else:
            images = images.transpose(2, 3)
        try:
            cells = torch.nn.functional.adaptive_avg_pool2d(self._network(images), extractor.grid)
        except (ValueError, KeyError, TypeError) as error:
            raise ShardlineError(f"{extractor.model} cannot take these frames: {error}") from error
        features = cells.permute(0, 2, 3, 1).flatten(1).to(getattr(torch, extractor.dtype))
        if not features.isfinite().all():
            raise ShardlineError(f"the features do not fit {extractor.dtype}")
        return features.cpu().numpy()


def _model_folder(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    _require("huggingface_hub", model)
    from huggingface_hub import snapshot_download

    try:
        return Path(
            snapshot_download(model, allow_patterns=["*config.json", "model*.safetensors*"])
        )
    except Exception as error:  # The hub's client raises its own types, and those of HTTP.
        cause = str(error).strip().splitlines()[0]
        raise ShardlineError(
            f"The model {model} is not a folder, and cannot be fetched from the hub: {cause}"
        ) from error


def _transformers_network(
    model: str, folder: Path, device: torch.device
) -> Callable[[torch.Tensor], torch.Tensor]:
    _require("transformers", model)
    from transformers import AutoModel

    try:
        network = AutoModel.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
        )
    except (ValueError, OSError, ImportError, RuntimeError) as error:
        raise ShardlineError(f"The model {model} cannot be loaded: {error}") from error
    network = getattr(network, "vision_model", network).to(device).eval()

    def feature_map(images: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = network(pixel_values=images).last_hidden_state
        if output.ndim == 4:
            return output
        side = math.isqrt(output.shape[1])
        if images.shape[2] != images.shape[3]:
            raise ValueError("a transformer needs square frames; give --size")
        # Any class and register tokens stand before the patches.
        return output[:, -side * side :].transpose(1, 2).reshape(len(output), -1, side, side)

    return feature_map


def _preprocessing(folder: Path, config: dict[str, Any]) -> tuple[int, Any, Any]:
    """The input's side, mean and std, from timm's or transformers' files."""
    if timm := config.get("pretrained_cfg"):
        return timm["input_size"][-1], timm["mean"], timm["std"]
    path = folder / "preprocessor_config.json"
    stated = read_json(path) if path.is_file() else {}
    side = stated.get("crop_size") or stated.get("size") or config.get("image_size") or 224
    side = min(filter(None, side.values())) if isinstance(side, dict) else side
    return side, stated.get("image_mean", _IMAGENET_MEAN), stated.get("image_std", _IMAGENET_STD)


def _require(package: str, model: str) -> None:
    if not find_spec(package):
        raise missing_extra(f"The model {model} needs {package}", "features")
