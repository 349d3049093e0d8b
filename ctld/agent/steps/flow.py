"""The numbering and the windows of one node's streams to and from srun."""

import math
from collections import deque
from collections.abc import Callable

import trio

from ctld.agent.steps.messages import Input, Item, Output, Part
from protocol import streams


class Flow:
    def __init__(
        self, part: Part, node_count: int, report: Callable[[Output], None], first: int
    ) -> None:
        self.part = part
        self.attached = self.detached = False
        self._report = report
        self._window = streams.window_bytes(node_count)
        self._first = first
        self._unacknowledged: deque[Item] = deque()
        self._bytes_out = 0
        self._input = bytearray()
        self._input_start = 0
        self._input_end = math.inf
        self._read_by: dict[int, int] = {}
        """How much of the input each task that still reads has been given."""
        self._moved = trio.lowlevel.ParkingLot()

    def attach(self, received: int) -> None:
        self.acknowledge(received)
        self.attached = True
        self._send(self._first, tuple(self._unacknowledged), resumed=True)

    def detach(self) -> None:
        self.attached, self.detached = False, True
        self._unacknowledged.clear()
        self._bytes_out = 0
        self._input_end = self._input_start + len(self._input)
        self._moved.unpark_all()

    def acknowledge(self, received: int) -> None:
        while self._first < received and self._unacknowledged:
            self._bytes_out -= streams.item_bytes(self._unacknowledged.popleft()[2])
            self._first += 1
        self._moved.unpark_all()

    def emit(self, kind: int, rank: int = 0, data: bytes = b"", number: int = 0) -> None:
        if self.detached:
            return
        item = kind, rank, data, number
        self._send(self._first + len(self._unacknowledged), (item,))
        self._unacknowledged.append(item)
        self._bytes_out += streams.item_bytes(data)

    @property
    def room(self) -> int:
        return min(self._window - self._bytes_out, streams.CHUNK_BYTES)

    async def wait_for_room(self) -> None:
        while self.room <= 0:
            await self._moved.park()

    def take_input(self, order: Input) -> None:
        """What is repeated, out of order or beyond the window is dropped."""
        end = self._input_start + len(self._input)
        fresh = order.data[end - order.offset :]
        if self._read_by and order.offset <= end and len(self._input) + len(fresh) <= self._window:
            self._input += fresh
            if order.is_last:
                self._input_end = end + len(fresh)
            self._moved.unpark_all()

    def add_reader(self, rank: int) -> None:
        self._read_by[rank] = 0

    async def input_for(self, rank: int) -> bytes:
        """Empty at the end of the input."""
        at = self._read_by[rank]
        while at == self._input_start + len(self._input) < self._input_end:
            await self._moved.park()
        at -= self._input_start
        return bytes(self._input[at : at + streams.CHUNK_BYTES])

    def note_read(self, rank: int, size: int) -> None:
        self._read_by[rank] += size
        self._trim_input()

    def drop_reader(self, rank: int) -> None:
        if self._read_by.pop(rank, None) is not None:
            self._trim_input()

    def _trim_input(self) -> None:
        taken = min(self._read_by.values(), default=self._input_start + len(self._input))
        if taken > self._input_start or not self._read_by:
            del self._input[: taken - self._input_start]
            self._input_start = taken
            self._send(0, ())

    def _send(self, first: int, items: tuple[Item, ...], resumed: bool = False) -> None:
        if self.attached:
            taken = self._input_start if self._read_by else -1
            self._report(Output(self.part, first, items, taken, resumed))
