"""Write datasets, view them, and load them in batches."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .dataset import Dataset
    from .errors import ShardlineError
    from .format.fields import Field
    from .loader import Loader
    from .writer import Writer

__all__ = ["Dataset", "Field", "Loader", "ShardlineError", "Writer"]

# Imported on first use, so that packing and inspecting never wait for torch.
_HOMES = {
    "Dataset": ".dataset",
    "Field": ".format.fields",
    "Loader": ".loader",
    "ShardlineError": ".errors",
    "Writer": ".writer",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)
