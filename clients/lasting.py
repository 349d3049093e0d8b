"""What srun and salloc need because they last: signals, and a line that survives restarts."""

from __future__ import annotations

import os
import time

from protocol import paths
from protocol.framing import FrameError, unpack_body

from .connection import Connection, Refused, Unreachable
from .running import escape

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
    from typing import Any
else:
    import _signal as signal  # `signal` itself imports `enum`.

__all__ = ["Line", "catch", "say", "signal"]

_LONGEST_PAUSE_S = 0.5


def say(line: str) -> None:
    """Safe in a signal handler and in any thread, as `print` is not."""
    try:
        # A terminal that --pty has made raw does not return the carriage by itself.
        end = "\r\n" if os.isatty(2) else "\n"
        os.write(2, f"{escape(line)}{end}".encode(errors="backslashreplace"))
    except OSError:
        pass  # The work matters more than the commentary.


def catch(numbers: tuple[int, ...], handler: Callable[[int], object]) -> None:
    """Under nohup, a hang-up stays ignored."""
    for number in numbers:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda caught, _: handler(caught))


class Line:
    """A connection for one long request, which is made again for as long as it breaks."""

    def __init__(self, request: Callable[[], dict[str, object]]) -> None:
        self._request = request
        self._connection: Connection | None = None
        self._pause_s = 0.0

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    def fileno(self) -> int:
        return self._open().socket.fileno()

    def send(self, message: object) -> None:
        """It may be lost, and `receive` then finds the connection broken."""
        try:
            self._open().send(message)
        except OSError:
            pass

    def receive(self) -> list[Any]:
        """The frames that one read completes. None come if it finds the connection broken."""
        connection = self._open()
        try:
            connection.fill()
            frames: list[Any] = list(map(unpack_body, iter(connection.reader.next_body, None)))
        except (OSError, FrameError):
            self._close()
            return []
        for frame in frames:
            if frame.get("code") == "retry":
                self._close()
                return []
            if "error" in frame:
                raise Refused(frame["error"], frame["code"])
        self._pause_s = 0.0
        return frames

    def _open(self) -> Connection:
        while self._connection is None:
            time.sleep(self._pause_s * (0.5 + os.urandom(1)[0] / 255))
            path = paths.find_socket()
            try:
                self._connection = Connection(path)
                self._connection.send(self._request())
            except OSError as error:
                self._close()
                if not os.path.isdir(os.path.dirname(path) or "."):
                    raise Unreachable(path, error.strerror or "", was_sent=False) from None
        return self._connection

    def _close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = None
        self._pause_s = min(2 * self._pause_s + 0.01, _LONGEST_PAUSE_S)
