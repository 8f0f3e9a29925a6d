"""The built-in recipes. Each is imported only when it is asked for."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..pipeline.errors import ShardlineError

if TYPE_CHECKING:
    from .recipe import Recipe

RECIPES = {"ocr": (".ocr.recipe", "OcrRecipe")}


def find_recipe(name: str) -> "type[Recipe[Any]]":
    if name not in RECIPES:
        raise ShardlineError(f"Unknown recipe {name!r}. Choose from {', '.join(RECIPES)}.")
    module, attribute = RECIPES[name]
    recipe: type[Recipe[Any]] = getattr(import_module(module, __package__), attribute)
    return recipe
