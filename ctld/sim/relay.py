"""Plays stretches of a long trace side by side, with exactly the result of playing it in one go.

A leg begins in mid-trace on an empty cluster, so what it does at first is wrong. But a cluster
forgets: sooner or later the leg before, which plays on, is in the very state in which this one was
at the same job. From there both would do the same, so this one takes over. If that never happens,
the first leg plays the whole trace.

A position in a workload is the count of its actions that are still to come.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple, cast

import attrs

from ctld.model.layout import CPU
from ctld.sim.calm import Calm
from ctld.sim.passes import drifts
from ctld.sim.records import Course
from ctld.sim.simulation import Simulation
from ctld.sim.store import Impose, Store
from ctld.sim.workload import Arrival, Circumstance, Workload

SHORTEST_SPLIT = 2000  # In jobs. In a shorter stretch, a new leg seldom gets to take over.
JOBS_IN_A_PIECE = 128
# States are compared less often where many jobs wait or run, so that it costs little.
_JOBS_PLAYED_PER_JOB_COMPARED = 3


class Piece(NamedTuple):
    """What a leg has done since its last piece."""

    course: Course
    position: int
    fingerprint: bytes = b""  # Of the state there, if that was taken.
    is_last: bool = False


@attrs.define(eq=False)
class Leg:
    start: int
    is_wanted: bool = True
    pieces: list[Piece] = attrs.field(factory=list)
    successor: tuple[Leg, int] | None = None  # With the first of its pieces that follows on.

    @property
    def position(self) -> int:
        return self.pieces[-1].position if self.pieces else self.start


class Relay:
    """Says which legs are worth playing, and joins what they do."""

    def __init__(self, workload: Workload) -> None:
        self._workload, actions = workload, workload.actions
        opened = next((n for n, each in enumerate(actions) if type(each) is not Circumstance), 0)
        self._opening = cast(list[Circumstance], actions[:opened])
        self._arrivals = cast(list[Arrival], actions[opened:])
        self._store = Store(actions[0].at)
        self._may_split = self._forgets()
        self.first_leg = Leg(len(actions))
        self._legs = [self.first_leg]
        self._reached: dict[tuple[int, bytes], tuple[Leg, int]] = {}
        self._baton = self.first_leg, 0  # The next piece of the true course.
        self.course = Course()
        self.attempts_ended = 0  # In all legs, so some count twice.

    def _forgets(self) -> bool:
        """Whether jobs that have ended have no bearing on the rest, as they do under fair share."""
        if self._workload.looks_back or any(type(each) is not Arrival for each in self._arrivals):
            return False
        self._store.execute(Impose(each.event for each in self._opening))
        return not (drifts(self._store.state.cluster) or self._store.state.gates.in_use)

    @functools.cached_property
    def _calm(self) -> Calm:
        return Calm(self._arrivals, self._store.state.cluster.layout.capacity[CPU].sum())

    def play(self, leg: Leg) -> Iterator[Piece]:
        """It changes nothing here, so it can run in another process."""
        workload, position = self._workload, leg.start
        if leg is not self.first_leg:
            workload = workload._replace(actions=[*self._opening, *self._arrivals[-position:]])
        simulation = Simulation(workload)
        for _ in simulation.instants():
            before, position = position, simulation.actions_left
            # The greatest power of two of which a multiple has been passed. All legs agree on it.
            stride = 1 << (before ^ position).bit_length() >> 1
            if stride >= JOBS_IN_A_PIECE or len(simulation.course.records) > 4 * JOBS_IN_A_PIECE:
                costs = len(simulation.state.jobs) * _JOBS_PLAYED_PER_JOB_COMPARED
                is_compared = self._may_split and stride >= max(JOBS_IN_A_PIECE, costs)
                fingerprint = simulation.fingerprint() if is_compared else b""
                yield Piece(simulation.course, position, fingerprint)
                simulation.course = Course()
        yield Piece(simulation.course, 0, is_last=True)

    def new_leg(self) -> Leg | None:
        """From the middle third of the longest stretch that no leg has played."""
        stretches = [(leg.position, self._next_start(leg)) for leg in self._legs if leg.is_wanted]
        begin, end = max(stretches, key=lambda each: each[0] - each[1], default=(0, 0))
        if not self._may_split or begin - end < SHORTEST_SPLIT:
            return None
        third, count = (begin - end) // 3, len(self._arrivals)
        leg = Leg(count - self._calm.calmest(count - begin + third, count - end - third))
        self._legs.append(leg)
        return leg

    def _next_start(self, leg: Leg) -> int:
        return max((each.start for each in self._legs if each.start < leg.start), default=0)

    def take(self, leg: Leg, piece: Piece) -> None:
        """After this, any leg may be wanted no more. Once none is, the course is whole."""
        leg.pieces.append(piece)
        self.attempts_ended += len(piece.course.records)
        if piece.fingerprint:
            place = leg, len(leg.pieces)
            earliest = self._reached.setdefault((piece.position, piece.fingerprint), place)
            leg.successor = None if earliest is place else earliest
        leg.is_wanted = not (piece.is_last or leg.successor)
        self._pass_baton()

    def _pass_baton(self) -> None:
        holder, at = self._baton
        while True:
            for piece in holder.pieces[at:]:
                self.course.extend(piece.course)
            if not holder.successor:
                break
            holder, at = holder.successor
        self._baton = holder, len(holder.pieces)
        for leg in self._legs:
            if leg.position > holder.position or not holder.is_wanted:
                leg.is_wanted = False
