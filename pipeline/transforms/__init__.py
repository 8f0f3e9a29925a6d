"""Stock transforms. Each is a function of a batch, which backends may also fuse into loading."""

from .fit import Fit
from .normalize import Normalize

__all__ = ["Fit", "Normalize"]
