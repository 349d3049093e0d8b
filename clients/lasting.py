"""What srun and salloc need because they last: signals, and a line that survives restarts."""

import os
import sys
import time
lazy from collections.abc import Callable
lazy from typing import Any

from protocol import paths
from protocol.framing import FrameError, unpack_body

from .connection import Connection, Controller, Refused, Unreachable
from .running import escape

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # `signal` itself imports `enum`.

__all__ = ["Line", "call_briefly", "catch", "insist", "say", "signal"]

_LONGEST_PAUSE_S = 0.5
_USERS_PATIENCE_S = 3.0
_TRIES_IN_SILENCE = 25  # About ten seconds.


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
        self._failures = 0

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
        except OSError, FrameError:
            self._fail()
            return []
        for frame in frames:
            if frame.get("code") == "retry":
                self._fail()
                return []
            if "error" in frame:
                raise Refused(frame["error"], frame["code"])
        self._failures = 0
        return frames

    def _open(self) -> Connection:
        while self._connection is None:
            if self._failures:
                pause_s = min(0.01 * self._failures**2, _LONGEST_PAUSE_S)
                time.sleep(pause_s * (0.5 + os.urandom(1)[0] / 255))
            path = paths.find_socket()
            try:
                self._connection = Connection(path)
                self._connection.send(self._request())
            except OSError as error:
                self._fail()
                if not os.path.isdir(os.path.dirname(path) or "."):
                    raise Unreachable(path, error, was_sent=False) from None
        return self._connection

    def _fail(self) -> None:
        self.close()
        self._failures += 1
        if self._failures == _TRIES_IN_SILENCE:
            say(f"{os.path.basename(sys.argv[0])}: waiting for the controller to come back")

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = None


def insist(op: str, fields: dict[str, object]) -> Any:
    """Like `connection.call`, but a job must not fail because the controller is away for long.

    It has a connection of its own, so a signal handler may call it.
    """
    request = {"op": op, "id": os.urandom(16), **fields}
    line = Line(lambda: request)
    try:
        while not (frames := line.receive()):
            pass
        return frames[0]["ok"]
    finally:
        line.close()


def call_briefly(op: str, fields: dict[str, object]) -> None:
    """For a user who wants the command to end. Raises `Unreachable` after a few seconds."""
    controller = Controller()
    try:
        controller.request(op, fields, patience_s=_USERS_PATIENCE_S)
    finally:
        controller.close()
