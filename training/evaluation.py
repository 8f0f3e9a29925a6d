"""Score a model on every sample once."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from ..pipeline.batch import Batch
from .hardware import autocast
from .ranks import Ranks
from .recipe import Recipe


def evaluate(
    recipe: Recipe[Any], model: nn.Module, batches: Iterable[Batch], ranks: Ranks, precision: str
) -> dict[str, Any]:
    """`samples`, and the mean of each metric over all ranks: None where it counted nothing."""
    sums: dict[str, float] = defaultdict(float)
    counts: dict[str, int] = defaultdict(int)
    samples = 0
    was_training = model.training
    model.eval()
    with torch.no_grad(), autocast(ranks.device, precision):
        for batch in batches:
            samples += int((batch["index"] >= 0).sum())
            for name, (total, count) in recipe.metrics(model, batch).items():
                sums[name] += float(total)
                counts[name] += count
    model.train(was_training)
    result: dict[str, Any] = {"samples": round(ranks.sum([samples])[0])}
    for name in sums:
        total, number = ranks.sum([sums[name], counts[name]])
        result[name] = total / number if number else None
    return result
