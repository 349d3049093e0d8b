"""Whether the dependency that a user typed has been met, going by how jobs really ended."""

from ctld.model.job_events import Ended, Started, TasksCancelled
from ctld.model.jobs import JobState
from ctld.sim.chaos.audit.ledger import Job, Ledger
from ctld.sim.chaos.audit.violation import Findings, Violation


class Outcomes:
    """A term stays met though its job is requeued later, so all that ever held is kept."""

    def __init__(self) -> None:
        self._held: set[tuple[str, int]] = set()
        self._completed_tasks: set[tuple[int, int]] = set()
        self._failed: dict[int, set[int]] = {}  # By family, those whose last end was not a success.

    def note(self, ledger: Ledger, job: Job, event: Started | Ended | TasksCancelled) -> None:
        """`job` is as it was before the event, and `ledger` as it is after."""
        self._held.add(("after", job.family))
        if isinstance(event, Started) or (isinstance(event, Ended) and event.requeue):
            return
        failed = self._failed.setdefault(job.family, set())
        if event.outcome.state is JobState.COMPLETED:
            failed.discard(event.job_id)
            self._completed_tasks.update((job.family, task) for task in job.tasks)
        else:
            failed.add(event.job_id)
        if all(other.family != job.family for other in ledger.jobs.values()):
            kinds = ("afterany", "afternotok") if failed else ("afterany", "afterok", "aftercorr")
            self._held.update((kind, job.family) for kind in kinds)

    def check_start(self, ledger: Ledger, job: Job) -> Findings:
        typed = job.spec.options.comment
        if typed == "singleton" and not job.attempt:
            for other in ledger.jobs.values():
                is_namesake = (other.spec.name, other.spec.origin.uid) == (
                    job.spec.name,
                    job.spec.origin.uid,
                )
                if is_namesake and other.family < job.family and not other.attempt:
                    yield Violation("dependencies hold", f"job {job.id} is no singleton")
        if typed in ("", "singleton") or job.attempt:
            return
        met = [self._is_met(job, *term.split(":")) for term in typed.replace("?", ",").split(",")]
        if not (any if "?" in typed else all)(met):
            yield Violation("dependencies hold", f"job {job.id} started before {typed}")

    def _is_met(self, job: Job, kind: str, target: str) -> bool:
        by_task = {(int(target), task) for task in job.tasks} if kind == "aftercorr" else set()
        return (kind, int(target)) in self._held or bool(by_task & self._completed_tasks)
