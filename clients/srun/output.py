"""Writing what the tasks print."""

import os
import select

from protocol.streams import CHUNK_BYTES


class Sink:
    """One stream of one task. With `by_line`, no other task's output can split its lines."""

    def __init__(self, descriptor: int, label: bytes, by_line: bool) -> None:
        self._descriptor, self._label, self._by_line = descriptor, label, by_line
        self._unfinished = b""

    def write(self, data: bytes) -> None:
        if not self._by_line:
            self._put(data)
            return
        lines, newline, self._unfinished = (self._unfinished + data).rpartition(b"\n")
        if newline:
            self._put(self._label + lines.replace(b"\n", b"\n" + self._label) + newline)
        if len(self._unfinished) >= CHUNK_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._unfinished:
            self._put(self._label + self._unfinished + (b"\n" if self._label else b""))
            self._unfinished = b""

    def _put(self, data: bytes) -> None:
        """Blocking here is what holds the tasks back when the reader is slow."""
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:  # Whoever shares the descriptor has made it non-blocking.
                select.select([], [self._descriptor], [])
