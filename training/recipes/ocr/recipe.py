"""Loss, metrics and prediction for reading words and lines with CTC."""

import heapq
import logging
import math
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from operator import itemgetter
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from torch import nn

from ....pipeline import Dataset
from ....pipeline.base.arrays import Integers
from ....pipeline.base.batch import Batch, Transform
from ....pipeline.dataset import folder_of
from ....pipeline.errors import ShardlineError
from ....pipeline.transforms import ColorJitter, Fit, Normalize, PadBatch, RandomAffine
from ...abilities import (
    ClassAxis,
    Exports,
    LimitsTexts,
    NamesClasses,
    OnnxGraph,
    PredictsImages,
    PreparesData,
    Presets,
    Reports,
    Words,
)
from ...base.optimizers import CentredRmsProp, Muon
from ...base.reduction import Score
from ...base.speedups import asks_for
from ...recipe import Recipe
from ...settings import SettingError, make_settings
from . import cnnctc
from .allowed import allowed_texts, english_words
from .alphabet import Alphabet, Labels, Reading, characters_in
from .automaton import Automaton
from .ctc import ctc_losses
from .export import reader_graph
from .network import Crnn, quick_network, street_network
from .reader import line_steps, lines_network, signs_network
from .samples import has_crops, scaled_widths, without_faults
from .settings import LOWER_CASE, PRESETS, PUNCTUATION, OcrSettings
from .tall import Scored, keep_tall, with_turns
from .upright import UprightReader

_OF_THE_MODEL = (
    *("network", "channels", "alphabet", "case_sensitive", "ignore"),
    *("height", "width", "turn_tall", "word_odds"),
)
_WIDTHS = "_length_image"
_WIDTH_MULTIPLE = 64  # oneDNN and cuDNN choose kernels anew for each width of batch.
_MOST_SQUEEZED = 2

_log = logging.getLogger(__name__)


class OcrRecipe(
    Recipe, Presets, PreparesData, NamesClasses, Reports, PredictsImages, LimitsTexts, Exports
):
    Settings = OcrSettings
    settings: OcrSettings
    fields = ("image", "text")
    presets = PRESETS
    best_metric = "word_accuracy"
    higher_is_better = True
    capturable = True

    def __init__(self, settings: OcrSettings) -> None:
        super().__init__(settings)
        self._alphabet = Alphabet(settings.alphabet, settings.case_sensitive, settings.ignore)
        self._allowed: Automaton | None = None
        self._is_cnnctc, self._is_lines = settings.network == "cnnctc", settings.network == "lines"
        self._size = (settings.height, None if self._is_lines else settings.width)
        if self._is_lines:
            self.best_metric, self.higher_is_better = "character_error_rate", False
        self._steps = (cnnctc.CnnCtc if self._is_cnnctc else Crnn).steps(settings.width)
        mean, std = (cnnctc.MEAN, cnnctc.STD) if self._is_cnnctc else (127.5, 127.5)
        self._normalize = Normalize("image", mean, std)

    @classmethod
    def settings_from(cls, data: Dataset) -> dict[str, Any]:
        shape = data.fields["image"].fixed_shape if has_crops(data) else None
        return {"height": shape[0], "width": shape[1]} if shape else {}

    @classmethod
    def defaults(
        cls, data: Dataset, given: Mapping[str, Any], init: Mapping[str, Any], preset: str
    ) -> dict[str, Any]:
        found = {name: init[name] for name in _OF_THE_MODEL if name in init}
        asked = make_settings(OcrSettings, given)
        if asked.alphabet_from_data and has_crops(data):
            used = characters_in(data.column("text"), asked.case_sensitive)
            found["alphabet"] = "".join(c for c in used if c not in asked.ignore)
            if "alphabet" in given and asked.alphabet != found["alphabet"]:
                raise SettingError("Give an alphabet or alphabet_from_data, not both.")
            found["case_sensitive"] = asked.case_sensitive  # Not that of any --init weights.
        elif "case_sensitive" in given:
            found["alphabet"] = LOWER_CASE + string.ascii_uppercase * asked.case_sensitive
            if {**PRESETS[preset], **found, **given}.get("network") == "lines":
                found["alphabet"] += PUNCTUATION
        return found

    def check_data(self, data: Dataset) -> None:
        if not has_crops(data):
            raise ShardlineError(
                f"{folder_of(data)} does not hold word crops: ocr needs the fields image (uint8 "
                f"H×W×3) and text, and it has {', '.join(data.fields)}."
            )

    def trainable(self, data: Dataset) -> tuple[Dataset, dict[str, int]]:
        settings, widths = self.settings, scaled_widths(data, self.settings.height)
        if not self._is_lines and np.median(widths) > _MOST_SQUEEZED * settings.width:
            _log.warning(
                "Most crops are squeezed to under half their width, to fit %dx%d. "
                "For lines of text, use --preset lines.",
                *self._size,
            )
        steps = line_steps(widths) if self._is_lines else self._steps
        return without_faults(data, self._alphabet, steps, settings.max_length)

    def bucket_by(self, data: Dataset) -> str | None:
        image = data.fields["image"]
        if not self._is_lines or image.fixed_shape:
            return None
        # Where heights differ, a crop's size says less about its width than its label does.
        return "image" if image.shape and image.shape[0] else "text"

    def model(self) -> nn.Module:
        settings, classes = self.settings, self._alphabet.blank + 1
        if self._is_cnnctc:
            return cnnctc.CnnCtc(settings.channels, classes)
        if self._is_lines:
            return lines_network(settings.height, settings.channels, classes)
        if settings.network == "signs":
            return signs_network(settings.height, settings.width, settings.channels, classes)
        if settings.network == "upright":
            return UprightReader(settings.height, settings.width, settings.channels, classes)
        build = quick_network if settings.network == "quick" else street_network
        return build(settings.height, settings.channels, classes)

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        settings, fused = self.settings, asks_for(self.settings, "fused")
        if settings.optimizer == "rmsprop":
            return CentredRmsProp(model.parameters(), settings.learning_rate, fused)
        if settings.optimizer == "muon":
            return Muon(model, settings.learning_rate, settings.weight_decay, fused)
        return super().optimizer(model)

    def schedule(self, step: int) -> float:
        if self.settings.schedule == "linear":
            return super().schedule(step)
        warmup, steps = self.settings.warmup_steps, self.settings.steps
        if step < warmup:
            return (1 + 15 * step / warmup) / 16
        return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2

    def transforms(self, training: bool) -> list[Transform]:
        if not training:
            return [keep_tall, *self._fitting()] if self.settings.turn_tall else self._fitting()
        if not self.settings.augment:
            return self._fitting()
        # Only shrinking, which makes room for the turn and the lean. A long line has none to turn.
        distort = RandomAffine("image", 0 if self._is_lines else 2, lean=10, scale=(0.85, 0.97))
        return self._fitting(distort, ColorJitter("image", 0.3, 0.4, 0.5, 0.5))

    def _fitting(self, *changes: Transform) -> list[Transform]:
        padding = [PadBatch("image", axis=1, multiple=_WIDTH_MULTIPLE)] if self._is_lines else []
        return [Fit("image", self._size), *changes, *padding, self._normalize]

    def loss(self, model: nn.Module, batch: Batch) -> Score:
        if "text" in batch and not asks_for(self.settings, "ctc"):
            output = self._output(model, batch)
            return self._ctc(output, self._alphabet.targets(batch["text"]), batch)
        batch = self.before_cuda_graph(batch) if "text" in batch else batch
        output, blank = self._output(model, batch), self._alphabet.blank
        labels = batch["labels"].to(output.device, non_blocking=True)
        is_kept = labels[:, 0] != blank
        return torch.where(is_kept, ctc_losses(output, labels, blank), 0).sum(), is_kept.sum()

    def before_cuda_graph(self, batch: Batch) -> Batch:
        labels = self._alphabet.targets(batch["text"])
        steps = line_steps(batch["image"].shape[3]) if self._is_lines else self._steps
        rows = labels.padded(self._learnable(labels, batch), steps, self._alphabet.blank)
        kept = {name: batch[name] for name in ("image", _WIDTHS, "index") if name in batch}
        return kept | {"labels": torch.from_numpy(rows)}

    def metrics(self, model: nn.Module, batch: Batch) -> dict[str, Score]:
        output, labels = self._output(model, batch), self._alphabet.targets(batch["text"])
        readings, truths = self._read(model, batch, output), self._alphabet.comparable(labels)
        pairs = [(readings[i].text, truths[i]) for i in np.flatnonzero(batch["index"].numpy() >= 0)]
        similarity = sum(Levenshtein.normalized_similarity(*pair) for pair in pairs if all(pair))
        scores: dict[str, Score] = {
            "word_accuracy": (sum(reading == truth for reading, truth in pairs), len(pairs)),
            "edit_similarity": (similarity, len(pairs)),
            "character_error_rate": _edits(pairs),
        }
        if " " in self.settings.alphabet:
            scores["word_error_rate"] = _edits([(a.split(), b.split()) for a, b in pairs])
        return scores | {"loss": self._ctc(output, labels, batch)}

    def worst_errors(
        self, model: nn.Module, batches: Iterable[Batch], count: int
    ) -> list[dict[str, Any]]:
        errors = (error for batch in batches for error in self._errors(model, batch))
        return heapq.nlargest(count, errors, key=itemgetter("edits", "confidence"))

    def _errors(self, model: nn.Module, batch: Batch) -> Iterator[dict[str, Any]]:
        readings = self.predict_batch(model, batch)
        truths = self._alphabet.comparable(self._alphabet.targets(batch["text"]))
        for row, index in enumerate(batch["index"].tolist()):
            if edits := Levenshtein.distance(readings[row]["text"], truths[row]):
                yield {"index": index, "label": batch["text"][row], **readings[row], "edits": edits}

    def predict_batch(self, model: nn.Module, batch: Batch) -> list[dict[str, Any]]:
        return [each._asdict() for each in self._read(model, batch, self._output(model, batch))]

    def limited_to(self, words: Words | None, regex: str | None) -> Self:
        limited = copy(self)
        limited._allowed = allowed_texts(self._alphabet, words, regex)  # noqa: SLF001
        return limited

    def class_axes(self, classes: Mapping[str, Sequence[str]]) -> dict[str, ClassAxis]:
        rows = ClassAxis([*self.settings.alphabet, "blank"])
        return {"classify.weight": rows, "classify.bias": rows}

    def export(self, model: nn.Module) -> OnnxGraph:
        return reader_graph(model, self._normalize, self._size, self.settings.alphabet)

    def _output(self, model: nn.Module, batch: Batch) -> torch.Tensor:
        widths = [batch[_WIDTHS]] if self._is_lines else []
        output: torch.Tensor = model(batch["image"], *widths)
        return output

    def _steps_of(self, batch: Batch) -> int | Integers:
        """Of each row, without its padding."""
        return line_steps(batch[_WIDTHS].numpy(force=True)) if self._is_lines else self._steps

    def _read(self, model: nn.Module, batch: Batch, output: torch.Tensor) -> list[Reading]:
        def read_turned(crops: list[torch.Tensor]) -> list[Scored]:
            turned: Batch = {"image": crops}
            for transform in self._fitting():
                turned = transform(turned)
            return self._decoded(turned, self._output(model, turned))

        # The turn is chosen first, since a corrected word has less confidence than its near miss.
        best = with_turns(self._decoded(batch, output), batch, read_turned)
        return [self._as_word(row) or reading for reading, row in best]

    def _decoded(self, batch: Batch, output: torch.Tensor) -> list[Scored]:
        alphabet, output = self._alphabet, output.cpu()
        steps = np.resize(self._steps_of(batch), len(output))
        rows = [row[:count] for row, count in zip(output, steps, strict=True)]
        if self._allowed is None:
            return list(zip(alphabet.decode(output), rows, strict=True))
        return [(alphabet.decode_allowed(row, self._allowed), row) for row in rows]

    def _as_word(self, row: torch.Tensor) -> Reading | None:
        if (odds := self.settings.word_odds) == 1 or self._allowed is not None:
            return None
        word = self._alphabet.decode_allowed(row, english_words(self._alphabet), odds)
        return word if word.text else None

    def _learnable(self, labels: Labels, batch: Batch) -> NDArray[np.bool_]:
        is_faulty = np.any(list(labels.faults(self._steps_of(batch)).values()), axis=0)
        keep: NDArray[np.bool_] = ~is_faulty & (batch["index"].numpy() >= 0)
        return keep

    def _ctc(self, output: torch.Tensor, labels: Labels, batch: Batch) -> tuple[torch.Tensor, int]:
        keep = self._learnable(labels, batch)
        if not keep.any():
            return output.sum() * 0, 0  # Still part of the graph: other ranks wait for gradients.
        if not keep.all():
            labels, output = labels.select(keep), output[torch.from_numpy(keep)]
        total = nn.functional.ctc_loss(
            output.transpose(0, 1),
            torch.from_numpy(labels.classes).to(output.device, non_blocking=True),
            torch.full((len(output),), output.shape[1]),
            torch.from_numpy(labels.lengths),
            blank=self._alphabet.blank,
            reduction="sum",
        )
        return total, len(labels.lengths)


def _edits(pairs: Sequence[tuple[Sequence[str], Sequence[str]]]) -> tuple[int, int]:
    """From each reading to its truth, and the length of all truths."""
    return sum(Levenshtein.distance(*pair) for pair in pairs), sum(len(truth) for _, truth in pairs)
