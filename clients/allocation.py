"""A job with no script, which the controller cancels if this process dies."""

import _thread
import select
import time
lazy from collections.abc import Callable
lazy from typing import Any

from protocol.values import MAX_DURATION_S, parse_count

from . import connection
from .lasting import Line, call_briefly, catch, insist, say, signal
from .options import Option, Values
from .running import Failure
from .submission import Submission

IMMEDIATE = Option(
    "I immediate",
    "[SECONDS]",
    "give up unless the resources are there within this time",
    parse_count,
    const=1,
    variables="_IMMEDIATE",
)
INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PROMPT_S = 0.5  # A job that starts within this is not said to have waited.


class Interrupted(Failure):
    def __init__(self, number: int) -> None:
        super().__init__("Job aborted due to signal", 128 + number)


def raise_interrupted(number: int) -> None:
    raise Interrupted(number)


def describe(values: Values, command: list[str]) -> Submission:
    """The environment stays here: only the tasks need it."""
    connection.check_cluster(values.get("clusters"))
    submission = Submission()
    submission.add(values, command, b"")
    return submission


class Allocation:
    def __init__(self, client: str, submission: Submission, values: Values) -> None:
        """Returns once the job has started."""
        self._client, self._values = client, values
        self._page: dict[str, Any] = {"phase": "pending"}
        self._watching = _thread.allocate_lock()
        self._is_released = False
        catch(INTERRUPTS, raise_interrupted)
        self.job_id = submission.send_one()
        self._line = Line(lambda: {"op": "hold_allocation", "job_id": self.job_id})
        try:
            self.variables: bytes = self._wait_for_grant()
        except Interrupted:
            call_briefly("release_allocation", {"job_id": self.job_id, "outcome": "CANCELLED"})
            self.inform(f"Job allocation {self.job_id} has been revoked")
            raise

    def inform(self, text: str) -> None:
        if not self._values.get("quiet"):
            say(f"{self._client}: {text}")

    def _wait_for_grant(self) -> bytes:
        patience_s = self._values.get("immediate")
        if patience_s is not None and self._stays_pending(max(patience_s, _PROMPT_S)):
            self.release("CANCELLED", cause="it could not start at once")
            raise Failure("Unable to allocate resources: Requested nodes are busy")
        has_waited = self._stays_pending(_PROMPT_S)
        if has_waited:
            if self._client == "salloc":
                self.inform(f"Pending job allocation {self.job_id}")
            self.inform(f"job {self.job_id} queued and waiting for resources")
        while self._page["phase"] == "pending":
            self._read()
        if "variables" not in self._page:
            raise Failure(f"Unable to allocate resources: {self.ending}")
        if has_waited:
            self.inform(f"job {self.job_id} has been allocated resources")
        return bytes(self._page["variables"])

    def _stays_pending(self, seconds: float) -> bool:
        deadline = time.monotonic() + min(seconds, MAX_DURATION_S)
        while self._page["phase"] == "pending":
            if not select.select([self._line], [], [], max(0, deadline - time.monotonic()))[0]:
                return True
            self._read()
        return False

    def _read(self) -> None:
        for frame in self._line.receive():
            self._page = frame["ok"]

    @property
    def state(self) -> str:
        """How the job has ended or is ending, if it is."""
        return str(self._page.get("state", ""))

    @property
    def ending(self) -> str:
        cause = self._page.get("cause")
        return f"job {self.job_id} has ended as {self.state}" + (f": {cause}" if cause else "")

    def keep(self, on_revoked: Callable[[], None] = lambda: None) -> None:
        """Hold it from a thread, across restarts of the controller, whatever this one is doing."""
        self._watching.acquire()
        # The thread inherits the mask, so signals interrupt the main thread and not that one.
        usual = signal.pthread_sigmask(signal.SIG_BLOCK, range(1, signal.SIGSYS + 1))
        _thread.start_new_thread(self._watch, (on_revoked,))
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)

    def _watch(self, on_revoked: Callable[[], None]) -> None:
        try:
            while not self.state:
                self._read()
            if not self._is_released:
                on_revoked()
        except Failure as failure:
            say(f"{self._client}: error: {failure.message.splitlines()[0]}")
        finally:
            self._watching.release()

    def wait_until_revoked(self) -> None:
        """After `keep`."""
        with self._watching:
            pass

    def release(self, outcome: str, exit_code: int = 0, number: int = 0, cause: str = "") -> None:
        """`number` is the signal that ended its work."""
        self._is_released = True
        ending = {"outcome": outcome, "exit_code": exit_code, "signal": number, "cause": cause}
        insist("release_allocation", {"job_id": self.job_id, **ending})
