"""Write datasets, view them, and load them in batches."""

from typing import TYPE_CHECKING

from .errors import ShardlineError
from .lazy import lazy_exports

if TYPE_CHECKING:
    from .dataset import Dataset
    from .format.fields import Field
    from .loader import Loader
    from .writer import Writer

__all__ = ["Dataset", "Field", "Loader", "ShardlineError", "Writer"]

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(
        __name__, Dataset=".dataset", Field=".format.fields", Loader=".loader", Writer=".writer"
    )
