"""The last of what a program prints. However much that is, no more is ever held."""

import os
from contextlib import suppress

import trio

KEPT_BYTES = 2000
_LARGEST_PIPE_BYTES = 1 << 20


class Tail:
    def __init__(self, descriptor: int) -> None:
        """It takes over the reading end of a pipe."""
        os.set_blocking(descriptor, False)
        self._descriptor: int | None = descriptor
        self._kept = b""

    async def follow(self) -> None:
        """Until the last writer has gone, or `close`."""
        try:
            with suppress(trio.ClosedResourceError):
                while self._descriptor is not None:
                    await trio.lowlevel.wait_readable(self._descriptor)
                    self._read()
        finally:
            self.close()

    def text(self) -> str:
        self._read()
        return self._kept.decode(errors="replace").strip()

    def close(self) -> None:
        if self._descriptor is not None:
            trio.lowlevel.notify_closing(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = None

    def _read(self) -> None:
        if self._descriptor is not None:
            with suppress(BlockingIOError):
                data = os.read(self._descriptor, _LARGEST_PIPE_BYTES)
                self._kept = (self._kept + data[-KEPT_BYTES:])[-KEPT_BYTES:]
                if not data:
                    self.close()
