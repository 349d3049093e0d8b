"""What each node will have free, from now on, if every job runs to its time limit."""

import bisect
import math
from collections.abc import Iterator

import numpy as np

from ctld.model.cluster import Cluster
from ctld.model.holdings import AMOUNTS, FOREVER, NODE, UNTIL, share_vector
from ctld.model.jobs import NO_LIMIT
from ctld.model.layout import CPU, Ints
from ctld.policy import calendar
from ctld.policy.placement import Shares

# On a large cluster, times are rounded up to a grid that coarsens with distance, so that the table
# stays small. Each coarser grid lies on the finer ones, so a planned start never slips by rounding.
_EXACT_UP_TO_NODES = 128
_CELLS_PER_OCTAVE = 32_768

ANY_LIMIT = NO_LIMIT - 1  # The gap before a start that waits for a job with no time limit.


class Timeline:
    """`free` is by slot, resource and node. The first slot is now, and the last is FOREVER."""

    def __init__(self, cluster: Cluster, now: float) -> None:
        self._layout = layout = cluster.layout
        self.now = math.floor(now)
        nodes = len(layout.names)
        self._bits = (
            0 if nodes <= _EXACT_UP_TO_NODES else max(2, (_CELLS_PER_OCTAVE // nodes).bit_length())
        )
        releases = cluster.releases.table()
        until = self._on_grid(np.maximum(releases[:, UNTIL], self.now + 1))
        ends = [
            math.ceil(end)
            for each in cluster.reservations.values()
            for _, end in calendar.turns(each, now)
        ]
        times = _distinct(np.concatenate([until, [self.now, *ends, FOREVER]]))
        self.times: list[int] = times.tolist()
        free = np.zeros((len(times), *layout.capacity.shape), np.int64)
        free[0] = cluster.holdings.free
        cells, flat = times.searchsorted(until) * layout.capacity.size, free.reshape(-1)
        cells += releases[:, NODE]
        for column in range(len(layout.resources)):
            np.add.at(flat[column * nodes :], cells, releases[:, AMOUNTS + column])
        self.free: Ints = np.add.accumulate(free, out=free)
        self.free[-1] = layout.capacity
        self._drops: list[int] = []  # The times at which something is planned to start.
        self._lows: dict[int, Ints] = {}
        # Bookings that end between two slots. Only the search for a plan needs slots for them.
        self._loose_ends: list[tuple[int, Shares, str, int]] = []

    def _on_grid(self, times: Ints) -> Ints:
        if not self._bits:
            return times
        shift = np.maximum(np.frexp(times - self.now)[1] - self._bits, 0).astype(np.int64)
        rounded: Ints = -(-times >> shift) << shift
        return rounded

    def end_of(self, start: int, limit_s: int) -> int:
        return FOREVER + 1 if limit_s == NO_LIMIT else start + limit_s

    def low(self, slot: int, limit_s: int) -> Ints:
        """The least that is free, by resource and node, during a run from this slot."""
        start = self.times[slot]
        first = bisect.bisect_right(self._drops, start)
        last = bisect.bisect_left(self._drops, self.end_of(start, limit_s))
        if slot == 0 and last in self._lows:
            return self._lows[last]
        low: Ints = self.free[slot]
        for drop in self._drops[first:last]:
            low = np.minimum(low, self.free[bisect.bisect_left(self.times, drop)])
        if slot == 0:
            self._lows[last] = low
        return low

    def gaps_s(self) -> list[int]:
        """The time limits beyond each of which less is free to a job that starts now, ascending."""
        return [min(drop - self.now, ANY_LIMIT) for drop in self._drops] + [NO_LIMIT]

    def lows_by_gap(self, nodes: Ints) -> Ints:
        """What these nodes have for each of `gaps_s`: by gap, resource and node."""
        return np.maximum(self._least(nodes), 0)

    def _least(self, nodes: Ints) -> Ints:
        slots = [0, *(bisect.bisect_left(self.times, drop) for drop in self._drops)]
        return np.minimum.accumulate(self.free.take(nodes, axis=2).take(slots, axis=0))

    def promising_slots(self, nodes: Ints, cpus: int, limit_s: int) -> Iterator[int]:
        """The later slots from which these nodes have enough CPUs in all, throughout."""
        if self._loose_ends:
            self._tie_up_ends()
        if len(nodes) == 1:  # To add up along so short an axis would take longer than the rest.
            free = self.free[:, CPU, nodes.item(0)]
        else:
            free = np.add.reduce(np.maximum(self.free[:, CPU].take(nodes, axis=1), 0), axis=1)
        enough, slot = (free >= cpus).tobytes(), 0
        while (slot := enough.find(True, slot + 1)) > 0:
            short = enough.find(False, slot)
            if short < 0 or self.times[short] >= self.end_of(self.times[slot], limit_s):
                yield slot
            else:  # So would every start before that run into it.
                slot = short

    def book(self, start: int, limit_s: int, shares: Shares, partition: str, sign: int = 1) -> None:
        """With a `sign` of -1, take a booking back."""
        end = self.end_of(start, limit_s)
        if self._bits and end < FOREVER:
            end = self._on_grid(np.array([end])).item()
        first, last = bisect.bisect_left(self.times, start), bisect.bisect_left(self.times, end)
        if end < FOREVER and self.times[last] != end:
            self._loose_ends.append((end, shares, partition, sign))
        self._take(self.free[first:last], shares, partition, sign)
        if first and start not in self._drops:
            bisect.insort(self._drops, start)
        if first or not self._bits:
            self._lows.clear()
        elif self._lows:  # On many nodes, mending those booked beats working all out again.
            nodes = np.array([self._layout.index[share.node] for share in shares])
            for low, on_nodes in zip(
                self._lows.values(), self._least(nodes)[list(self._lows)], strict=True
            ):
                low[:, nodes] = on_nodes

    def _take(self, slots: Ints, shares: Shares, partition: str, sign: int) -> None:
        layout = self._layout
        if len(shares) == 1:
            node = layout.index[shares[0].node]
            for column, amount in enumerate(share_vector(layout, shares[0], partition)):
                if amount:
                    cells = slots[:, column, node]
                    cells -= sign * amount
        else:
            amounts = sign * np.array([share_vector(layout, share, partition) for share in shares])
            slots[:, :, [layout.index[share.node] for share in shares]] -= amounts.T

    def _tie_up_ends(self) -> None:
        """The earliest first, so that each new slot begins as a copy of one that is right."""
        for end, shares, partition, sign in sorted(self._loose_ends, key=lambda each: each[0]):
            slot = bisect.bisect_left(self.times, end)
            if self.times[slot] != end:
                self.times.insert(slot, end)
                self.free = np.concatenate([self.free[:slot], self.free[slot - 1 :]])
            self._take(self.free[slot : slot + 1], shares, partition, -sign)
        self._loose_ends.clear()


def _distinct(times: Ints) -> Ints:
    """As `np.unique`, which takes several times as long. It sorts its argument."""
    times.sort()
    is_first = np.empty(len(times), bool)
    is_first[0] = True
    np.not_equal(times[1:], times[:-1], is_first[1:])
    distinct: Ints = times[is_first]
    return distinct
