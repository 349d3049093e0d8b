"""Finds where in a trace a cluster soonest forgets what came before: where no job has to wait."""

from collections.abc import Sequence

import numpy as np

from ctld.model.jobs import NO_TASK
from ctld.sim.pool import least_cpus
from ctld.sim.workload import Arrival


class Calm:
    """It is a guess, from the CPUs that would be in use if every job started as it arrived."""

    def __init__(self, arrivals: Sequence[Arrival], cpus: int) -> None:
        self._at = np.array([arrival.at for arrival in arrivals])
        widths = np.array([least_cpus(arrival.request.shape) for arrival in arrivals])
        ends = self._at + [arrival.attempt(NO_TASK, 0).run_s for arrival in arrivals]
        by_end = ends.argsort()
        freed = np.concatenate([[0], widths[by_end].cumsum()])
        in_use = widths.cumsum() - freed[ends[by_end].searchsorted(self._at, "right")]
        self._crowded = np.flatnonzero(in_use > cpus)

    def calmest(self, first: int, last: int) -> int:
        """The arrival between these two that is in the middle of the longest uncrowded spell."""
        crowded = self._crowded[(first < self._crowded) & (self._crowded < last)]
        edges = np.concatenate([[first], crowded, [last]])
        longest = np.diff(self._at[edges]).argmax()
        return int(edges[longest] + edges[longest + 1]) // 2
