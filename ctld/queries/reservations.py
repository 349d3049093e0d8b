"""The reservations, for `scontrol show reservation` and `sinfo -T`."""

from typing import Any

import attrs

from ctld.model.layout import CPU
from ctld.queries.registry import View, answers
from protocol.codec import record


@record
class ListReservations:
    pass


@answers(ListReservations, "reservations")
def _list(view: View, query: ListReservations) -> list[dict[str, Any]]:
    cluster = view.state.cluster
    return [
        attrs.asdict(each) | {"node_count": len(cpus), "cpus": int(cpus.sum())}
        for each in cluster.reservations.values()
        for cpus in [cluster.layout.capacity[CPU, cluster.layout.mask(each.nodes)]]
    ]
