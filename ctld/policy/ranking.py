"""Puts the queue in order. New rows are merged in; all are ranked again when the basis is stale."""

import functools
import math
from array import array

import numpy as np
from numpy.typing import NDArray

from ctld.model.cluster import Cluster
from ctld.model.jobs import Amounts, Route
from ctld.model.layout import Floats, Ints
from ctld.model.queue import JOINED, Queue, Rows
from ctld.policy import prediction
from ctld.policy.catalog import Catalog
from ctld.policy.factors import Basis, Scoring
from ctld.policy.fair_share import fair_shares
from ctld.policy.preemption import may_preempt_any
from ctld.policy.slices import Sliced
from protocol.codec import record

# A basis is kept some fifty times as long as ranking anew would take. So a small queue is always
# ranked afresh, and a million jobs every twenty seconds or so.
_FRESH_S_PER_ROW = 10e-6
_FRESH_S_PER_ROUTE = 500e-6
_ROWS_IN_A_SLICE = 50_000
_FEW_ROWS = 4  # So few are quicker to rank one by one than as an array.
_PRIORITY_SPAN = 2**32


@record
class Ranks:
    """Levels for the rows from `first_row` on. With a basis, they replace all that went before."""

    made_under: tuple[int, int]  # The versions of the rules and of the queue's numbering.
    first_row: int
    levels: bytes
    basis: Basis | None = None
    order: bytes = b""


def basis_at(cluster: Cluster, now: float) -> Basis:
    settings = cluster.config.priority
    shares = fair_shares(cluster, now) if settings.weight_fair_share else []
    recent = cluster.recent_runs_s if settings.weight_small_job else {}
    users = recent.keys() & {route.user for route in cluster.queue.routes.values} if recent else ()
    return Basis(
        now,
        {each.association.key: each.factor for each in shares},
        {user: prediction.predicted_run_s(recent[user]) for user in users},
    )


def precedence(cluster: Cluster, route: Route) -> int:
    """What comes before priority: the right to preempt, a reservation, the partition's tier."""
    partition = cluster.layout.partitions.get(route.partition)
    preempts = cluster.config.preempt_type == "qos" and may_preempt_any(cluster, route)
    return preempts << 18 | bool(route.reservation) << 17 | (partition.tier if partition else 0)


def sort_rows(levels: Floats, rows: Rows) -> Ints:
    """The rows that have joined, best first."""
    joined: Ints = (rows["standing"] == JOINED).nonzero()[0]
    return joined[np.lexsort((rows["ticket"][joined], -levels[joined]))]


class Ranker:
    """Works out levels: precedence and priority in one number."""

    def __init__(self, catalog: Catalog, patience: float = 1) -> None:
        self._catalog = catalog
        self._patience = patience
        self._made_under = (-1, -1)
        self._ranked_rows = 0
        self._last_scored: tuple[range, dict[str, Floats]] = range(0), {}
        self.scoring = Scoring(catalog, Basis(0.0, {}, {}))

    def stale_at(self) -> float:
        """When time and usage will have moved on enough to be worth ranking all again."""
        if not self.scoring.drifts:
            return math.inf
        cluster = self._catalog.cluster
        routes = len(cluster.usage) + len(cluster.accounts.associations)
        fresh_s = cluster.queue.size * _FRESH_S_PER_ROW + routes * _FRESH_S_PER_ROUTE
        return self.scoring.basis.as_of + fresh_s * self._patience

    def _needs_basis(self, now: float) -> bool:
        is_fresh = self.scoring.basis.as_of <= now < self.stale_at()
        return not is_fresh or self._catalog.cluster.version != self._made_under

    def has_work(self, now: float) -> bool:
        return self._ranked_rows < self._catalog.queue.size or self._needs_basis(now)

    def rank(self, now: float) -> Sliced[Ranks]:
        """A full ranking comes without its order, so that the sort can run off the loop."""
        cluster, queue = self._catalog.cluster, self._catalog.queue
        yield from self._catalog.catch_up()
        version = cluster.version
        basis = None
        if self._needs_basis(now):
            basis = basis_at(cluster, now)
            self.adopt(Ranks(version, 0, b"", basis))
        first, self._ranked_rows = self._ranked_rows, queue.size
        if queue.size - first <= _FEW_ROWS and not self.scoring.factors:
            levels = array("d", map(self._unweighted_level, range(first, queue.size)))
            return Ranks(version, first, levels.tobytes(), basis)
        parts: list[bytes] = []
        for start in range(first, queue.size, _ROWS_IN_A_SLICE):
            if parts:
                yield
            rows = queue.rows[start : start + _ROWS_IN_A_SLICE]
            terms = self.scoring.terms(rows)
            self._last_scored = range(start, start + len(rows)), terms
            parts.append(levels_of(self.scoring, rows, terms).tobytes())
        return Ranks(version, first, b"".join(parts), basis)

    def _unweighted_level(self, row: int) -> int:
        queue = self._catalog.queue
        _, route, demand, _, _, _, _, _ = queue.row(row)
        lowest = _lowest_level(self._catalog.cluster, queue.routes.values[route])
        return lowest + self.scoring.unweighted(queue.demands.values[demand].ask)

    def factors_of(self, rows: list[int]) -> list[Amounts]:
        """The terms of each row's priority that are not 0."""
        scored, terms = self._last_scored
        if not self.scoring.factors:
            return [()] * len(rows)
        if all(row in scored for row in rows):
            places = [row - scored.start for row in rows]
        else:
            places = list(range(len(rows)))
            terms = self.scoring.terms(self._catalog.queue.rows.take(rows))
        return [_whole_terms(terms, at) for at in places]

    def start_over(self) -> None:
        self._made_under = (-1, -1)

    def adopt(self, ranks: Ranks) -> None:
        """Carry on from ranks that another has made."""
        if ranks.basis:
            self._made_under = ranks.made_under
            self.scoring = Scoring(self._catalog, ranks.basis)
            self._last_scored = range(0), {}
        self._ranked_rows = ranks.first_row + len(ranks.levels) // 8


def _whole_terms(terms: dict[str, Floats], at: int) -> Amounts:
    return tuple([(name, n) for name, t in terms.items() if (n := math.floor(t.item(at) + 1e-6))])


def _lowest_level(cluster: Cluster, route: Route) -> int:
    return precedence(cluster, route) * _PRIORITY_SPAN


def levels_of(scoring: Scoring, rows: Rows, terms: dict[str, Floats] | None = None) -> Floats:
    lowest = functools.partial(_lowest_level, scoring.cluster)
    priorities = scoring.priorities(rows, terms or scoring.terms(rows))
    return scoring.by_route(rows, "precedence", lowest) + priorities


def priority_at(level: float) -> int:
    return int(level) % _PRIORITY_SPAN


def priorities_at(levels: Floats) -> list[int]:
    priorities: list[int] = (levels.astype(np.int64) % _PRIORITY_SPAN).tolist()
    return priorities


class Order:
    """The ranked queue. It may still list rows that have gone, though never first."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        # Complex numbers sort by their real part and then their imaginary one, so one binary
        # search places a row by level and then by ticket.
        self._keys: NDArray[np.complex128] = np.zeros(1024, complex)
        self._rows: Ints = np.zeros(0, np.int64)
        self._merged = self._ranked = 0  # How many of the queue's rows each covers.
        self._read_at = -1  # The queue's revision.

    def level(self, row: int) -> float:
        return -self._keys.item(row).real

    def place(self, row: int) -> tuple[float, float, int]:
        """Rows in the order are sorted by this."""
        key = self._keys.item(row)
        return key.real, key.imag, row

    def levels(self, rows: Ints) -> Floats:
        return -self._keys.real[rows]

    def take(self, ranks: Ranks) -> None:
        levels = memoryview(ranks.levels).cast("d")
        first, stop = ranks.first_row, ranks.first_row + len(levels)
        if stop > len(self._keys):
            keys, self._keys = self._keys, np.zeros(2 * stop, complex)
            self._keys[:first] = keys[:first]
        if len(levels) == 1:  # As after most submissions. Arrays would take longer.
            self._keys[first] = complex(-levels[0], self._queue.row(first)[-2])
        else:
            new = self._keys[first:stop]
            new.real, new.imag = np.negative(levels), self._queue.rows["ticket"][first:stop]
        self._ranked = stop
        if ranks.basis:
            self._rows = np.frombuffer(ranks.order, np.int32).astype(np.int64)
            self._merged, self._read_at = stop if ranks.order else 0, -1

    @property
    def rows(self) -> Ints:
        """New rows are merged in only here, since that copies the whole order."""
        queue, first, stop = self._queue, self._merged, self._ranked
        if first == stop and self._read_at == queue.revisions:
            return self._rows
        self._merged, self._read_at = stop, queue.revisions
        if stop - first > 1:
            self._merge(first + sort_rows(-self._keys.real[first:stop], queue.rows[first:stop]))
        elif stop > first and queue.is_joined(first):
            self._merge(np.arange(first, stop))
        # After the merge, so that a second reading gives the same as the first.
        rows = self._rows
        if len(rows) > queue.live_rows + queue.live_rows // 16 + 16:
            rows = rows[queue.rows["standing"][rows] == JOINED]
        while len(rows) and not queue.is_joined(rows.item(0)):
            rows = rows[1:]
        self._rows = rows
        return rows

    def _merge(self, new: Ints) -> None:
        if not len(new):
            return
        keys = self._keys
        if not len(self._rows) or _after(keys.item(new.item(0)), keys.item(self._rows.item(-1))):
            self._rows = np.concatenate([self._rows, new])
        else:
            self._rows = np.insert(self._rows, self._places(new), new)

    def _places(self, new: Ints) -> Ints:
        """A binary search for all the new rows at once."""
        low, high = np.zeros(len(new), np.int64), np.full(len(new), len(self._rows))
        keys = self._keys[new]
        for _ in range(len(self._rows).bit_length()):
            middle = (low + high) >> 1
            later = (keys >= self._keys[self._rows.take(middle, mode="clip")]) & (low < high)
            low, high = np.where(later, middle + 1, low), np.where(later, high, middle)
        return low


def _after(key: complex, other: complex) -> bool:
    return (key.real, key.imag) >= (other.real, other.imag)
