"""The one trainer, the recipes that it runs, and the lineage of runs.

Each of these imports only those above it:

    settings    what every recipe can be set to
    base/       devices, ranks, reducing a loss, ONNX
    abilities   what a recipe may do besides training
    recipe      what it must do
    callbacks   a user's code at a run's events, with `loggers` built on them
    registry    from a name to a recipe, which it imports only when asked
    recipes/    the built-in ones
    runs/       the files of a run
    loop/       steps, validation and checkpoints
    lineage/    recording runs, and asking about them
    setup/      from a request to the first step
    model       loading, evaluating, predicting and exporting
    train       `fit`
    policy      `Policy`
    sweeps/     many runs, to find the best settings
"""

from typing import TYPE_CHECKING

from ..pipeline.base.lazy import lazy_exports

if TYPE_CHECKING:
    from .callbacks import Callback, RunContext
    from .lineage.listing import list_runs
    from .lineage.own_loop import Run
    from .model import Model, load
    from .policy import Policy
    from .recipe import Recipe
    from .settings import Settings, setting
    from .sweeps.search import sweep
    from .train import fit

__all__ = [
    "Callback",
    "Model",
    "Policy",
    "Recipe",
    "Run",
    "RunContext",
    "Settings",
    "fit",
    "list_runs",
    "load",
    "setting",
    "sweep",
]

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(
        __name__,
        Model=".model",
        load=".model",
        Callback=".callbacks",
        RunContext=".callbacks",
        sweep=".sweeps.search",
        Policy=".policy",
        Recipe=".recipe",
        Settings=".settings",
        setting=".settings",
        fit=".train",
        Run=".lineage.own_loop",
        list_runs=".lineage.listing",
    )
