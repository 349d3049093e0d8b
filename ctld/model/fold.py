"""`apply`: the only code that changes state, live and in a replay."""

import functools
import importlib
import pkgutil
from collections.abc import Generator, Sequence

import ctld.model
from ctld.model.cluster import Cluster
from ctld.model.events import CLUSTER_RULES, STATE_RULES, Entry, Event, decode_events
from ctld.model.state import State

for _subject in pkgutil.iter_modules(ctld.model.__path__):
    if _subject.name not in ("fold", "snapshot"):
        importlib.import_module(f"ctld.model.{_subject.name}")

_CLUSTER_EVENTS = frozenset(kind.__name__ for kind in CLUSTER_RULES)
_RULES = {
    kind: (CLUSTER_RULES.get(kind), STATE_RULES.get(kind))
    for kind in (*CLUSTER_RULES, *STATE_RULES)
}


def apply(state: State, event: Event, at: float) -> None:
    state.seq += 1
    state.time = at
    cluster_rule, state_rule = _RULES.get(type(event), (None, None))
    if cluster_rule:
        cluster_rule(state.cluster, event, at)
    if state_rule:
        state_rule(state, event, at)


def apply_entry(state: State, entry: Entry) -> None:
    _, at, uid, request_id, reply, events = entry
    for event in events:
        apply(state, event, at)
    if request_id:
        state.remember(uid, request_id, reply)


@functools.lru_cache(maxsize=32)
def _cluster_events(payload: bytes) -> Sequence[tuple[Event, float]]:
    """Events are immutable, so actors in one process need not each decode the same bytes."""
    return decode_events(payload, _CLUSTER_EVENTS)


def apply_to_cluster(cluster: Cluster, payload: bytes) -> Generator[None, None, bool]:
    """Bring a scheduling actor's copy up to date with one commit. True if it changed.

    It yields now and then, so that a large commit can be applied in slices.
    """
    applied = 0
    for applied, (event, at) in enumerate(_cluster_events(payload), 1):
        CLUSTER_RULES[type(event)](cluster, event, at)
        if applied % 32 == 0:
            yield
    return applied > 0
