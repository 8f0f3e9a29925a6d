"""Stock transforms. Each is a function of a batch, which backends may also fuse into loading."""

from .color_jitter import ColorJitter
from .crops import CenterCrop, Flip, Pad, RandomCrop
from .normalize import Normalize
from .resizes import Fit, RandomResizedCrop, Resize
from .values import OneHot, Rescale

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Fit",
    "Flip",
    "Normalize",
    "OneHot",
    "Pad",
    "RandomCrop",
    "RandomResizedCrop",
    "Rescale",
    "Resize",
]
