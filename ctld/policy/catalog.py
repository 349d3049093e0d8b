"""The needs of a queue's demands, with the columns that let a pass judge many rows at once."""

from array import array
from collections.abc import Callable

import numpy as np

from ctld.model.cluster import Cluster
from ctld.model.jobs import UNSET, Shape
from ctld.model.layout import Floats, Ints, Mask
from ctld.model.limits import Cap
from ctld.model.queue import GONE, Demand, Numbering, Queue
from ctld.policy.need import Need, Reach, need_of
from ctld.policy.routes import access_block
from ctld.policy.sizing import memory_asked, names_memory
from ctld.policy.slices import Sliced

_NEEDS_IN_A_SLICE = 100
NO_VALUES: Floats = np.zeros(0)


class Catalog:
    def __init__(self, cluster: Cluster, queue: Queue | None = None) -> None:
        self.cluster = cluster
        self.queue = queue or cluster.queue
        self._made_under, self._covered = (-1, -1), (-1, -1, -1)
        self._forget()

    def _forget(self) -> None:
        self.needs: list[Need] = []  # By demand.
        self.reaches: Numbering[Reach] = Numbering()
        self.demands_of_reach: dict[Reach, list[int]] = {}
        self._columns: dict[object, Floats] = {}
        self.route_columns: dict[str, Floats] = {}  # For what does not change with time.
        self._routes_under: dict[Cap, array[int]] = {}
        self.open_routes: Mask = np.zeros(0, bool)
        self._reach_numbers: list[int] = []
        self.reach_column: Ints = np.zeros(0, np.int64)

    def need(self, shape: Shape, partition: str, reservation: str = "") -> Need:
        reserved = None
        if reservation:
            found = self.cluster.reservations.get(reservation)
            reserved = found.nodes if found else ""
        return need_of(self.cluster.layout, shape, partition, reserved)

    def with_defaults(self, shape: Shape, partition: str) -> Shape:
        """The shape with the memory that it gets if it names none."""
        layout = self.cluster.layout
        if partition not in layout.partitions or names_memory(shape):
            return shape
        per_node, per_cpu = memory_asked(layout, shape, layout.partitions[partition])
        return shape._replace(mem_per_node=per_node or UNSET, mem_per_cpu=per_cpu or UNSET)

    @property
    def is_behind(self) -> bool:
        queue = self.queue
        return self._covered != (self.cluster.rules_version, queue.epoch, queue.size)

    def catch_up(self) -> Sliced[None]:
        """Cover every demand of the queue. The columns are valid only after this."""
        if not self.is_behind:
            return
        size = self.queue.size
        if self._made_under != (version := (self.cluster.rules_version, self.queue.epoch)):
            self._made_under = version
            self._forget()
        demands = self.queue.demands.values
        for number in range(len(self.needs), len(demands)):
            need = self._need_of_demand(number)
            self.needs.append(need)
            self._reach_numbers.append(self.reaches.number(need.reach))
            self.demands_of_reach.setdefault(need.reach, []).append(number)
            if len(self.needs) % _NEEDS_IN_A_SLICE == 0:
                yield
        if (known := len(self.reach_column)) < len(demands):
            self.reach_column = np.concatenate([self.reach_column, self._reach_numbers[known:]])
        if len(self.open_routes) < len(self.queue.routes.values):
            yield from self._cover_routes()
        self._covered = *version, size

    def _cover_routes(self) -> Sliced[None]:
        are_open = []
        for number in range(len(self.open_routes), len(self.queue.routes.values)):
            route = self.queue.routes.values[number]
            are_open.append(access_block(self.cluster, route) is None)
            for cap in self.cluster.bounds(route).caps:
                self._routes_under.setdefault(cap, array("q")).append(number)
            if len(are_open) % _NEEDS_IN_A_SLICE == 0:
                yield
        self.open_routes = np.concatenate([self.open_routes, np.array(are_open, bool)])

    def routes_under(self, cap: Cap) -> Ints:
        return np.array(self._routes_under[cap])

    def _need_of_demand(self, number: int) -> Need:
        ask, partition, reservation = self.queue.demands.values[number]
        try:
            return self.need(ask.shape, partition, reservation)
        except Exception:
            # The supervisor holds the job named here. Its demand stays behind, and must not go on
            # crashing the actor.
            rows = self.queue.rows
            job_id = int(
                rows["job"][(rows["demand"] == number) & (rows["standing"] != GONE)].max(initial=0)
            )
            if job_id:
                raise
            return self.need(Shape(), partition)

    def column(self, key: object, value: Callable[[Demand, Need], float]) -> Floats:
        """A number for each demand, kept under `key` until the rules change."""
        column = self._columns.get(key, NO_VALUES)
        if len(column) < len(self.needs):
            demands = self.queue.demands.values[len(column) : len(self.needs)]
            new = map(value, demands, self.needs[len(column) :], strict=True)
            column = self._columns[key] = np.concatenate([column, list(new)])
        return column

    def least(self, tres: str) -> Floats:
        return self.column(tres, lambda _, need: dict(need.least).get(tres, 0))
