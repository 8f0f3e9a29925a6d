"""Decide which transforms a backend applies while it loads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..batch import Transform
from ..errors import ShardlineError
from ..format.fields import Field
from ..transforms import Fit, Normalize


@dataclass
class ImagePlan:
    """Decode, then fit, then normalise, for one uint8 H×W×3 field."""

    field: Field
    fit: Fit | None = None
    normalize: Normalize | None = None

    @property
    def shape(self) -> tuple[int, ...] | None:
        """H×W×3 after fitting, if all samples share it."""
        return (*self.fit.size, 3) if self.fit else self.field.fixed_shape


def plan_images(
    fields: Mapping[str, Field], transforms: Sequence[Transform]
) -> tuple[dict[str, ImagePlan], list[Transform]]:
    """Fuse the leading stock transforms. The first that cannot be fused ends the run."""
    plans = {name: ImagePlan(field) for name, field in fields.items() if field.is_rgb}
    for count, transform in enumerate(transforms):
        if not _fuse(transform, plans, fields):
            return plans, list(transforms[count:])
    return plans, []


def _fuse(transform: Transform, plans: dict[str, ImagePlan], fields: Mapping[str, Field]) -> bool:
    if not isinstance(transform, Fit | Normalize) or type(transform) not in (Fit, Normalize):
        return False  # A subclass may have its own `__call__`.
    if transform.field not in fields:
        raise ShardlineError(f"{transform} names no field. The fields are {', '.join(fields)}.")
    plan = plans.get(transform.field)
    if plan is None or plan.normalize:
        return False
    if isinstance(transform, Normalize):
        if plan.shape is None:
            return False
        plan.normalize = transform
    elif plan.shape != (*transform.size, 3):
        if plan.fit:
            return False
        plan.fit = transform
    return True
