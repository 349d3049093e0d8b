"""Spares backfill the plans that cannot matter.

A job that lacks CPUs needs no plan as long as each job that passes it ends before those CPUs come
back. Once one would not, it gets the plan that it would have got in its turn.
"""

import math

from ctld.model.cluster import Cluster
from ctld.model.jobs import NO_LIMIT
from ctld.policy.sieve import Candidate
from ctld.policy.timeline import ANY_LIMIT

_MOST_BEYOND_THE_DEPTH = 20  # A pass learns from its failures to skip most of a longer queue.


class PutOff:
    def __init__(self, cluster: Cluster, idle_cpus: int, now: float) -> None:
        """`idle_cpus` is as the pass found it."""
        self._cluster, self._idle_cpus, self._now = cluster, idle_cpus, math.floor(now)
        self.candidates: list[Candidate] = []
        self._narrowest = 0
        self.clear_s = NO_LIMIT  # None of them can start within this time.

    def add(self, candidate: Candidate) -> bool:
        """For one that cannot start now. False if it must have its turn."""
        cluster, cpus = self._cluster, candidate.need.least_cpus
        if len(self.candidates) >= cluster.config.reserve_depth + _MOST_BEYOND_THE_DEPTH:
            return False
        # A plan counts against limits, and holds back the job's other candidates.
        bounds = cluster.bounds(candidate.route)
        if bounds.gauges or bounds.node_gauges or len(cluster.queue.rows_of(candidate.job_id)) > 1:
            return False
        if not self.candidates or cpus < self._narrowest:
            self._narrowest, self.clear_s = cpus, self._shortage_s(cpus - self._idle_cpus)
        self.candidates.append(candidate)
        return True

    def take(self) -> list[Candidate]:
        taken, self.candidates, self.clear_s = self.candidates, [], NO_LIMIT
        return taken

    def _shortage_s(self, lacking: int) -> int:
        """The least time in which so many CPUs come back, on any nodes."""
        second = self._cluster.returns.second_of(lacking) if lacking > 0 else None
        return 0 if second is None else min(max(1, second - self._now), ANY_LIMIT)
