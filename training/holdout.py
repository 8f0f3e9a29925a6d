"""A holdout of remote data. One from every shard would fetch them all for each validation."""

import numpy as np

from ..pipeline import Dataset

_MOST_SHARDS = 4


def holdout_in_few_shards(data: Dataset, fraction: float) -> tuple[Dataset, Dataset]:
    """As `Dataset.holdout`, within a few shards from all over, of which it takes up to half."""
    if (counts := data._counts(data._store.starts)) is None:
        return data.holdout(fraction)
    ends, counts = counts.cumsum()[counts > 0], counts[counts > 0]
    number = min(_MOST_SHARDS, -(-len(counts) // 16))
    shards = (2 * np.arange(number) + 1) * len(counts) // (2 * number)
    positions = np.concatenate([np.arange(ends[n] - counts[n], ends[n]) for n in shards])
    share = min(0.5, fraction * len(data) / len(positions))
    held = positions[data.take(positions)._is_held(share, 0)]
    return data.take(np.delete(np.arange(len(data)), held)), data.take(held)
