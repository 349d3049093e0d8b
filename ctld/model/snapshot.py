"""State as a series of byte strings, and back. Equal states give equal bytes."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ctld.model.accounts import Accounts
from ctld.model.cluster import Cluster
from ctld.model.columns import from_columns, to_columns
from ctld.model.config import Config
from ctld.model.jobs import Array, Job, Route, Run
from ctld.model.nodes import NodeStatus
from ctld.model.queue import ROW, Demand, Rows
from ctld.model.reservations import Reservation
from ctld.model.state import State
from ctld.model.usage import Meter, Usage
from protocol import codec

_ITEMS_IN_A_PART = 1000
_ROWS_IN_A_PART = 100_000


@codec.record
class ClusterHead:
    config: Config
    config_on_file: Config
    accounts: Accounts
    reservations: dict[str, Reservation]
    node_status: dict[str, NodeStatus]
    recent_runs_s: dict[str, tuple[float, ...]]
    queue_epoch: int
    rules_version: int


@codec.record
class StateHead:
    seq: int
    time: float
    last_job_id: int
    facts: dict[str, Any]


_SECTIONS: dict[str, Any] = {
    "cluster": ClusterHead,
    "routes": Route,
    "demands": Demand,
    "runs": tuple[int, Run],
    "usage": tuple[Route, Meter],
    "rows": bytes,
    "state": StateHead,
    "arrays": tuple[int, Array],
    "jobs": Job,
    "replies": tuple[Any, Any],
    "older_replies": tuple[Any, Any],
}


def cluster_parts(cluster: Cluster) -> Iterator[bytes]:
    """The cluster as it is at this call. It may change while the parts are drawn."""
    queue = cluster.queue
    head = ClusterHead(
        cluster.config,
        cluster.config_on_file,
        cluster.accounts,
        cluster.reservations,
        cluster.node_status,
        cluster.recent_runs_s,
        queue.epoch,
        cluster.rules_version,
    )
    sections: dict[str, Sequence[Any]] = {
        "routes": queue.routes.values.copy(),
        "demands": queue.demands.values.copy(),
        "runs": list(cluster.runs.items()),
        "usage": [(route, usage.meter()) for route, usage in cluster.usage.items()],
    }
    return _parts(encode_part("cluster", [head]), sections, queue.rows.view(np.uint8).copy())


def state_parts(state: State) -> Iterator[bytes]:
    """The state as it is at this call. It may change while the parts are drawn."""
    head = StateHead(state.seq, state.time, state.last_job_id, state.facts)
    sections: dict[str, Sequence[Any]] = {
        "arrays": list(state.arrays.items()),
        "jobs": list(state.jobs.values()),
        "replies": list(state.replies.items()),
        "older_replies": list(state.older_replies.items()),
    }
    groups = cluster_parts(state.cluster), _parts(encode_part("state", [head]), sections, None)
    return (part for group in groups for part in group)


def _parts(head: bytes, sections: dict[str, Sequence[Any]], rows: Rows | None) -> Iterator[bytes]:
    yield head
    for name, items in sections.items():
        for start in range(0, len(items), _ITEMS_IN_A_PART):
            yield encode_part(name, items[start : start + _ITEMS_IN_A_PART])
    if rows is not None:
        size = _ROWS_IN_A_PART * ROW.itemsize
        for start in range(0, len(rows), size):
            yield encode_part("rows", [rows[start : start + size].tobytes()])


def encode_part(section: str, items: Sequence[Any]) -> bytes:
    kind = _SECTIONS[section]
    return codec.encode((section, to_columns(kind, items) if codec.is_row(kind) else items))


def decode_part(part: bytes) -> tuple[str, list[Any]]:
    section, stored = codec.unpack(part)
    kind = _SECTIONS[section]
    if codec.is_row(kind):
        return section, from_columns(kind, stored)
    return section, list(map(codec.builder(kind), stored))


def digest(parts: Iterable[bytes]) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part)
    return hashed.hexdigest()


def load_cluster(parts: Iterable[bytes]) -> Cluster:
    return _cluster(_read(parts))


def load_state(parts: Iterable[bytes]) -> State:
    sections = _read(parts)
    state = State(_cluster(sections))
    (head,) = sections["state"]
    state.seq, state.time, state.last_job_id = head.seq, head.time, head.last_job_id
    state.facts, state.loaded_seq = head.facts, head.seq
    state.arrays = dict(sections["arrays"])
    state.replies = dict(sections["replies"])
    state.older_replies = dict(sections["older_replies"])
    for job in sections["jobs"]:
        state.add(job)
    return state


def _read(parts: Iterable[bytes]) -> dict[str, list[Any]]:
    sections: dict[str, list[Any]] = {name: [] for name in _SECTIONS}
    for part in parts:
        name, items = decode_part(part)
        sections[name].extend(items)
    return sections


def _cluster(sections: dict[str, list[Any]]) -> Cluster:
    cluster = Cluster()
    (head,) = sections["cluster"]
    cluster.config, cluster.config_on_file = head.config, head.config_on_file
    cluster.accounts, cluster.reservations = head.accounts, head.reservations
    cluster.node_status, cluster.recent_runs_s = head.node_status, head.recent_runs_s
    cluster.runs = dict(sections["runs"])
    cluster.usage = {route: Usage(*meter) for route, meter in sections["usage"]}
    rows = np.frombuffer(b"".join(sections["rows"]), ROW)
    cluster.queue.load(rows, sections["routes"], sections["demands"], head.queue_epoch)
    cluster.lay_out()
    cluster.rules_version = head.rules_version
    return cluster
