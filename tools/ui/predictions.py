"""What a run's model makes of a sample. It runs on the CPU, so as not to disturb a training."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ...pipeline import Dataset
from ...pipeline.errors import ShardlineError
from ...training.registry import RECIPES
from ...training.runs.folder import RunFolder, find_weights
from ...training.runs.results import PREDICTED
from .catalogue import Catalogue
from .recent import Recent, stamp
from .sample_list import SampleList

if TYPE_CHECKING:
    from ...training.model import Model


class Prediction(NamedTuple):
    values: dict[str, Any]
    step: int | None  # Of the weights.


class Predictions:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._models: Recent[Model] = Recent(1)
        self._made: Recent[Prediction] = Recent(4)

    def of(self, chosen: SampleList, position: int, steps: range) -> Prediction:
        """Kept results need no model. No record makes us run a user's code."""
        if chosen.run is None:
            raise ShardlineError("Choose a run to predict with.")
        name, row = chosen.run.record().get("recipe"), chosen.results_of(position)
        named = self._catalogue.recipes.get(str(name))
        kept = {n.removeprefix(PREDICTED): x for n, x in row.items() if n.startswith(PREDICTED)}
        if kept and chosen.results and not named:
            return Prediction(kept, chosen.results.scorer["step"])
        if name not in RECIPES and not named:
            raise ShardlineError(
                "This run's recipe is your own, and the page runs no code that you have not named. "
                "To see its predictions, start `shardline ui` with "
                f"--recipe FILE.py:{str(name).removeprefix('user:')}."
            )
        weights = self._catalogue.checked(_weights_of(chosen, chosen.run))

        def predict() -> Prediction:
            from ...training.model import load, record_of

            model = self._models.get(
                stamp(weights), lambda: load(weights, recipe=named, device="cpu")
            )
            return Prediction(
                _predict(model, chosen.data[position:][:1], steps), record_of(model).get("step")
            )

        return self._made.get((stamp(weights), chosen.data.fingerprint, position, steps), predict)


def _weights_of(chosen: SampleList, run: RunFolder) -> Path:
    """Those that gave the losses, if they are still there, and else the last."""
    name = chosen.results.scorer["weights"] if chosen.results else None
    checkpoints = map(run.checkpoint_path, run.checkpoint_steps())
    return next((path for path in checkpoints if path.name == name), None) or find_weights(run.path)


def _predict(model: "Model", data: Dataset, steps: range) -> dict[str, Any]:
    import torch

    from ...training.abilities import CarriesState, PreparesData
    from ...training.base.classes import check_classes
    from ...training.loop.per_sample import can_predict, covering, sample_prediction
    from ...training.model import record_of
    from ...training.recipe import ability
    from ...training.setup.components import recipe_loader

    recipe, preparation = model.recipe, ability(model.recipe, PreparesData)
    if not can_predict(recipe):
        raise ShardlineError(
            "This run's recipe shows no predictions: it extends neither PredictsFields nor "
            "PredictsImages."
        )
    preparation.check_data(data)
    check_classes(record_of(model).get("classes", {}), data)
    loaded, steps = covering(data, preparation.view(data, False), steps)
    if not len(loaded):
        return {}
    size = 1 if isinstance(recipe, CarriesState) else min(len(loaded), 8)
    loader = recipe_loader(recipe, loaded, False, batch_size=size, backend="native", workers=0)
    with torch.no_grad():
        return sample_prediction(recipe, model.network, loaded, loader, steps)
