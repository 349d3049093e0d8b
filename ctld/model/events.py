"""What an event is, and the tables that say how each changes state.

An event is a fact, so applying it checks no policy. Each subject's module holds its events and
their rules. A rule registered with `changes_cluster` runs in every actor that keeps a `Cluster`;
one registered with `changes_state` runs after it, in the job store and in a replay.
"""

from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple

from protocol import codec
lazy from ctld.model.cluster import Cluster
lazy from ctld.model.state import State


@codec.record
class Event:
    """The base of every event. One that concerns a job names it `job_id`."""


type ClusterRule[E: Event] = Callable[[Cluster, E, float], None]
type StateRule[E: Event] = Callable[[State, E, float], None]

CLUSTER_RULES: dict[type[Event], ClusterRule[Any]] = {}
STATE_RULES: dict[type[Event], StateRule[Any]] = {}

SYSTEM_UID = -1


class Entry(NamedTuple):
    """The events that one command caused. They are numbered on from `seq`."""

    seq: int
    time: float
    uid: int
    request_id: bytes
    reply: Any
    events: tuple[Event, ...]

    @property
    def last_seq(self) -> int:
        return self.seq + len(self.events) - 1


_build_entry = codec.builder(Entry)


def changes_cluster[E: Event](kind: type[E]) -> Callable[[ClusterRule[E]], ClusterRule[E]]:
    return lambda rule: CLUSTER_RULES.setdefault(kind, rule)


def changes_state[E: Event](kind: type[E]) -> Callable[[StateRule[E]], StateRule[Any]]:
    return lambda rule: STATE_RULES.setdefault(kind, rule)


def encode_entries(entries: Iterable[Entry]) -> bytes:
    """The payload of one commit, as it is stored and published."""
    return codec.encode(list(entries))


def decode_entries(*payloads: bytes) -> list[Entry]:
    unpacked = [codec.unpack(payload) for payload in payloads]
    return [_build_entry(raw) for commit in unpacked for raw in commit]


def decode_events(payload: bytes, wanted: Container[str]) -> list[tuple[Event, float]]:
    """The events of the named types, each with its time. The rest are never built."""
    return [
        (codec.build_record(event), time)
        for _, time, _, _, _, events in codec.unpack(payload)
        for event in events
        if event[0] in wanted
    ]
