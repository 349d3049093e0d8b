"""What running jobs hold on each node, what is free, and when it comes back."""

import attrs
import numpy as np

from ctld.model.jobs import Run, Share
from ctld.model.layout import Ints, Layout, gres_totals, partition_cpus

NODE, UNTIL, AMOUNTS = 0, 1, 2
FOREVER = 2**62


def share_vector(layout: Layout, share: Share, partition: str) -> list[int]:
    """The share as a count for each of `layout.resources`."""
    vector = [share.cpus, share.memory_mb]
    if len(layout.resources) == len(vector):
        return vector
    vector += [0] * (len(layout.resources) - len(vector))
    if column := layout.column.get(partition_cpus(partition)):
        vector[column] = min(share.cpus, layout.partitions[partition].max_cpus_per_node)
    if share.gres:
        for name, count in gres_totals(share.gres).items():
            if name in layout.column:
                vector[layout.column[name]] = count
    return vector


@attrs.define
class _Holding:
    row: int
    node: int
    vector: list[int]


class Holdings:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        # By resource and node. A resumed job that shares its CPUs takes them below zero.
        self.free: Ints = layout.capacity.copy()
        # Single cells are several times cheaper to change through a memoryview.
        self._cells = self.free.reshape(-1).data
        self._table: Ints = np.zeros((64, AMOUNTS + len(layout.resources)), np.int64)
        self._by_row: list[_Holding] = []
        self._by_job: dict[int, list[_Holding]] = {}

    @property
    def releases(self) -> Ints:
        """A row for each share, in no order: NODE, UNTIL, then its amounts."""
        return self._table[: len(self._by_row)]

    def hold(self, job_id: int, run: Run, until: int) -> None:
        held = self._by_job[job_id] = []
        suspended = run.suspended_at is not None
        for share in run.shares:
            node = self._layout.index.get(share.node)
            if node is None:
                continue
            vector = share_vector(
                self._layout, share._replace(cpus=0) if suspended else share, run.route.partition
            )
            holding = _Holding(len(self._by_row), node, vector)
            if holding.row == len(self._table):
                self._table = np.concatenate([self._table, np.zeros_like(self._table)])
            self._table[holding.row] = (node, until, *vector)
            self._change_free(node, vector, -1)
            self._by_row.append(holding)
            held.append(holding)

    def release(self, job_id: int) -> None:
        for holding in self._by_job.pop(job_id):
            last = self._by_row.pop()
            if last is not holding:  # It fills the hole, so a past peak slows no later pass.
                self._table[holding.row] = self._table[last.row]
                self._by_row[holding.row], last.row = last, holding.row
            self._change_free(holding.node, holding.vector, 1)

    def _change_free(self, cell: int, vector: list[int], sign: int) -> None:
        stride = len(self._layout.names)
        for amount in vector:
            if amount:
                self._cells[cell] += sign * amount
            cell += stride
