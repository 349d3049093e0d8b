"""A cluster's queue with its ranks: what both schedulers, and the queries, work from."""

import numpy as np

from ctld.model.cluster import Cluster
from ctld.model.queue import JOINED
from ctld.policy.admission import Start
from ctld.policy.catalog import Catalog
from ctld.policy.ranking import Order, Ranker, Ranks, priority_at
from ctld.policy.slices import Sliced
from protocol.codec import new_row


class RankedQueue:
    def __init__(self, cluster: Cluster, patience: float = 1) -> None:
        self.cluster = cluster
        self.catalog = Catalog(cluster)
        self.ranker = Ranker(self.catalog, patience)
        self.order = Order(cluster.queue)

    def take(self, ranks: Ranks) -> None:
        """Ranks from the priority actor. The cluster must have all the rows that they cover."""
        self.ranker.adopt(ranks)
        self.order.take(ranks)

    def rank(self, now: float) -> Sliced[None]:
        """For a holder that has no priority actor to wait for."""
        if self.ranker.has_work(now):
            self.order.take((yield from self.ranker.rank(now)))
        else:  # Ranks that were taken over leave it behind.
            yield from self.catalog.catch_up()

    def highest_level_from(self, first_row: int) -> float:
        """Of the candidates that still wait among the rows from this one on."""
        waiting = np.flatnonzero(self.cluster.queue.rows["standing"][first_row:] == JOINED)
        return float(self.order.levels(first_row + waiting).max(initial=0.0))

    def with_priorities(self, starts: list[tuple[int, Start]]) -> tuple[Start, ...]:
        """Each start with the priority that its row won by, and the factors of that."""
        factors = self.ranker.factors_of([row for row, _ in starts]) if starts else []
        return tuple(
            [
                new_row(Start, (*start[:5], priority_at(self.order.level(row)), own))
                for (row, start), own in zip(starts, factors, strict=True)
            ]
        )
