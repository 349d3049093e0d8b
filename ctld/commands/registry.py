"""What a command is, and the tables that say how each is decided."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import attrs

from ctld.model.events import SYSTEM_UID, Event
from ctld.model.history import GrowingHistory
from ctld.model.jobs import Job
from ctld.model.state import State
from ctld.policy.catalog import Catalog

NO_BLOBS: Mapping[bytes, bytes] = frozendict()


class Caller(NamedTuple):
    """Who asks, as the socket says."""

    uid: int
    gid: int = 0
    user: str = ""
    groups: tuple[str, ...] = ()
    host: str = ""
    owns_cluster: bool = False  # Root, or the user who runs the controller.
    # False on a host that may not speak for administrators, operators or coordinators.
    privileged: bool = True


SYSTEM = Caller(SYSTEM_UID, user="ctld", owns_cluster=True)


class Refusal(Exception):
    """A request that cannot be met. Nothing has changed. `code` is a word for programs."""

    def __init__(self, message: str, code: str = "refused") -> None:
        super().__init__(message)
        self.code = code


@attrs.define
class Context:
    caller: Caller
    now: float
    history: GrowingHistory
    catalog: Catalog  # What each shape needs of this cluster.

    def job(self, state: State, job_id: int) -> Job:
        """The job that an event has just concerned, even if it has ended."""
        job = state.jobs.get(job_id) or self.history.finished_job(job_id)
        assert job
        return job


@attrs.define
class Decision:
    """`events` may be a generator, which sees each event applied before it goes on.

    A generator must not refuse. It may fill in a list or dict that it was given as `reply`, since
    that is read last. A reply is logged with the events, so it holds only plain values.
    """

    events: Iterable[Event] = ()
    reply: Any = None
    blobs: Mapping[bytes, bytes] = NO_BLOBS  # By `blob_digest`.


type Decide[C] = Callable[[State, C, Context], Decision]
type Follow[E: Event] = Callable[[State, E, Context], Iterable[Event]]


class Alarm(NamedTuple):
    due_at: Callable[[State], float | None]
    ring: Callable[[State, Context], Iterable[Event]]


DECIDERS: dict[type, Decide[Any]] = {}
CLIENT_COMMANDS: dict[str, type] = {}
FOLLOWERS: dict[type[Event], list[Follow[Any]]] = {}
ALARMS: list[Alarm] = []


def decides[C](kind: type[C], op: str = "") -> Callable[[Decide[C]], Decide[C]]:
    """Register how a command is decided. Clients can send only one that has an `op`."""
    if op:
        CLIENT_COMMANDS[op] = kind
    return lambda decide: DECIDERS.setdefault(kind, decide)


def follows[E: Event](*kinds: type[Event]) -> Callable[[Follow[E]], Follow[E]]:
    """Register a rule that gives the consequences of events, for the same log entry.

    Rules run once all of the command's own events are applied, and then for the events of other
    rules, so they read the present state and expect that the job may be gone. The last attempt of
    a job that has just ended is in `context.history`. Each event that a rule yields is applied
    before the rule goes on.
    """

    def register(follow: Follow[E]) -> Follow[E]:
        for kind in kinds:
            FOLLOWERS.setdefault(kind, []).append(follow)
        return follow

    return register


def blob_digest(blob: bytes) -> bytes:
    return hashlib.blake2b(blob, digest_size=20).digest()
