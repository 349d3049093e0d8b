"""At most one deadline for each key, soonest first."""

import math
from collections.abc import Iterator

from sortedcontainers import SortedList

SLACK_S = 1e-6
"""Sleeping until a deadline can end a rounding error short of it."""


class Deadlines[Key]:
    """Keys must be comparable: they break ties, so that the order is the same in every run."""

    def __init__(self) -> None:
        self._by_key: dict[Key, float] = {}
        self._in_order: SortedList[tuple[float, Key]] = SortedList()

    def __bool__(self) -> bool:
        return bool(self._by_key)

    def get(self, key: Key) -> float:
        return self._by_key.get(key, math.inf)

    def set(self, key: Key, at: float) -> None:
        """Infinity means no deadline."""
        if key in self._by_key:
            self._in_order.remove((self._by_key.pop(key), key))
        if at < math.inf:
            self._by_key[key] = at
            self._in_order.add((at, key))

    def clear(self, key: Key) -> None:
        self.set(key, math.inf)

    @property
    def soonest(self) -> float:
        return self._in_order[0][0] if self._by_key else math.inf

    def take_due(self, now: float) -> Iterator[Key]:
        while self.soonest <= now + SLACK_S:
            _, key = self._in_order.pop(0)
            del self._by_key[key]
            yield key
