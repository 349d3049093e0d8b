"""What running jobs hold on each node, what is free, and when it comes back."""

from array import array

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


def _held(layout: Layout, run: Run) -> list[tuple[int, list[int]]]:
    """Each node that is still configured, with what the attempt holds there."""
    shares, index, partition = run.shares, layout.index, run.route.partition
    if run.suspended_at is not None:
        shares = tuple(share._replace(cpus=0) for share in shares)
    return [(index[s.node], share_vector(layout, s, partition)) for s in shares if s.node in index]


class Holdings:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        # By resource and node. A resumed job that shares its CPUs takes them below zero.
        self.free: Ints = layout.capacity.copy()
        # Single cells are several times cheaper to change through a memoryview.
        self._cells, self._stride = self.free.reshape(-1).data, len(layout.names)

    def count(self, run: Run, sign: int) -> None:
        """With a `sign` of -1, the attempt gives back what it held."""
        for cell, vector in _held(self._layout, run):
            for amount in vector:
                if amount:
                    self._cells[cell] -= sign * amount
                cell += self._stride


class Releases:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._width = AMOUNTS + len(layout.resources)
        self._cells = array("q")
        self._rows: dict[int, set[int]] = {}
        self._jobs: list[int] = []  # By row.

    def table(self) -> Ints:
        """A row for each share, in no order: NODE, UNTIL, then its amounts."""
        return np.frombuffer(self._cells, np.int64).reshape(-1, self._width).copy()

    def add(self, job_id: int, run: Run, until: int) -> None:
        rows = self._rows[job_id] = set()
        for node, vector in _held(self._layout, run):
            rows.add(len(self._jobs))
            self._jobs.append(job_id)
            self._cells.fromlist([node, until, *vector])

    def remove(self, job_id: int) -> None:
        """The last row fills each hole, so a past peak slows no later pass."""
        cells, width = self._cells, self._width
        for row in sorted(self._rows.pop(job_id), reverse=True):
            moved, last = self._jobs.pop(), len(self._jobs)
            if row != last:
                cells[row * width : (row + 1) * width] = cells[-width:]
                self._jobs[row] = moved
                self._rows[moved] ^= {last, row}
            del cells[-width:]
