"""A trained model: load it, score it, predict with it and export it.

    run folder or weights file ──load──▶ Model ─┬─ evaluate(data)        scores
                                                ├─ predict(input)        a record
                                                ├─ iter_predict(inputs)  records, as they come
                                                └─ export(path)          an ONNX file

A weights file names its recipe and settings, from which the network is built again. The commands
`eval`, `predict` and `export` only call this module and print.
"""

import inspect
import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from tqdm import tqdm

from ..pipeline import Dataset
from ..pipeline.base.batch import Batch
from ..pipeline.base.disk import write_atomically
from ..pipeline.dataset import folder_of
from ..pipeline.errors import ShardlineError
from ..pipeline.fields.columns import SOURCE
from .abilities import Exports, LimitsTexts, Predicts, PreparesData, Reports, Words
from .base.classes import check_classes
from .base.hardware import choose_device, place
from .base.onnx_export import export_onnx
from .base.pictures import is_path
from .base.ranks import Ranks
from .lineage.descriptions import describe_data, plain
from .loop.evaluation import evaluate
from .loop.per_sample import sample_results
from .recipe import Recipe, ability
from .registry import named_recipe, recipe_name, recorded_recipe
from .runs.best import choose_weights, remark_on_best
from .runs.folder import RunFolder, run_of_weights
from .runs.results import results_path, write_results
from .runs.schemas import WeightsRecord
from .runs.weights import load_exactly, read_weights, save_weights
from .settings import SettingError
from .setup.components import recipe_loader

_Place = str | os.PathLike[str]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Model:
    """A network in evaluation mode and float32, with its recipe. `load` makes it.

    Attributes:
        recipe: The recipe, with the settings that the network was trained with.
        network: The PyTorch module.
        device: Where the network is.
        weights: The file that it was loaded from.
    """

    recipe: Recipe
    network: nn.Module
    device: torch.device
    weights: Path
    _record: WeightsRecord

    @torch.no_grad()
    def evaluate(
        self,
        data: Dataset,
        *,
        split: str | None = None,
        where: str | None = None,
        keep: Callable[[Dataset], Dataset] = lambda data: data,
        worst: int | None = None,
        per_sample: bool | _Place = False,
        words: Words | None = None,
        regex: str | None = None,
        batch_size: int | None = None,
        backend: str = "auto",
        workers: int = 2,
    ) -> dict[str, Any]:
        """Score each chosen sample once, and add the scores to the run that made the weights.

        Args:
            keep: A function that gives the part of a dataset to score, after `split` and `where`.
            worst: Also give this many of the worst errors, under the key "worst".
            per_sample: Also write each sample's results: into the run, or to this Parquet file.
            words, regex: Restrict OCR to these words, or to a regular expression. The scores are
                then not added to the run.
            backend, workers: As for a `Loader`.
        """
        recipe = self._limited(words, regex)
        preparation = ability(recipe, PreparesData)
        whole, target = data, self._results_path(data, per_sample) if per_sample else None
        data = data.split(split) if split else data
        if not len(data := data.where(where) if where else data):
            raise ShardlineError(f"No sample of {folder_of(data)} matches --where.")
        preparation.check_data(data)
        check_classes(self._record.get("classes", {}), data)
        view = preparation.view(data := keep(data), False)
        loading: dict[str, Any] = {"backend": backend, "workers": workers, "device": self.device}
        loading["batch_size"] = batch_size or recipe.settings.batch_size

        def batches(**changes: Any) -> Iterable[Batch]:
            loader = recipe_loader(recipe, view, False, **loading | changes)
            return tqdm(loader, desc="Evaluating", unit=" batches", disable=None, delay=1)

        reports = ability(recipe, Reports)
        errors = reports.worst_errors(self.network, batches(), worst) if worst else []
        scores = evaluate(recipe, self.network, batches(), Ranks(0, 1, self.device), "float32")
        if recipe is self.recipe:
            self._add_to_run(describe_data(data) | {"split": split, "where": where}, scores)
        if target:
            table = sample_results(recipe, self.network, whole, view, batches)
            write_results(target, table, self.weights.name, self._record.get("step"))
            scores["per_sample"] = str(target)
        sources = view.take([each.pop("index") for each in errors]).column(SOURCE) if errors else []
        named = [{"source": x.as_py()} | each for x, each in zip(sources, errors, strict=True)]
        return scores | {"worst": named} if worst else scores

    def predict(self, *parts: Any, **options: Any) -> Any:
        """Give a dict of results for one input, or a list of dicts for a list of inputs.

        A bad input raises, but in a list it gets a dict with "error". If an input has several
        parts, as a stereo pair does, pass each part, or a list of each, as its own argument.

        Example:
            model.predict("word.png")["text"]
            [each["text"] for each in model.predict([image, array, "folder"])]
        """
        lengths = {len(part) if isinstance(part, list) else None for part in parts}
        if len(lengths) != 1:
            raise ShardlineError("predict takes an input, or a list, or lists of one length.")
        lists = [[part] for part in parts] if None in lengths else parts
        inputs = lists[0] if len(parts) == 1 else list(zip(*lists, strict=True))
        records = list(self.iter_predict(inputs, **options)) if inputs else []
        if None not in lengths or len(records) != 1:
            return records
        if "error" in records[0]:
            name = parts[0] if is_path(parts[0]) else "The input"
            raise ShardlineError(f"{name} was refused: {records[0]['error'].removesuffix('.')}.")
        return records[0]

    @torch.no_grad()
    def iter_predict(
        self, inputs: Sequence[Any], *, out: _Place | None = None, **options: Any
    ) -> Iterator[dict[str, Any]]:
        """Yield a dict for each result. After the last, write predictions.jsonl into any `out`."""
        if isinstance(recipe := self.recipe, LimitsTexts):
            recipe = self._limited(options.pop("words", None), options.pop("regex", None))
        if not isinstance(recipe, Predicts):
            raise ShardlineError(f"{self._name} cannot predict: it does not extend Predicts.")
        taken = inspect.signature(recipe.predict).parameters
        if foreign := sorted(options.keys() - taken.keys()):
            raise SettingError(f"--{foreign[0]} does not apply to {self._name}.")
        target = _unused(Path(out, "predictions.jsonl")) if out else None
        options |= {"out": Path(out)} if out and "out" in taken else {}
        lines = []
        for record in recipe.predict(self.network, inputs, **options):
            lines.append(json.dumps(record) + "\n" if target else "")
            yield record
        if target:
            target.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(target, "".join(lines).encode())

    def export(self, path: _Place, *, compact: bool = False) -> dict[str, Any]:
        """Write one ONNX file. Gives its path, and the names of its inputs and outputs.

        Args:
            compact: Write a file of 8-bit weights instead, and give its path and size.
        """
        if compact:
            (target := _unused(Path(path))).parent.mkdir(parents=True, exist_ok=True)
            kept = {key: x for key, x in self._record.items() if key in ("step", "classes")}
            save_weights(target, self.recipe, self.network.state_dict(), kept, compact=True)
            return {"file": str(target), "bytes": target.stat().st_size}
        if not isinstance(self.recipe, Exports):
            raise ShardlineError(f"{self._name} cannot be exported: it does not extend Exports.")
        graph = self.recipe.export(deepcopy(self.network).cpu())
        return export_onnx(graph, self._name, _unused(Path(path)))

    @property
    def _name(self) -> str:
        return recipe_name(type(self.recipe))

    def _limited(self, words: Words | None, regex: str | None) -> Recipe:
        if words is None and regex is None:
            return self.recipe
        if not isinstance(self.recipe, LimitsTexts):
            raise SettingError(f"--words and --regex do not apply to {self._name}.")
        return self.recipe.limited_to(words, regex)

    def _results_path(self, data: Dataset, asked: bool | _Place) -> Path:
        if not isinstance(asked, bool):
            return _unused(Path(asked))
        if not (run := run_of_weights(self.weights)):
            raise ShardlineError(
                f"{self.weights} is in no run. Name a file for results with --out."
            )
        return results_path(run, data.fingerprint)

    def _add_to_run(self, data: dict[str, Any], scores: dict[str, Any]) -> None:
        if "step" in self._record and (run := run_of_weights(self.weights)):
            line = {"step": self._record["step"], "weights": self.weights.name, "data": data}
            try:
                run.append_evaluation(line | {"metrics": plain(scores)})
            except OSError as error:  # Scoring someone else's run is fine.
                _log.warning("The scores were not added to %s: %s.", run.path, error.strerror)


def load(
    model: _Place,
    *,
    which: str | None = None,
    recipe: type[Recipe] | str | None = None,
    device: str | torch.device = "auto",
) -> Model:
    """Load a model from a run folder, a weights file, or "builtin:NAME" for packaged weights.

    Args:
        recipe: The model's recipe, if it is your own: its class, or FILE.py:NAME.
        which: A run's "last" weights, which is the default, or its "best" by validation.

    Example:
        model = load("runs/first", which="best")
        model.predict("word.png")["text"]
        model.evaluate(Dataset("words"), split="test")["word_accuracy"]
    """
    chosen, weights = choose_device(str(device)), choose_weights(Path(model), which)
    tensors, record = read_weights(weights)
    if not {"recipe", "settings"} <= record.keys():
        raise ShardlineError(
            f"{weights} does not say which recipe made it. `train --init` can start from it."
        )
    named = named_recipe(recipe) if recipe else None
    built = recorded_recipe(record["recipe"], record["settings"], named, weights)
    load_exactly(network := built.model(), tensors, weights)
    place(network, chosen, "float32", built.settings.channels_last).eval()
    if which is None and Path(model).is_dir():
        with suppress(ShardlineError):  # The weights are good without their run's record.
            progress = record if "best" in record else RunFolder(Path(model)).record()
            if remark := remark_on_best(built, progress):
                _log.warning("In %s, %s", model, remark)
    return Model(built, network, chosen, weights, record)


def record_of(model: Model) -> WeightsRecord:
    """What its weights file says of it, which is no part of the public interface."""
    return model._record  # noqa: SLF001


def _unused(path: Path) -> Path:
    if path.exists():
        raise ShardlineError(f"{path} exists. Delete it, or choose another --out.")
    return path
