"""What a simulation is given: all that the world does to a cluster, and nothing that it decides."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from ctld.commands.registry import Caller
from ctld.commands.submit import JobRequest
from ctld.model.events import Event
from ctld.model.jobs import NO_LIMIT, Dependency, JobState
from ctld.model.spans import Spans

# A job that was stopped, or still ran when the log ended, is given this much longer. Else it would
# end by itself a moment early, and make room for jobs that were cancelled along with it.
OVERHANG_S = 1.0


class Unusable(Exception):
    """Nothing can be simulated. The message names the file and the cause."""


class Attempt(NamedTuple):
    """How long a job runs if the cluster leaves it alone, and how it then ends."""

    run_s: float = math.inf  # If nobody knows, it runs to its limit or to the workload's end.
    state: JobState = JobState.COMPLETED
    limit_s: int = NO_LIMIT  # The limit under which it ran so long, if it ever did.


class Arrival(NamedTuple):
    at: float
    label: str  # Its id in the source. The simulation gives ids of its own.
    caller: Caller
    request: JobRequest
    attempts: Mapping[int, Sequence[Attempt]]  # By task.
    dependency: Dependency | None = None  # On the source's ids.

    def attempt(self, task: int, number: int) -> Attempt:
        """A job that is run more often than in the source does its last attempt again."""
        attempts = self.attempts.get(task, ())
        if number < len(attempts):
            return attempts[number]
        is_final = attempts and attempts[-1].state not in (JobState.REQUEUED, JobState.NODE_FAIL)
        return attempts[-1] if is_final else Attempt()


class Intervention(NamedTuple):
    """Somebody cancels, holds or changes a job. `event` is what that did in the source."""

    at: float
    label: str
    tasks: Spans | None
    event: Event


class Circumstance(NamedTuple):
    """The configuration, the accounts, a reservation or the state of nodes changes."""

    at: float
    event: Event


Action = Arrival | Intervention | Circumstance


class Workload(NamedTuple):
    actions: Sequence[Action]  # In order of time.
    ends_at: float
    looks_back: bool = False  # Whether any action concerns a job that may have finished.
    on_pool: bool = False  # There is one node, and jobs ask only for its CPUs.
    warnings: Sequence[str] = ()  # What sacctmgr said of the accounts that were written for it.


@attrs.define
class Cause:
    example: str
    count: int = 0


class Causes(dict[str, Cause]):
    """Why rows or jobs were left out: how often, and where first."""

    def add(self, cause: str, example: str) -> None:
        self.setdefault(cause, Cause(example)).count += 1

    def extend(self, later: Causes) -> None:
        for name, cause in later.items():
            self.setdefault(name, Cause(cause.example)).count += cause.count

    @property
    def total(self) -> int:
        return sum(each.count for each in self.values())
