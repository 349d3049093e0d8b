"""Which nodes a reservation can have: not another's, and not those that jobs will still hold."""

import math

from ctld.model.cluster import Cluster
from ctld.model.reservations import Reservation
from ctld.policy import calendar, constraint
from protocol import hostlist

_SHARING_FLAGS = {"MAINT", "OVERLAP"}


def coincide(one: Reservation, other: Reservation) -> bool:
    """Whether they are ever in force together, on any turn."""
    if one.period_s and other.period_s:
        # Each period divides the longer ones, so the pattern repeats with the shorter.
        period_s = min(one.period_s, other.period_s)
        offset_s = (other.starts_at - one.starts_at) % period_s
        return offset_s < one.length_s or period_s - offset_s < other.length_s
    single, maybe_recurring = (other, one) if one.period_s else (one, other)
    begins_at, _ = next(calendar.turns(maybe_recurring, single.starts_at), (math.inf, 0))
    return begins_at < single.ends_at


def obstacles(cluster: Cluster, wanted: Reservation, old: Reservation | None) -> dict[str, str]:
    """For each node that it cannot have, the cause."""
    found = {}
    if "IGNORE_JOBS" not in wanted.flags:
        # Jobs that were already there when it was made are no news to an update.
        kept = set(hostlist.expand(old.nodes)) if old and old.starts_at <= wanted.starts_at else ()
        for job_id, run in cluster.runs.items():
            if run.route.reservation != wanted.name and cluster.free_at(run) > wanted.starts_at:
                for node in (share.node for share in run.shares if share.node not in kept):
                    found[node] = (
                        f"Requested nodes are busy: job {job_id} may still run on {node}."
                        " Start later, or add Flags=IGNORE_JOBS"
                    )
    for other in cluster.reservations.values():
        shares = _SHARING_FLAGS.intersection(wanted.flags + other.flags)
        if other.name != wanted.name and not shares and coincide(wanted, other):
            for node in hostlist.expand(other.nodes):
                found[node] = (
                    f"Requested reservation overlaps with another reservation: {other.name} has"
                    f" {node} then. Choose other nodes or times, or add Flags=OVERLAP"
                )
    return found


def suitable(cluster: Cluster, wanted: Reservation) -> list[str]:
    """The nodes of its partition that have its features, in the order in which jobs take them."""
    layout = cluster.layout
    members = layout.members.get(wanted.partition)
    choices = constraint.parse(wanted.features).alternatives
    return [
        name
        for name, index in layout.index.items()
        if members is None or members[index]
        for has in [layout.groups[name].features.__contains__]
        if any(constraint.holds(choice.every_node, has) for choice in choices)
    ]


def choose(cluster: Cluster, wanted: Reservation, count: int, barred: dict[str, str]) -> str:
    """It keeps the nodes that it has where it can, and takes only working ones besides."""
    had = set(hostlist.expand(wanted.nodes))
    fitting = suitable(cluster, wanted)
    free = [
        name
        for name in sorted(fitting, key=lambda name: name not in had)
        if name not in barred and (name in had or cluster.node_status[name].takes_work)
    ]
    if len(free) < count:
        cause = next((barred[name] for name in fitting if name in barred), "")
        summary = f"Only {len(free)} of the {count} nodes asked for are suitable, up and free"
        raise ValueError(f"{summary}. {cause}" if cause else summary)
    return hostlist.fold(sorted(free[:count], key=cluster.layout.position.__getitem__))
