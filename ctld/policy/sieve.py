"""Walks the ranked queue, and passes over in bulk the rows that a pass has learnt are hopeless."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ctld.model.jobs import NO_LIMIT, Route
from ctld.model.layout import Floats, Ints, Mask
from ctld.model.queue import JOINED, Ask, Rows
from ctld.policy.catalog import Catalog
from ctld.policy.limits import JOBS, WALL, Block
from ctld.policy.need import Need, Reach
from protocol.codec import new_row

# So few rows are quicker to visit than to filter, and a pass often ends among its first few.
_FEW_ROWS = 6
_LARGEST_CHUNK = 32_768
_VISITS_IN_A_SLICE = 12
# Filtering costs about as much as visiting one in this many of the rows filtered.
_ROWS_PER_VISIT = 256


Wanted = Callable[[Rows], Mask]


class Candidate(NamedTuple):
    row: int
    job_id: int
    route: Route
    ask: Ask
    need: Need
    limit_s: int
    times: int  # How many tasks may start, for an array.
    route_number: int
    demand_number: int


def candidate_at(catalog: Catalog, row: int) -> Candidate:
    queue = catalog.queue
    job_id, route, demand, limit_s, count, _, _, _ = queue.row(row)
    ask, need = queue.demands.values[demand].ask, catalog.needs[demand]
    fields = row, job_id, queue.routes.values[route], ask, need, limit_s, count, route, demand
    return new_row(Candidate, fields)


class Sieve:
    """What it is told only saves work: a hopeless row may still be visited."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._closed_reaches: Mask | None = None
        self._room: dict[str, Ints] = {}  # What the limits leave to each route.
        self._longest_s: Ints | None = None
        self._changed = False
        self.rows_ahead = 0  # At most, of the walk.

    def close(self, reach: Reach) -> None:
        if self._closed_reaches is None:
            self._closed_reaches = np.zeros(len(self._catalog.reaches.values), bool)
        self._closed_reaches[self._catalog.reaches.numbers[reach]] = self._changed = True

    def block(self, candidate: Candidate, block: Block) -> None:
        if not block.scarce:
            return
        if block.scarce not in self._room:
            routes = len(self._catalog.queue.routes.values)
            self._room[block.scarce] = np.full(routes, np.iinfo(np.int64).max)
        room, route = self._room[block.scarce], candidate.route_number
        if room.item(route) > block.room:
            bound = self._catalog.routes_under(block.cap) if block.cap else [route]
            room[bound] = np.minimum(room[bound], block.room)
            self._changed = True

    def limit_time(self, demands: int | Ints, longest_s: int | Ints) -> None:
        """Rows of these demands are hopeless if their time limits are any longer."""
        if self._longest_s is None:
            self._longest_s = np.full(len(self._catalog.needs), NO_LIMIT)
        self._longest_s[demands] = np.minimum(self._longest_s[demands], longest_s)
        self._changed = True

    def walk(self, order: Ints, wanted: Wanted | None = None) -> Iterator[Candidate | None]:
        """None marks a good moment to pause. Rows that are `wanted` may be too long."""
        queue = self._catalog.queue
        start, size, visits = 0, _FEW_ROWS, 0
        while start < len(order):
            chunk = self._filter(order[start : start + size], wanted)
            start, size = start + size, min(size * 10, _LARGEST_CHUNK)
            at = 0
            while at < len(chunk):
                row, at = chunk.item(at), at + 1
                if not queue.may_start(row):
                    continue
                self.rows_ahead = len(chunk) - at + max(0, len(order) - start)
                yield candidate_at(self._catalog, row)
                visits += 1
                if visits % _VISITS_IN_A_SLICE == 0:
                    yield None
                if self._changed and at * _ROWS_PER_VISIT >= len(chunk) > at:
                    chunk, at = self._filter(chunk[at:], wanted), 0
            if size == _LARGEST_CHUNK:
                yield None

    def _filter(self, numbers: Ints, wanted: Wanted | None) -> Ints:
        if len(numbers) <= _FEW_ROWS:
            return numbers
        self._changed = False
        catalog = self._catalog
        rows = catalog.queue.rows.take(numbers)
        demands = rows["demand"]
        keep = (
            (rows["standing"] == JOINED) & (rows["count"] > 0) & catalog.open_routes[rows["route"]]
        )
        if self._closed_reaches is not None:
            keep &= ~self._closed_reaches[catalog.reach_column[demands]]
        for name, room in self._room.items():
            if name == WALL:
                keep &= room[rows["route"]] >= _shortest_s(catalog, rows)
            else:
                keep &= room[rows["route"]] >= (1 if name == JOBS else catalog.least(name)[demands])
        if self._longest_s is not None:
            short = _shortest_s(catalog, rows) <= self._longest_s[demands]
            keep &= short | wanted(rows) if wanted else short
        kept: Ints = numbers[keep]
        return kept


def _shortest_s(catalog: Catalog, rows: Rows) -> Floats:
    least = catalog.column("min_limit", lambda demand, _: shortest_limit_s(demand.ask, NO_LIMIT))
    # Typed one by one, or mypy spends a minute on numpy's overloads.
    limits_s: Ints = rows["limit_s"]
    least_s: Floats = least.take(rows["demand"])
    return np.minimum(limits_s, least_s)


def shortest_limit_s(ask: Ask, limit_s: int) -> int:
    """How far --time-min lets the time limit be cut."""
    return min(limit_s, ask.min_limit_s) if ask.min_limit_s > 0 else limit_s
