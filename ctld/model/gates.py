"""Who waits at the two gates of the queue: to join it, and to gain age in it.

These indexes let room that opens be handed on without a walk over the queue. They are kept only
while `OVER_LIMIT_LAST` or an accrue limit is set.
"""

from typing import NamedTuple

from ctld.model.cluster import Cluster
from ctld.model.index import Index, discard
from ctld.model.limits import Measure
from ctld.model.queue import JOINED, NOT_ACCRUING, Ask, Lane
from ctld.model.tally import Routes, Tally


class Line(NamedTuple):
    """Queued jobs of one user that count alike against that user's limits."""

    ask: Ask
    joined: Routes
    outside: Routes


class Place(NamedTuple):
    line: Line
    accruing: Routes
    stalled: Routes  # Joined, but kept from gaining age by an accrue limit.


class Gates:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._rules_version = 0
        self._over_limit_last = self._accrue_limits = False
        self.places: dict[int, Place] = {}
        self.lines: dict[str, Index[Line]] = {}
        self.stalled: Index[Routes] = {}
        self.accruing = Tally(cluster)

    @property
    def over_limit_last(self) -> bool:
        if self._rules_version != self._cluster.rules_version:
            self._follow_rules()
        return self._over_limit_last

    @property
    def in_use(self) -> bool:
        if self._rules_version != self._cluster.rules_version:
            self._follow_rules()
        return self._over_limit_last or self._accrue_limits

    def enter(self, job_id: int, ask: Ask, lanes: tuple[Lane, ...]) -> None:
        if not self.in_use:
            return
        self.leave(job_id)
        joined = [lane for lane in lanes if lane.standing == JOINED]
        outside = tuple(lane.route for lane in lanes if lane.standing != JOINED)
        place = self.places[job_id] = Place(
            Line(ask, tuple(lane.route for lane in joined), outside),
            accruing=tuple(lane.route for lane in joined if lane.accrues_at != NOT_ACCRUING),
            stalled=tuple(lane.route for lane in joined if lane.accrues_at == NOT_ACCRUING),
        )
        self.lines.setdefault(lanes[0].route.user, {}).setdefault(place.line, {})[job_id] = None
        self.accruing.add(place.accruing, 1)
        if place.stalled:
            self.stalled.setdefault(place.stalled, {})[job_id] = None

    def leave(self, job_id: int) -> None:
        if job_id not in self.places:
            return
        place = self.places.pop(job_id)
        user = (place.line.joined or place.line.outside)[0].user
        discard(self.lines[user], place.line, job_id)
        if not self.lines[user]:
            del self.lines[user]
        self.accruing.add(place.accruing, -1)
        if place.stalled:
            discard(self.stalled, place.stalled, job_id)

    def _follow_rules(self) -> None:
        cluster = self._cluster
        self._rules_version = cluster.rules_version
        was_in_use = self._over_limit_last or self._accrue_limits
        self._over_limit_last = "OVER_LIMIT_LAST" in cluster.config.priority.flags
        self._accrue_limits = Measure.ACCRUING in cluster.measures
        if self.in_use and not was_in_use:
            for job_id in cluster.queue.job_ids():
                self.enter(job_id, cluster.queue.ask(job_id), cluster.queue.lanes(job_id))
        elif was_in_use and not self.in_use:
            for job_id in list(self.places):
                self.leave(job_id)
