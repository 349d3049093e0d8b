"""Streams in memory, on which messages are dropped, delayed and repeated to order."""

import math
from collections import deque

import attrs
import trio

from ctld.sim.chaos.stage import Stage

_LONGEST_DELAY_S = 2.0
_MISHAP_RATE = 0.25


@attrs.define(eq=False)
class Machine:
    cut_until: float = -math.inf
    """Its traffic is held up until then, as TCP would hold it."""
    ends: list[End] = attrs.Factory(list)

    def drop_connections(self) -> None:
        for end in self.ends.copy():
            end.close()


class Network:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._rng = stage, stage.dice("network")
        self.mishaps: list[str] = []  # Those that now befall messages.

    def join(self, caller: Machine, server: Machine, *, numbered: bool) -> tuple[End, End]:
        """The caller's end and the server's.

        Agents number their frames, so any one may vanish or come twice. Clients rely on the stream:
        only a request comes twice, and after a lost message nothing more arrives.
        """
        near = End(self, caller, numbered=numbered, may_repeat=True)
        far = End(self, server, numbered=numbered, may_repeat=numbered)
        near.peer, far.peer = far, near
        return near, far

    def mishap(self, may_repeat: bool) -> str:
        if not self.mishaps or not self._rng.chance(_MISHAP_RATE):
            return ""
        kind = self._rng.choice(self.mishaps)
        if kind == "repeat" and not may_repeat:
            return ""
        self._stage.faults[f"{kind} a message"] += 1
        return kind

    def delay_s(self) -> float:
        return self._rng.uniform(0, _LONGEST_DELAY_S)


class End(trio.abc.Stream):
    """Each `send_all` is one message."""

    peer: End

    def __init__(
        self, network: Network, machine: Machine, *, numbered: bool, may_repeat: bool
    ) -> None:
        self._network, self._machine = network, machine
        self._numbered, self.may_repeat = numbered, may_repeat
        self._coming: deque[tuple[float, bytes]] = deque()  # An empty one is the stream's end.
        self._readers = trio.lowlevel.ParkingLot()
        self._is_closed = self._is_mute = False
        machine.ends.append(self)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await trio.lowlevel.checkpoint()
        if self._is_closed:
            raise trio.BrokenResourceError("the connection was reset")
        mishap = self._network.mishap(self.may_repeat)
        if mishap == "drop" or self._is_mute:
            self._is_mute = not self._numbered
            return
        self.peer.take(bytes(data), self._network.delay_s() if mishap == "delay" else 0)
        if mishap == "repeat":
            self.peer.take(bytes(data), self._network.delay_s())

    def take(self, data: bytes, delay_s: float = 0) -> None:
        self._coming.append((trio.current_time() + delay_s, data))
        self._readers.unpark_all()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        if self._coming or self._is_closed:
            await trio.lowlevel.checkpoint()
        while not self._is_closed:
            if not self._coming:
                await self._readers.park()
            elif (due := self._next_due()) > trio.current_time():
                await trio.sleep_until(due)
            else:
                return self._coming[0][1] and self._coming.popleft()[1]
        raise trio.BrokenResourceError("the connection was reset")

    def _next_due(self) -> float:
        return max(self._coming[0][0], self._machine.cut_until, self.peer._machine.cut_until)

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._machine.ends.remove(self)
            self._readers.unpark_all()
            self.peer.take(b"")

    async def aclose(self) -> None:
        self.close()
        await trio.lowlevel.checkpoint()
