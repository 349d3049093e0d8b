"""What really ran on the hosts, set against what the log says of it."""

from collections.abc import Iterable

from ctld.agent.launcher.orders import Exited, RunId, Spawn
from ctld.model.job_events import Ended
from ctld.model.jobs import JobState, Outcome
from ctld.sim.chaos.audit.ledger import Job, Run
from ctld.sim.chaos.audit.violation import Findings, Violation


class Processes:
    def __init__(self) -> None:
        self._ordered: dict[RunId, Job] = {}  # Every attempt that the log has started.
        self._logged_ends: dict[RunId, JobState] = {}
        self._spawned: set[RunId] = set()
        self._exits: dict[RunId, Exited] = {}
        self._excused: set[str] = set()

    def excuse(self, nodes: Iterable[str]) -> None:
        """These have had a fault that may cost them their jobs. On any other node, none may."""
        self._excused.update(nodes)

    def ordered(self, job: Job) -> None:
        self._ordered[job.id, job.attempt] = job

    def spawned(self, spawn: Spawn, nodes: tuple[str, ...]) -> Findings:
        what, job = "attempt {1} of job {0}".format(*spawn.run), self._ordered.get(spawn.run)
        if spawn.run in self._spawned:
            yield Violation("no attempt runs twice", what)
        self._spawned.add(spawn.run)
        if job is None or job.run is None:
            yield Violation("only what the log has started runs", what)
            return
        # The order may have been on its way to a host that was then given up for lost.
        if self._logged_ends.get(spawn.run) and not self._is_excused(job.run):
            yield Violation("only what the log has started runs", f"{what} had ended")
        is_own = job.spec.options.wckey.encode() in (spawn.script or b"").split()
        uid = spawn.identity and spawn.identity[0]
        if not (is_own and uid == job.spec.origin.uid and job.run.shares[0].node in nodes):
            yield Violation("a job runs its own script, as its owner, on its node", what)

    def exited(self, exited: Exited) -> None:
        self._exits[exited.run] = exited

    def _is_excused(self, run: Run) -> bool:
        return any(share.node in self._excused for share in run.shares)

    def ended(self, job: Job, run: Run, event: Ended) -> Findings:
        key, outcome = (job.id, job.attempt), event.outcome
        self._logged_ends[key] = outcome.state
        exited, what = self._exits.get(key), f"job {job.id} is logged as {outcome.state}"
        if outcome.state is JobState.NODE_FAIL or (run.stop and self._is_excused(run)):
            if not self._is_excused(run):
                yield Violation("jobs outlive the controller and the agent", what)
        elif key in self._spawned and not exited and not self._is_excused(run):
            yield Violation("resources are freed only when a job is gone", f"{what}, and runs")
        elif not run.stop and not _agree(outcome, exited):
            yield Violation("a job keeps its exit status", f"{what} {outcome[1:3]} after {exited}")
        if event.requeue and not (run.stop or outcome.state is JobState.NODE_FAIL):
            yield Violation("a job runs again only for a reason", what)
        if event.requeue and not job.spec.options.requeue and not run.stop:
            has_run = key in self._spawned and not (exited and exited.failure)
            if has_run:
                yield Violation("a job runs again only for a reason", f"{what} with Requeue=0")


def _agree(outcome: Outcome, exited: Exited | None) -> bool:
    if outcome.state is JobState.TIMEOUT:
        return True
    if exited is None:
        return False
    state = (
        JobState.FAILED if exited.code or exited.signal or exited.failure else JobState.COMPLETED
    )
    if exited.run_usage[3]:
        state = JobState.OUT_OF_MEMORY
    return outcome[:3] == (state, exited.code, exited.signal)
