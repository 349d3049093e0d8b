"""One attempt as its agent sees it. The launcher keeps a copy, from which an agent restarts."""

import math
import operator
from enum import IntEnum
from typing import Any

import attrs

from ctld.agent.launcher.orders import RunId, Spawn
from ctld.agent.messages import Ended, Launch
from protocol import codec

BATCH = "batch"
PROLOG = "prolog"
EPILOG = "epilog"
NOTICE = "notice"
_EARLIEST_WARNING_S = 3


class Phase(IntEnum):
    PROLOG = 0
    RUNNING = 1
    STOPPING = 2
    EPILOG = 3
    ENDED = 4


class Escalation(IntEnum):
    """What is next for tasks that should have ended and have not."""

    TERM = 0
    KILL = 1
    GIVE_UP = 2


def kind_of(task: str) -> str:
    """A task is named by its kind, then, if there can be several, a colon and which one."""
    return task.partition(":")[0]


def is_step(task: str) -> bool:
    return kind_of(task) not in (BATCH, PROLOG, EPILOG, NOTICE)


@attrs.define
class Run:
    """Instants are on the launcher's clock, which goes on across restarts of the agent."""

    launch: Launch
    """Without its batch script, of which only `error_path` is needed later."""
    error_path: bytes
    cpus: tuple[int, ...]
    """The host's CPU ids, if the run is confined."""
    gpus: dict[str, tuple[int, ...]]
    """Indexes by node, for the nodes on which it has any."""
    started_at: float
    """As though it had never been suspended."""
    suspended_at: float | None = None
    phase: Phase = Phase.PROLOG
    tasks: dict[str, str] = attrs.Factory(dict)
    """The node of each task whose exit is awaited."""
    deferred: tuple[Spawn, ...] = ()
    """Tasks that wait for the prolog, or for a resume."""
    warned: bool = False
    escalation: Escalation = Escalation.KILL
    escalate_at: float = math.inf
    ended: Ended | None = None
    """The report, which is begun when the run starts to stop."""
    ended_at: float = 0.0
    ran_steps: bool = False
    notes: dict[str, Any] = attrs.Factory(dict)
    """Plain msgpack values that an extension needs to outlive the agent."""

    def memo(self) -> bytes:
        """Positional, and read by later versions: add fields at the end, with defaults."""
        return codec.encode(_values_of(self))

    @classmethod
    def from_memo(cls, memo: bytes) -> Run:
        builders = (codec.builder(field.type) for field in attrs.fields(cls))
        return cls(*map(operator.call, builders, codec.unpack(memo), strict=False))

    @property
    def id(self) -> RunId:
        return self.launch.job, self.launch.attempt

    @property
    def limit_at(self) -> float:
        limit_s = self.launch.time_limit_s
        if limit_s is None or self.phase > Phase.RUNNING or self.suspended_at is not None:
            return math.inf
        return self.started_at + limit_s

    @property
    def warn_at(self) -> float:
        early = self.launch.early_signal
        if early is None or self.warned or self.limit_at == math.inf:
            return math.inf
        # A warning due at the very start would kill a job that had yet to set its handler.
        earliest = min(self.started_at + _EARLIEST_WARNING_S, (self.started_at + self.limit_at) / 2)
        return max(self.limit_at - early.before_s, earliest)

    @property
    def next_deadline(self) -> float:
        return min(self.limit_at, self.warn_at, self.escalate_at)


_values_of = operator.attrgetter(*attrs.fields_dict(Run))
