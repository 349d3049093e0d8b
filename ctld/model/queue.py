"""The candidates that are eligible to start, a numpy row each.

Rows are only appended or marked gone, until a compaction begins a new epoch. Every replica does
both at the same events, so a row's number means the same in each of them.
"""

import struct
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctld.model.jobs import Route, Shape
from ctld.model.sparse import SparseColumn
from protocol.codec import shared

Rows = NDArray[Any]

GONE, JOINED, OUTSIDE = 0, 1, 2
NOT_ACCRUING = 2**32 - 1
MAX_CANDIDATES = 255
_GONE_ROWS_TOLERATED = 256

ROW = np.dtype(
    [
        ("job", "u4"),
        ("route", "i4"),
        ("demand", "i4"),
        ("limit_s", "i4"),
        ("count", "i4"),
        ("accrues_at", "u4"),
        ("ticket", "i8"),
        ("standing", "u1"),  # `_standings` counts on this being last.
    ]
)
_PACKED_ROW = struct.Struct("=IiiiiIqB")  # Several times quicker than numpy for a single row.
_read_row, _write_row, _ROW_SIZE = _PACKED_ROW.unpack_from, _PACKED_ROW.pack_into, _PACKED_ROW.size


@shared
class Ask(NamedTuple):
    """What the schedulers need to know of a job, whichever route it takes."""

    shape: Shape
    nice: int
    priority: int
    min_limit_s: int
    has_default_limit: bool = False


class Demand(NamedTuple):
    ask: Ask
    partition: str
    reservation: str


class Lane(NamedTuple):
    """A candidate's place in the queue."""

    route: Route
    limit_s: int
    ticket: int  # The log position at which it joined. It breaks ties.
    accrues_at: int
    standing: int = JOINED  # OUTSIDE while it is over its user's limits.


class Numbering[T]:
    def __init__(self, values: Iterable[T] = ()) -> None:
        self.values = list(values)
        self.numbers = {value: number for number, value in enumerate(self.values)}

    def number(self, value: T) -> int:
        number = self.numbers.get(value)
        if number is None:
            number = self.numbers[value] = len(self.values)
            self.values.append(value)
        return number


class Queue:
    def __init__(self) -> None:
        self.revisions = 0  # Changes to rows that were there already.
        self.load(np.zeros(0, ROW), [], [], epoch=0)

    def load(self, rows: Rows, routes: list[Route], demands: list[Demand], epoch: int) -> None:
        self.epoch = epoch
        self.size = len(rows)
        self.routes = Numbering(routes)
        self.demands = Numbering(demands)
        self._reserve(rows)
        live = rows["standing"].nonzero()[0]
        self.live_rows = len(live)
        jobs = rows["job"][live]
        padded = np.concatenate([[0], jobs, [0]])
        edges = (padded[1:] != padded[:-1]).nonzero()[0]
        firsts = edges[:-1]
        spans = live[firsts] << 8 | edges[1:] - firsts
        # A job's first row and its number of rows, in one integer to save memory.
        self._spans = SparseColumn(jobs[firsts].astype(np.int64), spans)

    def _reserve(self, rows: Rows) -> None:
        self._rows = np.zeros(max(1024, 2 * len(rows)), ROW)
        self._rows[: len(rows)] = rows
        self._bytes = self._rows.view(np.uint8).data
        self._count = self._rows["count"]
        self._standings = self._bytes[_ROW_SIZE - 1 :: _ROW_SIZE]

    @property
    def rows(self) -> Rows:
        return self._rows[: self.size]

    def row(self, number: int) -> tuple[int, ...]:
        return _read_row(self._bytes, number * _ROW_SIZE)

    def is_joined(self, row: int) -> bool:
        return self._standings[row] == JOINED

    def may_start(self, row: int) -> bool:
        return self._standings[row] == JOINED and self._count.item(row) > 0

    def __contains__(self, job_id: int) -> bool:
        return self._spans[job_id] != 0

    def job_ids(self) -> list[int]:
        """In the order of their rows."""
        return self.jobs_in(np.True_)

    def rows_of(self, job_id: int) -> range:
        span = self._spans[job_id]
        return range(span >> 8, (span >> 8) + (span & 255))

    def spans_of(self, job_ids: list[int]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each job's first row and its number of rows, which is 0 if it is not queued."""
        spans = self._spans.take(job_ids)
        return spans >> 8, spans & 255

    def lanes(self, job_id: int) -> tuple[Lane, ...]:
        span, routes = self.rows_of(job_id), self.routes.values
        rows = self._rows[span.start : span.stop].tolist()
        return tuple(
            Lane(routes[route], limit_s, ticket, accrues_at, standing)
            for _, route, _, limit_s, _, accrues_at, ticket, standing in rows
        )

    def ask(self, job_id: int) -> Ask:
        return self.demands.values[self.row(self._spans[job_id] >> 8)[2]].ask

    def count(self, job_id: int) -> int:
        """How many more times the job may start: for an array, the tasks that may."""
        return int(self._count[self._spans[job_id] >> 8])

    def jobs_in(self, rows: NDArray[np.bool_] | np.bool_) -> list[int]:
        """The jobs that have one of the marked rows."""
        marked = rows & (self.rows["standing"] != GONE)
        return list(dict.fromkeys(self.rows["job"][marked].tolist()))

    def by_route(self, value: Callable[[Route], object]) -> NDArray[Any]:
        """The value of each row's route."""
        values: NDArray[Any] = np.array([*map(value, self.routes.values), False]).take(
            self.rows["route"]
        )
        return values

    def offers(self, job_id: int, route: Route, ask: Ask) -> bool:
        """Whether the job, as it was when a scheduler saw it, may still start by this route."""
        way = self.routes.numbers.get(route)
        for row in self.rows_of(job_id):
            _, number, demand, _, count, _, _, standing = self.row(row)
            if number == way:
                return standing == JOINED and count > 0 and self.demands.values[demand].ask == ask
        return False

    def put(self, job_id: int, ask: Ask, count: int, lanes: tuple[Lane, ...]) -> None:
        self.remove(job_id)
        row, added = self.size, len(lanes)
        if row + added > len(self._rows):
            self._reserve(self.rows)
        self._spans.swap(job_id, row << 8 | added)
        self.size += added
        self.live_rows += added
        place, demand = None, 0
        for route, limit_s, ticket, since, standing in lanes:
            if place != (place := (ask, route.partition, route.reservation)):
                known = self.demands.numbers.get(place)  # type: ignore[call-overload]
                demand = self.demands.number(Demand(*place)) if known is None else known
            way, at = self.routes.number(route), row * _ROW_SIZE
            _write_row(
                self._bytes, at, job_id, way, demand, limit_s, count, since, ticket, standing
            )
            row += 1

    def recount(self, job_id: int, count: int) -> None:
        self.revisions += 1
        for row in self.rows_of(job_id):
            self._count[row] = count

    def remove(self, job_id: int) -> None:
        if not (span := self._spans.swap(job_id, 0)):
            return
        first, count = span >> 8, span & 255
        self.live_rows -= count
        while count:
            count -= 1
            self._standings[first + count] = GONE
        self.revisions += 1
        if self.size - self.live_rows > self.live_rows // 2 + _GONE_ROWS_TOLERATED:
            self._compact()

    def _compact(self) -> None:
        rows = self.rows[self.rows["standing"] != GONE]
        routes = _renumber(rows, "route", self.routes.values)
        self.load(rows, routes, _renumber(rows, "demand", self.demands.values), self.epoch + 1)


def _renumber[T](rows: Rows, column: str, values: list[T]) -> list[T]:
    used = np.bincount(rows[column], minlength=len(values)) > 0
    rows[column] = (used.cumsum() - 1)[rows[column]]
    return [values[number] for number in used.nonzero()[0].tolist()]
