"""What a recipe can do besides training. It declares each ability by inheriting from it:

    class Digits(Recipe, Presets, Predicts):
        ...

Only a base class counts, so a recipe's own method or setting may share a name with one of these.
The built-in recipes use the same classes. A run calls on them in this order:

    settings    Presets         presets, defaults
    data        PreparesData    check_data, holdout, trainable, view, bucket_by
    new model   Calibrates      calibrate
    --init      NamesClasses    class_axes
    each step   Pretrains, CarriesState, SumsLoss, and PreparesData.before_cuda_graph
    validation  ScoresWholeSet  whole_set_metrics, metric_inputs
    the log     Reports         report, example_text, images
    the end     Calibrates      finish
    afterwards  Predicts or PredictsImages, PredictsFields, Exports, and Reports.worst_errors
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import torch
from torch import nn

from ..pipeline import Dataset
from ..pipeline.base.batch import Batch, Transform
from ..pipeline.errors import ShardlineError
from .base.holdout import Split
from .base.onnx_export import OnnxGraph
from .base.pictures import contiguous, each_picture, is_path, picture_batch, read_picture

__all__ = ["Calibrates", "CarriesState", "Exports", "OnnxGraph", "Predicts", "SumsLoss"]
__all__ += ["LimitsTexts", "PreparesData", "Presets", "Pretrains", "Reports"]
__all__ += ["ClassAxis", "NamesClasses", "PredictsFields", "PredictsImages", "ScoresWholeSet"]


class Presets:
    """Adds named groups of settings for `--preset`, and defaults that depend on the user's flags.

    A preset may give `epochs` in place of `steps`. The default is `quick`, which changes nothing
    unless you list it.

        class Digits(Recipe, Presets):
            presets = {"long": {"epochs": 30, "learning_rate": 3e-4}}
    """

    presets: Mapping[str, Mapping[str, Any]] = {}

    @classmethod
    def defaults(
        cls, data: Dataset, given: Mapping[str, Any], init: Mapping[str, Any], preset: str
    ) -> dict[str, Any]:
        """Defaults for a new run. They override the preset, and `settings_from` overrides them.

        Args:
            given: What the user has set, perhaps still as text.
            init: The settings of the `--init` weights, if this recipe made them, or else empty.
            preset: The name of the chosen preset.
        """
        return {}


class PreparesData:
    """Lets a recipe check, filter, split and window its data before it is loaded.

    Example:
        class Clips(Recipe, PreparesData):
            def view(self, data, training):
                return data.windows(8)
    """

    def check_data(self, data: Dataset) -> None:
        """Raise a ShardlineError if this is not the recipe's kind of data."""

    def holdout(self, data: Dataset, default: Callable[[Dataset], Split]) -> Split:
        """Split `data` into a pair: the training view, and the validation view or None.

        Called only if there is no validation set. `default(data)` gives the usual pair.
        """
        return default(data)

    def trainable(self, data: Dataset) -> tuple[Dataset, dict[str, int]]:
        """The samples to train on, and how many were left out for each reason."""
        return data, {}

    def view(self, data: Dataset, training: bool) -> Dataset:
        """The view of `data` to load, such as its windows."""
        return data

    def bucket_by(self, data: Dataset) -> str | None:
        """The field or column by which to make batches of similar length, or None."""
        return None

    def before_cuda_graph(self, batch: Batch) -> Batch:
        """Before a CUDA graph is replayed, do the part of `loss` that needs the host."""
        return batch


class Calibrates:
    """Sets a model's buffers from the data, before the first step or after the last.

    Example:
        class Prices(Recipe, Calibrates):
            def calibrate(self, model, data):
                model.mean.fill_(data.column("price").to_numpy().mean())
    """

    def calibrate(self, model: nn.Module, data: Dataset) -> None:
        """Fill a new model's buffers from the training view. Every rank must find the same."""

    def finish(self, model: nn.Module, batches: Iterator[Batch]) -> tuple[Self, nn.Module]:
        """Give the recipe and the model to save as model.safetensors.

        Called on rank 0 after the last checkpoint, with an endless supply of training batches.
        """
        return self, model


@dataclass
class ClassAxis:
    """The axis of a tensor that has an entry for each class, and those classes' names."""

    names: Sequence[str]
    axis: int = 0

    def __post_init__(self) -> None:
        self.names = tuple(self.names)


class NamesClasses(ABC):
    """Lets `--init` copy each class's weights by name, if the classes differ in number or order.

    Without it, that is done for the model's last layer, if it has a row for each class of a field.

        class Detector(Recipe, NamesClasses):
            def class_axes(self, classes):
                rows = ClassAxis([*classes["label"], "background"])
                return {"classify.weight": rows, "classify.bias": rows}
    """

    @abstractmethod
    def class_axes(self, classes: Mapping[str, Sequence[str]]) -> Mapping[str, ClassAxis]:
        """Map the name of each tensor that has an entry for each class to that axis.

        `classes` has the class names of each field of the training data.
        This is also called on a recipe with the settings and classes of the `--init` weights.
        """


class Pretrains(ABC):
    """Trains on a second dataset, which `--pretrain` names, before going on with `--data`.

    The recipe must have the setting `pretrain_steps`, which says for how long.

    Example:
        class Depth(Recipe, Pretrains):
            class Settings(Settings):
                pretrain_steps: int = 500

            def pretraining_transforms(self):
                return [RandomCrop("image", 128)]
    """

    @abstractmethod
    def pretraining_transforms(self) -> Sequence[Transform]:
        """The transforms to use while pretraining, in place of `transforms`."""


class CarriesState:
    """Carries a state, such as an RNN's, from batch to batch.

    The data is loaded in lanes: each row of a batch continues the same row of the batch before.
    `carried` has a row for each row of the batch, and is None at first. The trainer saves it, and
    moves it with its lanes when a batch is cut into pieces or the number of ranks changes.

        class Text(Recipe, CarriesState):
            def loss(self, model, batch):
                losses, state = model(batch["tokens"], self.carried, batch["_continues"])
                if model.training:
                    self.carried = state.detach()
                return losses
    """

    carried: torch.Tensor | None = None


class SumsLoss:
    """Minimises the loss's sum over the global batch, not its mean. Logs still show the mean.

    A recipe that does so only with some settings sets `sums_loss` to False for the others.

    Example:
        class Pixels(Recipe, SumsLoss):
            ...
    """

    sums_loss: bool = True


class ScoresWholeSet(ABC):
    """Metrics over all of validation at once, such as F1 or mAP, for any number of ranks.

    Example:
        class Pets(Recipe, ScoresWholeSet):
            def whole_set_metrics(self):
                return {"f1": torchmetrics.F1Score("multiclass", num_classes=5, average="macro")}

            def metric_inputs(self, model, batch):
                return model(batch["image"]), batch["label"]
    """

    @abstractmethod
    def whole_set_metrics(self) -> Mapping[str, Any]:
        """The metrics, by name.

        Each is a function of the `metric_inputs` of all batches, concatenated, or an object with
        `reset`, `update` and `compute`.
        A result that is a dict or a vector is reported as NAME/KEY for each entry.
        """

    @abstractmethod
    def metric_inputs(self, model: nn.Module, batch: Batch) -> tuple[Any, ...]:
        """The metrics' arguments: each a tensor or a list, with an entry for every row."""


class Reports:
    """Adds to the log and the console. All of it runs on rank 0, without gradients.

    With an `initial_smoothed_loss`, each line has a `smoothed_loss` that starts from that value.

        class Text(Recipe, Reports):
            def report(self, model, line):
                return {"perplexity": math.exp(line["loss"])}, ""
    """

    initial_smoothed_loss: float | None = None

    def report(self, model: nn.Module, line: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
        """More figures for a line of metrics.jsonl, and more text for the console."""
        return {}, ""

    def example_text(self, model: nn.Module, batch: Batch) -> str:
        """Text for the console after a validation, from its first batch."""
        return ""

    def images(self, model: nn.Module, batch: Batch) -> Mapping[str, Any]:
        """Pictures of a validation's first batch, by name, for the run's folder and the loggers.

        Each is a Pillow image, or a uint8 array of H×W or H×W×3.
        """
        return {}

    def worst_errors(
        self, model: nn.Module, batches: Iterable[Batch], count: int
    ) -> list[dict[str, Any]]:
        """For `eval --worst`: a dict for each error, worst first, with its "index" in the data."""
        raise ShardlineError("--worst does not apply to this recipe.")


class Predicts(ABC):
    """Makes `shardline predict` and `load(...).predict` work.

    Example:
        class Line(Recipe, Predicts):
            def predict(self, model, inputs):
                for text in inputs:
                    yield {"input": text, "y": model(torch.tensor([float(text)])).item()}
    """

    @abstractmethod
    def predict(self, model: nn.Module, inputs: Sequence[Any]) -> Iterable[dict[str, Any]]:
        """Give a dict for each result. For a bad input, give one with "input" and "error".

        From the command, `inputs` are its arguments, as text. From Python they are whatever the
        caller gave. Add a parameter with a default for each option that you take. Those called
        `out`, `format`, `length`, `temperature`, `seed`, `focal`, `baseline` or `calibration` are
        the command's flags too.
        """


class PredictsImages(Predicts):
    """Predicts on files, folders, Pillow images and arrays, after `transforms(training=False)`.

    Example:
        class Pets(Recipe, PredictsImages):
            def predict_batch(self, model, batch):
                return [{"label": n} for n in model(batch["image"]).argmax(1).tolist()]
    """

    image_field: str = "image"

    @abstractmethod
    def predict_batch(self, model: nn.Module, batch: Batch) -> Iterable[Mapping[str, Any]]:
        """Give a dict for each row. The batch has only the field `image_field`."""

    def predict(self, model: nn.Module, inputs: Sequence[Any]) -> Iterator[dict[str, Any]]:
        recipe: Any = self
        transforms, device = recipe.transforms(training=False), next(model.parameters()).device
        pictures = each_picture(inputs)
        while some := list(islice(pictures, recipe.settings.batch_size)):
            records = [{"input": str(each)} if is_path(each) else {} for each in some]
            pixels = []
            for picture, record in zip(some, records, strict=True):
                try:
                    pixels.append(read_picture(picture))
                except ShardlineError as error:
                    record["error"] = str(error)
            if readable := [record for record in records if "error" not in record]:
                batch = picture_batch(pixels, self.image_field, transforms, device)
                batch = batch if recipe.settings.channels_last else contiguous(batch)
                for record, found in zip(readable, self.predict_batch(model, batch), strict=True):
                    record |= found
            yield from records


class PredictsFields(ABC):
    """Puts predictions beside the truth, on the web page and in `eval --per-sample`.

    A recipe that extends `PredictsImages` needs this only to show something else.

        class Line(Recipe, PredictsFields):
            def predict_fields(self, model, batch):
                return {"y": model(batch["x"])[:, 0]}
    """

    @abstractmethod
    def predict_fields(self, model: nn.Module, batch: Batch) -> Mapping[str, Any]:
        """The predictions for a validation batch, by name. Each has an entry for every row.

        Give tensors or lists. One that is named after a field should have that field's form, such
        as a class for each step.
        """


Words = str | os.PathLike[str] | Iterable[str]  # A file with one on each line, or the words.


class LimitsTexts(ABC):
    """Makes `--words` and `--regex` work in `predict` and `eval`.

    Example:
        class Plates(Recipe, PredictsImages, LimitsTexts):
            def limited_to(self, words, regex):
                limited = copy.copy(self)
                limited.decoder = my_decoder(words, regex)
                return limited
    """

    @abstractmethod
    def limited_to(self, words: Words | None, regex: str | None) -> Self:
        """The same recipe, whose predictions and metrics use only such texts."""


class Exports(ABC):
    """Makes `shardline export` work.

    Example:
        class Line(Recipe, Exports):
            def export(self, model):
                return OnnxGraph(module=model, inputs={"x": torch.ones(2, 1)}, outputs=("y",))
    """

    @abstractmethod
    def export(self, model: nn.Module) -> OnnxGraph:
        """What to write as ONNX. `model` is a copy on the CPU, which this may change."""
