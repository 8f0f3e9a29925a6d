"""Settings, loss, metrics and prediction for reading words with CTC."""

import string
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import torch
from rapidfuzz.distance import Levenshtein
from torch import nn

from ...pipeline import Dataset
from ...pipeline.batch import Batch, Transform
from ...pipeline.errors import ShardlineError
from ...pipeline.folders import walk_files
from ...pipeline.images import IMAGE_SUFFIXES, open_image
from ...pipeline.transforms import Fit, Normalize
from ..recipe import Recipe
from ..settings import SettingError, Settings, setting
from ..tallies import Score
from .alphabet import Alphabet, Labels
from .network import QuickNetwork, ctc_steps

_PREDICT_BATCH = 64


class OcrSettings(Settings):
    alphabet: str = setting(
        string.digits + string.ascii_lowercase, "The characters to read. Labels are lower-cased."
    )
    height: int = setting(32, "Of the model's input. Follows data of one size.", minimum=8)
    width: int = setting(100, "Likewise. The model has a CTC step for 4 pixels.", minimum=8)
    channels: int = setting(24, "Of the first layer. The others grow with it.", minimum=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        alphabet = self.alphabet
        if not alphabet or alphabet != alphabet.lower() or len(set(alphabet)) < len(alphabet):
            raise SettingError("The alphabet lists each character once, and letters in lower case.")


class OcrRecipe(Recipe):
    Settings = OcrSettings
    settings: OcrSettings
    fields = ("image", "text")
    _presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "quick": {"steps": 10_000, "learning_rate": 4e-3, "warmup_steps": 200},
    }
    best_metric = "word_accuracy"
    higher_is_better = True

    def __init__(self, settings: OcrSettings) -> None:
        super().__init__(settings)
        self._alphabet = Alphabet(settings.alphabet)
        self._steps = ctc_steps(settings.width)

    @classmethod
    def settings_from(cls, data: Dataset) -> dict[str, Any]:
        shape = data.fields["image"].fixed_shape if _has_crops(data) else None
        return {"height": shape[0], "width": shape[1]} if shape else {}

    def _check(self, data: Dataset) -> None:
        if not _has_crops(data):
            raise ShardlineError(
                f"{data._folder} does not hold word crops: ocr needs the fields image (uint8 "
                f"H×W×3) and text, and it has {', '.join(data.fields)}."
            )

    def _trainable(self, data: Dataset) -> tuple[Dataset, dict[str, int]]:
        skipped: Counter[str] = Counter()
        is_faulty = []
        for texts in data.column("text").chunks:
            faults = self._alphabet.encode(texts).faults(self._steps)
            skipped.update({reason: int(rows.sum()) for reason, rows in faults.items()})
            is_faulty.append(np.any(list(faults.values()), axis=0))
        return data.take(np.flatnonzero(~np.concatenate(is_faulty))), dict(+skipped)

    def model(self) -> nn.Module:
        return QuickNetwork(self.settings.height, self.settings.channels, self._alphabet.blank + 1)

    def transforms(self, training: bool) -> list[Transform]:
        size = (self.settings.height, self.settings.width)
        return [Fit("image", size), Normalize("image", mean=127.5, std=127.5)]

    def loss(self, model: nn.Module, batch: Batch) -> tuple[torch.Tensor, int]:
        return self._ctc(model(batch["image"]), self._labels(batch), batch)

    def metrics(self, model: nn.Module, batch: Batch) -> dict[str, Score]:
        output, labels = model(batch["image"]), self._labels(batch)
        readings, truths = self._alphabet.decode(output)[0], self._alphabet.comparable(labels)
        pairs = [(readings[i], truths[i]) for i in np.flatnonzero(batch["index"].numpy() >= 0)]
        similarity = sum(Levenshtein.normalized_similarity(*pair) for pair in pairs if all(pair))
        return {
            "word_accuracy": (sum(reading == truth for reading, truth in pairs), len(pairs)),
            "edit_similarity": (similarity, len(pairs)),
            "loss": self._ctc(output, labels, batch),
        }

    def _predict(
        self, model: nn.Module, inputs: Sequence[str], out: Path | None, options: Mapping[str, Any]
    ) -> Iterator[dict[str, Any]]:
        device = next(model.parameters()).device
        fit, normalize = self.transforms(training=False)
        files = _image_files([Path(each) for each in inputs])
        while paths := list(islice(files, _PREDICT_BATCH)):
            records: list[dict[str, Any]] = [{"input": str(path)} for path in paths]
            images = []
            for path, record in zip(paths, records, strict=True):
                try:
                    pixels = torch.from_numpy(np.array(open_image(path.read_bytes())))
                    images.append(fit({"image": [pixels]})["image"])
                except OSError as error:
                    record["error"] = error.strerror
                except ShardlineError as error:
                    record["error"] = str(error)
            if images:
                output = model(normalize({"image": torch.cat(images).to(device)})["image"])
                readable = (record for record in records if "error" not in record)
                for record, text, confidence in zip(
                    readable, *self._alphabet.decode(output), strict=True
                ):
                    record |= {"text": text, "confidence": confidence}
            yield from records

    def _labels(self, batch: Batch) -> Labels:
        return self._alphabet.encode(pa.array(batch["text"], pa.large_string()))

    def _ctc(self, output: torch.Tensor, labels: Labels, batch: Batch) -> tuple[torch.Tensor, int]:
        is_faulty = np.any(list(labels.faults(self._steps).values()), axis=0)
        keep = ~is_faulty & (batch["index"].numpy() >= 0)
        if not keep.any():
            return output.sum() * 0, 0  # Still part of the graph: other ranks wait for gradients.
        labels = labels.select(keep)
        total = nn.functional.ctc_loss(
            output[torch.from_numpy(keep)].transpose(0, 1),
            torch.from_numpy(labels.classes).to(output.device),
            torch.full((len(labels.lengths),), self._steps),
            torch.from_numpy(labels.lengths),
            blank=self._alphabet.blank,
            reduction="sum",
        )
        return total, len(labels.lengths)


def _has_crops(data: Dataset) -> bool:
    image, text = data.fields.get("image"), data.fields.get("text")
    return bool(image and text and image.is_rgb and text.type == "text")


def _image_files(inputs: Sequence[Path]) -> Iterator[Path]:
    for path in inputs:
        if not path.is_dir():
            yield path
        elif found := [file for file in walk_files(path) if file.suffix.lower() in IMAGE_SUFFIXES]:
            yield from found
        else:
            raise ShardlineError(f"{path} holds no image files.")
