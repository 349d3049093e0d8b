"""When reservations keep jobs off nodes."""

import functools
import math
from collections.abc import Iterator

from ctld.model.cluster import Cluster
from ctld.model.jobs import NO_LIMIT, Route
from ctld.model.layout import Layout, Mask
from ctld.model.reservations import Reservation

_TURNS_FORESEEN = 8


def open_nodes(cluster: Cluster, route: Route, start: float, limit_s: int) -> Mask:
    """The nodes that take work and that no other reservation claims during such a run."""
    nodes = cluster.up
    for reservation in in_the_way(cluster, route, start, limit_s):
        nodes = nodes & ~reserved_mask(cluster.layout, reservation.nodes)
    return nodes


def in_the_way(cluster: Cluster, route: Route, start: float, limit_s: int) -> list[Reservation]:
    own = cluster.reservations.get(route.reservation)
    if own and "FLEX" not in own.flags:
        limit_s = min(limit_s, math.ceil(own.ends_at - start))
    return [
        each
        for each in cluster.reservations.values()
        if each is not own
        and (own is None or "MAINT" in each.flags or "OVERLAP" not in (*own.flags, *each.flags))
        and next(turns(each, start), (math.inf, 0))[0] < start + limit_s
    ]


def longest_run_s(cluster: Cluster, route: Route, start: float) -> int:
    """A job inside a reservation must end with it, unless it is flexible."""
    own = cluster.reservations.get(route.reservation)
    if own is None or "FLEX" in own.flags:
        return NO_LIMIT
    return min(NO_LIMIT, int(own.ends_at - start))


def turns(reservation: Reservation, after: float) -> Iterator[tuple[float, float]]:
    """The beginning and end of its next few turns that are not over at `after`."""
    period_s = reservation.period_s
    passed = max(0, math.floor((after - reservation.ends_at) / period_s) + 1) if period_s else 0
    for turn in range(passed, passed + (_TURNS_FORESEEN if period_s else 1)):
        if reservation.ends_at + turn * period_s > after:
            yield reservation.starts_at + turn * period_s, reservation.ends_at + turn * period_s


@functools.lru_cache(maxsize=256)
def reserved_mask(layout: Layout, nodes: str) -> Mask:
    return layout.mask(nodes)
