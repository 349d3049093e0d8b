"""Records over a socket between two processes of one controller."""

import socket
from collections import deque
from collections.abc import Callable
from typing import Any

import trio

from protocol import codec, framing

# A record is cut into frames of this size, and a shorter one ends it.
_PART_BYTES = 1 << 20
_READ_BYTES = 1 << 18
MAX_FRAMES_UNSENT = 1 << 16


class Line:
    """The other end gets a prefix of what was sent, in order."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self._end = end
        self._unsent: deque[memoryview] = deque()
        self._is_behind = trio.Event()
        self._serving = trio.CancelScope()

    def send(self, record: object) -> None:
        """Never waits. It writes at once if it can: a busy loop's next turn may be far off."""
        encoded = codec.encode(record)
        for start in range(0, len(encoded) + 1, _PART_BYTES):
            self._unsent.append(memoryview(framing.frame(encoded[start : start + _PART_BYTES])))
        self._write()
        if len(self._unsent) > MAX_FRAMES_UNSENT:
            self._give_up()
        elif self._unsent:
            self._is_behind.set()

    async def serve(self, handle: Callable[[Any], None]) -> None:
        """Returns once the other end has closed, or has fallen too far behind."""
        with self._serving:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._keep_writing)
                await self._keep_reading(handle)
                self._give_up()

    def _give_up(self) -> None:
        self._unsent.clear()
        self._end.shutdown(socket.SHUT_RDWR)
        self._serving.cancel()

    def _write(self) -> None:
        try:
            while self._unsent:
                sent = self._end.send(first := self._unsent[0])
                if sent < len(first):
                    self._unsent[0] = first[sent:]
                else:
                    self._unsent.popleft()
        except BlockingIOError:
            pass
        except ConnectionError:  # The reader will see the end.
            self._unsent.clear()

    async def _keep_writing(self) -> None:
        while True:
            await self._is_behind.wait()
            while self._unsent:
                await trio.lowlevel.wait_writable(self._end)
                self._write()
            self._is_behind = trio.Event()

    async def _keep_reading(self, handle: Callable[[Any], None]) -> None:
        frames, parts = framing.FrameReader(), []
        while data := await self._read():
            frames.feed(data)
            while (part := frames.next_body()) is not None:
                parts.append(part)
                if len(part) < _PART_BYTES:
                    handle(codec.decode(b"".join(parts)))
                    parts.clear()

    async def _read(self) -> bytes:
        await trio.lowlevel.wait_readable(self._end)
        try:
            return self._end.recv(_READ_BYTES)
        except ConnectionError:
            return b""
