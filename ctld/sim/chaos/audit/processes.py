"""What really ran on the hosts, set against what the log says of it."""

from collections.abc import Callable, Iterable

from ctld.agent.launcher.orders import Exited, RunId, Spawn
from ctld.agent.runs import BATCH
from ctld.model.job_events import Ended
from ctld.model.jobs import JobState, Outcome
from ctld.sim.chaos.audit.ledger import Job, Run
from ctld.sim.chaos.audit.violation import Findings, Violation

_LONGEST_KILLING_S = 2.5


class Processes:
    def __init__(self, steady_clock: Callable[[], float]) -> None:
        self.is_clock_sound = True  # The controller's.
        self._clock = steady_clock
        self._spawned_at: dict[RunId, float] = {}  # These two are of the script.
        self._ran_s: dict[RunId, float] = {}
        self._ordered: dict[RunId, Job] = {}  # Every attempt that the log has started.
        self._over: set[RunId] = set()  # Those that it has ended.
        self._tasks: dict[RunId, dict[str, Exited | None]] = {}  # The users' own.
        self._excused: set[str] = set()

    def excuse(self, nodes: Iterable[str]) -> None:
        """These have had a fault that may cost them their jobs. On any other node, none may."""
        self._excused.update(nodes)

    def _is_excused(self, run: Run) -> bool:
        return any(share.node in self._excused for share in run.shares)

    def ordered(self, job: Job) -> None:
        self._ordered[job.id, job.attempt] = job

    def spawned(self, spawn: Spawn, nodes: tuple[str, ...]) -> Findings:
        job, tasks = self._ordered.get(spawn.run), self._tasks.setdefault(spawn.run, {})
        what = f"{spawn.task} of job {spawn.run[0]}, attempt {spawn.run[1]}"
        if spawn.task in tasks:
            yield Violation("no attempt runs twice", what)
        tasks[spawn.task] = None
        if spawn.task == BATCH:
            self._spawned_at[spawn.run] = self._clock()
        if job is None or job.run is None:
            yield Violation("only what the log has started runs", what)
            return
        # The order may have been on its way to a host that was then given up for lost.
        if spawn.run in self._over and not self._is_excused(job.run):
            yield Violation("only what the log has started runs", f"{what}, which had ended")
        is_own = job.spec.options.wckey.encode() in (spawn.script or b"").split()
        is_right = spawn.task != BATCH or (is_own and job.run.shares[0].node in nodes)
        if not (is_right and spawn.identity and spawn.identity[0] == job.spec.origin.uid):
            yield Violation("a job runs its own script, as its owner, on its node", what)

    def exited(self, exited: Exited) -> None:
        if exited.task in (tasks := self._tasks.get(exited.run, {})):
            tasks[exited.task] = exited
        if exited.task == BATCH:
            self._ran_s[exited.run] = self._clock() - self._spawned_at[exited.run]

    def ended(self, job: Job, run: Run, event: Ended, at: float) -> Findings:
        key, outcome = (job.id, job.attempt), event.outcome
        self._over.add(key)
        tasks, what = self._tasks.get(key, {}), f"job {job.id} is logged as {outcome.state}"
        script, is_lost = tasks.get(BATCH), outcome.state is JobState.NODE_FAIL
        if not self._is_excused(run):
            if is_lost:
                yield Violation("jobs outlive the controller and the agent", what)
            if None in tasks.values():
                yield Violation("resources are freed only when a job is gone", f"{what}, and runs")
            longest_s = max((run.limit_s, *run.earlier_limits_s)) + _LONGEST_KILLING_S
            if self._ran_s.get(key, 0) > longest_s and not (run.was_suspended or run.stop):
                yield Violation("time limits hold", f"{what} after {self._ran_s[key]} s")
        if run.stop:
            return
        if is_lost and not outcome.cause:
            yield Violation("only the leader stops a job", f"{what}, though no node failed")
        if outcome.state is JobState.TIMEOUT:
            shortest_s = min((run.limit_s, *run.earlier_limits_s))
            if at - run.started_at < shortest_s - 0.1 and self.is_clock_sound:
                yield Violation("time limits hold", f"{what} too soon")
        elif not (is_lost or _agree(outcome, script)):
            yield Violation("a job keeps its exit status", f"{what} {outcome[1:3]} after {script}")
        has_run = BATCH in tasks and not (script and script.failure)
        if event.requeue and not (is_lost and (job.spec.options.requeue or not has_run)):
            yield Violation("a job runs again only if it may", f"{what}, and requeued")


def _agree(outcome: Outcome, exited: Exited | None) -> bool:
    if exited is None:
        return False
    has_failed = exited.code or exited.signal or exited.failure
    state = JobState.FAILED if has_failed else JobState.COMPLETED
    if exited.run_usage[3]:
        state = JobState.OUT_OF_MEMORY
    return outcome[:3] == (state, exited.code, exited.signal)
