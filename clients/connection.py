"""Requests to the controller, repeated under one id until it answers."""

import _socket
import os
import time
lazy from typing import Any

from protocol import paths
from protocol.framing import FrameError, FrameReader, pack_frame, unpack_body

from .running import Failure, warn

DEFAULT_PATIENCE_S = 60.0
# A controller that was stopped on purpose leaves no socket, and is seldom on its way back.
_STOPPED_PATIENCE_S = 3.0
_SILENT_S = 3.5  # After this, a person at a terminal is told why nothing happens.
_RETRY_CODE = "retry"
_RECEIVE_BYTES = 256 * 1024


class Refused(Failure):
    """The controller said no. `code` is one word for programs to act on."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


class Unreachable(Failure):
    """No answer came. If the request `was_sent`, it may have been carried out."""

    def __init__(self, path: str, error: Exception, was_sent: bool) -> None:
        advice = f"Start one with 'ctld start', or set {paths.SOCKET_VARIABLE} to its socket."
        cause = getattr(error, "strerror", None) or str(error)
        if was_sent:
            advice = "The request may or may not have been carried out."
        elif isinstance(error, PermissionError):
            advice = "It is another user's: only a cluster that root has started is open to all."
        elif isinstance(error, FileNotFoundError | ConnectionError) and paths.has_standby(path):
            cause = "this host's controller is standing by"
            advice = "It answers only while it leads: work from a login host, or the leader's."
        self.summary = f"Unable to contact the controller at {path}: {cause}"
        super().__init__(f"{self.summary}\n{advice}")
        self.was_sent = was_sent


class Connection:
    """One stream of frames. Any method may raise OSError, after which it is useless."""

    def __init__(self, path: str, timeout_s: float | None = None) -> None:
        self.socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        self.reader = FrameReader()
        try:
            self.socket.settimeout(timeout_s)
            self.socket.connect(paths.socket_address(path))
        except OSError:
            self.close()
            raise

    def send(self, message: object) -> None:
        self.socket.sendall(pack_frame(message))

    def receive(self) -> Any:
        while (body := self.reader.next_body()) is None:
            self.fill()
        return unpack_body(body)

    def fill(self) -> None:
        """Read once from the socket into `reader`."""
        data = self.socket.recv(_RECEIVE_BYTES)
        if not data:
            raise ConnectionResetError(0, "it closed the connection")
        self.reader.feed(data)

    def close(self) -> None:
        self.socket.close()


class Controller:
    """Keeps one connection for many requests, and makes a new one when it breaks."""

    def __init__(self) -> None:
        self._connection: Connection | None = None

    def call(self, op: str, /, **fields: object) -> Any:
        """The reply's value. Raises Refused or Unreachable."""
        return self.request(op, fields)[-1]

    def pages(self, op: str, /, **fields: object) -> list[Any]:
        """Every page of a long reply. They all come from one answer, even across a restart."""
        return self.request(op, fields)

    def wait(self, op: str, /, **fields: object) -> Any:
        """Like `call`, for a reply that may take as long as a job does."""
        return self.request(op, fields, is_slow=True)[-1]

    def request(
        self,
        op: str,
        fields: dict[str, object],
        *,
        is_slow: bool = False,
        patience_s: float | None = None,
    ) -> list[Any]:
        frame = _pack_request(op, fields)
        patience_s = patience_s or _patience_s()
        started, pause_s, was_sent = time.monotonic(), 0.005, False
        has_told = False
        while True:
            path, tried = paths.find_socket(), time.monotonic()
            try:
                connection = self._connection = self._connection or Connection(path, patience_s)
                was_sent = True
                connection.socket.settimeout(None if is_slow else patience_s)
                connection.socket.sendall(frame)
                return _receive_pages(connection)
            except (OSError, FrameError) as error:
                self.close()
                now = time.monotonic()
                if is_slow and now - tried > pause_s + 1:
                    started, pause_s = now, 0.005  # It was up until now: this is a new outage.
                if now - started >= min(patience_s, _worth_waiting_s(error, path, was_sent)):
                    raise Unreachable(path, error, was_sent) from None
                if now - started >= _SILENT_S and not has_told and os.isatty(2):
                    has_told = True
                    warn(f"The controller at {path} does not answer. Still trying...")
            time.sleep(pause_s * (0.5 + os.urandom(1)[0] / 255))
            pause_s = min(2 * pause_s, 0.25)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def _pack_request(op: str, fields: dict[str, object]) -> bytes:
    try:
        return pack_frame({"op": op, "id": os.urandom(16), **fields})
    except UnicodeEncodeError as error:
        raise Failure(f"{os.fsencode(error.object)[:80]!r} is not UTF-8 text") from None
    except (FrameError, OverflowError) as error:
        raise Failure(f"the request cannot be sent: {error}") from None


def _receive_pages(connection: Connection) -> list[Any]:
    received = []
    while True:
        reply = connection.receive()
        if "error" in reply:
            if reply["code"] == _RETRY_CODE:
                raise ConnectionAbortedError(0, reply["error"])
            raise Refused(reply["error"], reply["code"])
        received.append(reply["ok"])
        if not reply.get("more"):
            return received


def _patience_s() -> float:
    text = os.environ.get("CTLD_TIMEOUT")
    try:
        seconds = float(text or DEFAULT_PATIENCE_S)
    except ValueError:
        seconds = 0
    if not 0 < seconds < 1e9:
        raise Failure(f"CTLD_TIMEOUT={text} is not a positive number of seconds")
    return seconds


def _worth_waiting_s(error: Exception, path: str, was_sent: bool) -> float:
    if was_sent or isinstance(error, ConnectionError | BlockingIOError):
        return float("inf")
    if isinstance(error, FileNotFoundError) and os.path.isdir(os.path.dirname(path)):
        return _STOPPED_PATIENCE_S
    return 0


controller = Controller()
call = controller.call
pages = controller.pages
wait = controller.wait


def check_cluster(names: list[str] | None) -> None:
    """For --clusters. There is no federation, so only the one cluster's own name will do."""
    if names and "all" not in names and (own := call("ping")["cluster"]) not in names:
        raise Failure(f"No cluster '{','.join(names)}' is known: this one is '{own}'")
