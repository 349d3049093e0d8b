"""What srun knows of its tasks, what it says about them, and when it has them stopped."""

import time

from protocol import hostlist, streams

from ..allocation import Interrupted
from ..connection import Refused, Unreachable
from ..lasting import call_briefly, catch, insist, say, signal
from ..running import Failure, as_text
lazy from ..options import Values
lazy from .plan import Plan

OUT_OF_MEMORY_STATUS = 253
_LONGEST_ALARM_S = 1e8


class Tasks:
    def __init__(self, plan: Plan, values: Values) -> None:
        self.state = self.cause = ""
        """The step's, once the log has its end. So are the next two."""
        self.exit_code = self.signal = 0
        self.was_stopped = self.job_is_ending = False
        self._plan, self._values = plan, values
        self._running = set(range(len(plan.places)))
        self._has_trouble = self._has_told_of_abort = False
        self._bad_exits: dict[tuple[int, str], list[int]] = {}
        self._launch_failure = ""
        self._interrupted_at = -1.0
        self._interruptions = 0
        self._alarm = ("", "")

    @property
    def is_over(self) -> bool:
        return bool(self.state) and not self._running

    @property
    def status(self) -> int:
        if self.state == "OUT_OF_MEMORY":
            return OUT_OF_MEMORY_STATUS
        status = 128 + self.signal if self.signal else self.exit_code
        return status or int(self._has_trouble)

    def take(self, place: int, kind: int, rank: int, data: bytes, number: int) -> None:
        node = self._plan.nodes[place]
        if kind in (streams.STDOUT, streams.STDERR):
            if sink := self._plan.sinks.get((kind, rank)):
                sink.write(data)
        elif kind == streams.GAP:
            say(f"srun: warning: {node}: its agent restarted; input is closed, output may be lost")
        elif kind == streams.ABORTED:
            self.was_stopped, self.job_is_ending = True, self.job_is_ending or bool(number)
            if not self._has_told_of_abort:
                self._has_told_of_abort = True
                say(f"srun: error: *** STEP {self._plan.label} ON {node} {as_text(data)} ***")
        elif rank in self._running:
            self._take_exit(place, rank, kind, _describe_exit(kind, data, number))

    def _take_exit(self, place: int, rank: int, kind: int, trouble: str) -> None:
        self._finish(rank)
        if kind == streams.NEVER_RAN and not self._launch_failure:
            self._launch_failure = f"node {self._plan.nodes[place]}: {trouble}"
        if trouble:
            self._has_trouble = True
            self._bad_exits.setdefault((place, trouble), []).append(rank)
        if len(self._running) == len(self._plan.places) - 1 and self._values.get("wait"):
            self._set_alarm(self._values["wait"], "CANCELLED", "its other tasks outlasted --wait")

    def _finish(self, rank: int) -> None:
        self._running.remove(rank)
        for kind in (streams.STDOUT, streams.STDERR):
            if sink := self._plan.sinks.get((kind, rank)):
                sink.flush()

    def report(self) -> None:
        """Tell of the exits since last time, together, and act on them."""
        for (place, trouble), ranks in self._bad_exits.items():
            say(f"srun: error: {self._plan.nodes[place]}: {_name_tasks(ranks)}: {trouble}")
        if self._bad_exits and self._running and not self.was_stopped:
            if self._launch_failure:
                self.stop(self._launch_failure, "FAILED")
            elif self._values.get("kill_on_bad_exit"):
                self.stop("a task failed, with --kill-on-bad-exit", "FAILED", signal.SIGTERM)
        self._bad_exits.clear()

    def step_ended(self, state: str, exit_code: int, number: int, cause: str) -> None:
        self.state, self.exit_code, self.signal, self.cause = state, exit_code, number, cause

    def lose(self, places: set[int]) -> None:
        """Nothing more will come from these nodes."""
        lost = [rank for rank in sorted(self._running) if self._plan.places[rank] in places]
        for rank in lost:
            self._finish(rank)
        if lost:
            self._has_trouble = True
            nodes = hostlist.fold(
                dict.fromkeys(self._plan.nodes[self._plan.places[r]] for r in lost)
            )
            why = self.cause or "the node has no record of them"
            say(f"srun: error: {nodes}: {_name_tasks(lost)}: lost: {why}")

    def unanswered(self, nodes: list[str]) -> None:
        cause = f"{hostlist.fold(nodes)}: the node's agent does not answer"
        self.stop(cause, "FAILED")
        raise Failure(f"Unable to start step {self._plan.label} on {cause}")

    def stop(self, cause: str, outcome: str, number: int = signal.SIGKILL) -> None:
        insist("stop_step", self._stop_order(cause, outcome, number))

    def _stop_order(self, cause: str, outcome: str, number: int) -> dict[str, object]:
        self.was_stopped, plan = True, self._plan
        step = {"job_id": plan.job_id, "attempt": plan.attempt, "step": plan.step}
        return step | {"cause": cause[:1000], "outcome": outcome, "signal": number}

    def listen_for_signals(self, limit_s: int | None) -> None:
        catch((signal.SIGINT,), self._interrupt)
        catch((signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT), self._terminate)
        catch((signal.SIGUSR1, signal.SIGUSR2), self._forward)
        catch((signal.SIGALRM,), lambda number: self.stop(*self._alarm, signal.SIGTERM))
        if limit_s:
            self._set_alarm(limit_s, "TIMEOUT", "it reached its time limit")

    def _set_alarm(self, seconds: float, outcome: str, cause: str) -> None:
        left_s = signal.getitimer(signal.ITIMER_REAL)[0]
        if not 0 < left_s < seconds:
            self._alarm = cause, outcome
            signal.setitimer(signal.ITIMER_REAL, min(seconds, _LONGEST_ALARM_S))

    def _interrupt(self, number: int) -> None:
        label, now = f"StepId={self._plan.label}", time.monotonic()
        is_meant = now - self._interrupted_at < 1 or "quit_on_interrupt" in self._values
        self._interrupted_at = now
        if "disable_status" in self._values and not is_meant:
            self._forward(number)
        elif self._interruptions:
            self._terminate(number)
        elif is_meant:
            self._interruptions = 1
            say(f"srun: sending Ctrl-C to {label}")
            self._stop_for_user(number, number)
        else:
            say("srun: interrupt (one more within 1 sec to abort)")
            if self._running:
                say(f"srun: {label} {_name_tasks(sorted(self._running))}: running")

    def _terminate(self, number: int) -> None:
        """Another Ctrl-C after this one means that srun itself is stuck."""
        if self._interruptions > 1 and number == signal.SIGINT:
            raise Interrupted(number)
        self._interruptions = 2
        say("srun: forcing job termination")
        self._stop_for_user(number, signal.SIGKILL)

    def _stop_for_user(self, caught: int, sent: int) -> None:
        order = self._stop_order(f"its srun got signal {caught}", "CANCELLED", sent)
        try:
            call_briefly("stop_step", order)
        except Unreachable:
            raise Interrupted(caught) from None

    def _forward(self, number: int) -> None:
        fields = {"job": str(self._plan.job_id), "step": self._plan.step, "signal": number}
        try:
            call_briefly("cancel_step", fields)
        except (Refused, Unreachable) as failure:
            cause = failure.message.splitlines()[0]
            say(f"srun: error: signal {number} was not passed on: {cause}")


def _describe_exit(kind: int, data: bytes, number: int) -> str:
    """Empty for success."""
    if kind == streams.NEVER_RAN:
        return as_text(data)
    if kind == streams.OUT_OF_MEMORY:
        return "Out Of Memory"
    if number < 0:
        return signal.strsignal(-number) or f"Signal {-number}"
    return f"Exited with exit code {number}" if number else ""


def _name_tasks(ranks: list[int]) -> str:
    if len(ranks) == 1:
        return f"task {ranks[0]}"
    return "tasks " + hostlist.fold(f"t{rank}" for rank in sorted(ranks)).strip("t[]")
