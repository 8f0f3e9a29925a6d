"""The one trainer, the recipes that it runs, and the lineage of runs."""

from typing import TYPE_CHECKING

from ..pipeline.lazy import lazy_exports

if TYPE_CHECKING:
    from .fitting import fit
    from .lineage.listing import list_runs
    from .lineage.own_loop import Run
    from .policy.live import Policy
    from .recipe import Recipe
    from .settings import Settings

__all__ = ["Policy", "Recipe", "Run", "Settings", "fit", "list_runs"]

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(
        __name__,
        Policy=".policy.live",
        Recipe=".recipe",
        Settings=".settings",
        fit=".fitting",
        Run=".lineage.own_loop",
        list_runs=".lineage.listing",
    )
