"""When the CPUs of running jobs come back, over the whole cluster."""

import bisect
from array import array
from collections.abc import Sequence

import numpy as np

from ctld.model.jobs import Run


class Returns:
    def __init__(self) -> None:
        self._seconds: list[int] = []  # Sorted and distinct.
        self._cpus = array("q")  # Those due at each.
        self._totals: Sequence[int] | None = None

    def count(self, run: Run, until: int, sign: int) -> None:
        """With a `sign` of -1, the attempt is taken out."""
        if run.suspended_at is not None:
            return
        seconds, cpus = self._seconds, sign * sum([share.cpus for share in run.shares])
        at, self._totals = bisect.bisect_left(seconds, until), None
        if at == len(seconds) or seconds[at] != until:
            seconds.insert(at, until)
            self._cpus.insert(at, cpus)
        elif left := self._cpus[at] + cpus:
            self._cpus[at] = left
        else:
            del seconds[at], self._cpus[at]

    def second_of(self, cpus: int) -> int | None:
        """The first by which so many are back. None if there are not so many."""
        at = bisect.bisect_left(self._added_up(), cpus)
        return self._seconds[at] if at < len(self._seconds) else None

    def back_by(self, second: int) -> int:
        due = bisect.bisect(self._seconds, second)
        return self._added_up()[due - 1] if due else 0

    def _added_up(self) -> Sequence[int]:
        if self._totals is None:
            self._totals = np.add.accumulate(self._cpus).data
        return self._totals
