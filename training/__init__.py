"""The one trainer, and the recipes that it runs."""

from typing import TYPE_CHECKING

from ..pipeline.lazy import lazy_exports

if TYPE_CHECKING:
    from .fitting import fit
    from .recipe import Recipe
    from .settings import Settings

__all__ = ["Recipe", "Settings", "fit"]

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(__name__, Recipe=".recipe", Settings=".settings", fit=".fitting")
