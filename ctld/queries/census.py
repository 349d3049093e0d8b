"""The figures that a monitoring system asks for every few seconds."""

from collections import Counter

import numpy as np

from ctld.model.cluster import Cluster
from ctld.model.nodes import NodeStatus
from ctld.model.queue import GONE, NOT_ACCRUING
from ctld.queries.registry import View, answers
from protocol.codec import record


@record
class TakeCensus:
    pass


@answers(TakeCensus, "census")
def _take_census(view: View, query: TakeCensus) -> dict[str, object]:
    cluster = view.state.cluster
    layout = cluster.layout
    capacity = layout.capacity.sum(axis=1)
    used = capacity - cluster.holdings.free.sum(axis=1)
    nodes = dict.fromkeys(("up", "drained", "not_responding", "down"), 0)
    return {
        "nodes": nodes | Counter(map(_condition, cluster.node_status.values())),
        "capacity": dict(zip(layout.resources, capacity.tolist(), strict=True)),
        "allocated": dict(zip(layout.resources, used.tolist(), strict=True)),
        **_queues(cluster, view.now),
    }


def _condition(status: NodeStatus) -> str:
    if status.down:
        return "down"
    if status.drain:
        return "drained"
    return "up" if status.responding else "not_responding"


def _queues(cluster: Cluster, now: float) -> dict[str, dict[str, float]]:
    """By partition: the candidates that are eligible to start, and the age of the oldest."""
    queue, names = cluster.queue, [partition.name for partition in cluster.config.partitions]
    numbers = {name: number for number, name in enumerate(names)}
    of_route = np.array([numbers.get(r.partition, -1) for r in queue.routes.values], np.int32)
    rows = queue.rows
    partition = of_route.take(rows["route"])
    partition[rows["standing"] == GONE] = -1
    queued: dict[str, float] = {}
    longest_wait_s: dict[str, float] = {}
    for name, number in numbers.items():
        inside = np.flatnonzero(partition == number)
        queued[name] = int(rows["count"][inside].sum())
        earliest = int(rows["accrues_at"][inside].min(initial=NOT_ACCRUING))
        longest_wait_s[name] = max(0.0, now - earliest)
    return {"queued": queued, "longest_wait_s": longest_wait_s}
