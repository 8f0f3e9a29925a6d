"""Draw one of many items by weight, several times faster than `Random.choices`."""

from bisect import bisect
from collections.abc import Iterable
from itertools import accumulate
from random import Random
from typing import Generic, TypeVar

_Item = TypeVar("_Item")


class Weighted(Generic[_Item]):
    def __init__(self, items: Iterable[_Item], weights: Iterable[float]) -> None:
        self.items = list(items)
        self._ends = list(accumulate(weights))

    def draw(self, rng: Random) -> _Item:
        ends = self._ends
        return self.items[bisect(ends, rng.random() * ends[-1], 0, len(ends) - 1)]
