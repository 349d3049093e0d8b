"""Puts backfill's diagnosis of one candidate into words."""

from collections.abc import Iterator

from ctld.commands.targets import job_label
from ctld.model.holdings import FOREVER
from ctld.model.jobs import NO_LIMIT, UNSET, Job
from ctld.model.reservations import Reservation
from ctld.policy.forecast import Diagnosis, PlannedStart
from ctld.policy.wording import duration, listed, plural
from ctld.queries.narration import when
from ctld.queries.registry import View
from protocol import hostlist
from protocol.instants import marked

Lines = Iterator[tuple[str, str]]

_HOST_LIST_CHARACTERS = 200
_JOBS_TOLD = 5
_REQUIREMENTS = {
    "nodelist": "--nodelist",
    "exclude": "--exclude",
    "reservation": "keeping inside its reservation",
    "features": "--constraint",
    "cpu": "its need for CPUs",
    "mem": "its need for memory",
}


class NodeStory:
    def __init__(self, view: View, job: Job, diagnosis: Diagnosis, limit_s: int) -> None:
        self._view, self._job, self._found, self._limit_s = view, job, diagnosis, limit_s
        self.victims = [
            (job_id, run.stopped_at + run.stop.grace_s)
            for job_id, run in view.state.cluster.runs.items()
            if run.stop and run.stop.for_job == job.id
        ]

    def preemption(self, reason: str) -> Lines:
        jobs, now = self._view.state.jobs, self._view.now
        victims = listed(f"job {job_label(jobs[job_id])}" for job_id, _ in self.victims)
        yield "Why", f"room is being made for it, by preempting {victims}. [{reason}]"
        grace_ends_at = max(at for _, at in self.victims)
        grace = f" The grace time lasts until {when(grace_ends_at, now)}."
        yield "Start", f"as soon as that is done.{grace if grace_ends_at > now else ''}"

    def obstacle(self) -> str:
        """For a candidate that no limit stops."""
        found = self._found
        if found.starts_now:
            return "nothing: there is room for it, and it is about to start."
        if not found.enough_in_service:
            return self._out_of_service()
        if found.would_delay:
            return (
                f"there is room for it now, but {self._with_its_limit()} it"
                f" could delay {self._waiting(found.would_delay)}, which is ahead of it."
            )
        if found.running_in_way:
            return "the nodes that could run it are too busy with other jobs."
        if found.planned_ahead:
            return "the nodes that could run it are kept for jobs ahead of it."
        return "it cannot be fitted in before the nodes or its limits are needed for other work."

    def _with_its_limit(self) -> str:
        if self._limit_s == NO_LIMIT:
            return "with no time limit"
        whose = "the default" if self._job.spec.terms.limit_s == UNSET else "its"
        return f"with {whose} time limit ({duration(self._limit_s)})"

    def _out_of_service(self) -> str:
        found, now = self._found, self._view.now
        if not (found.drained or found.down):
            if all(each.starts_at > now for each in self._reservations()):
                return f"{self._with_its_limit()} it could run into {self._reserved_spans()}."
            return f"the nodes that it needs are set aside by {self._reserved_spans()}."
        states = ["drained"] * bool(found.drained) + ["down"] * bool(found.down)
        states += ["reserved"] * bool(found.reserved)
        return (
            f"nodes that it needs are out of service ({listed(states, 'or')})."
            " Waiting for other jobs to end will not help."
        )

    def nodes(self) -> Lines:
        found = self._found
        total = plural(found.partition_nodes, "node")
        yield "Nodes", f"it needs {found.nodes_needed:,} of the {total} in {found.route.partition}."
        for name, count in found.ruled_out:
            requirement = _REQUIREMENTS.get(name, f"its need for {name}")
            yield "", f"{requirement} rules out {plural(count, 'node')}."
        if found.drained:
            why = self._reasons(found.drained)
            yield "", f"{_some(found.drained)} drained: closed to new jobs until resumed{why}."
        if found.down:
            yield "", f"{_some(found.down)} down or not answering{self._reasons(found.down)}."
        if found.reserved:
            names = listed(found.reservations_in_way)
            yield "", f"{_some(found.reserved)} set aside, now or within its time limit ({names})."
        if found.busy:
            yield "", f"{_some(found.busy)} busy with other jobs."
        if found.ready:
            yield "", f"{_some(found.ready)} free enough for it now."

    def _reasons(self, nodes: str) -> str:
        status = self._view.state.cluster.node_status
        reasons = {status[name].reason: None for name in hostlist.expand(nodes) if name in status}
        return f" ({listed(filter(None, reasons))})" if any(reasons) else ""

    def _reservations(self) -> list[Reservation]:
        known = self._view.state.cluster.reservations
        found = [known[name] for name in self._found.reservations_in_way if name in known]
        return sorted(found, key=lambda each: each.starts_at)

    def _reserved_spans(self) -> str:
        return listed(
            f"reservation {each.name} ({marked(each.starts_at)} to {marked(each.ends_at)})"
            for each in self._reservations()
        )

    def jobs_in_way(self) -> Lines:
        found, jobs = self._found, self._view.state.jobs
        running = [jobs[each] for each in found.running_in_way if each in jobs]
        lines = [self._running(job) for job in running[:_JOBS_TOLD]]
        if more := running[_JOBS_TOLD:]:
            lines.append(f"also running: {', '.join(map(job_label, more))}")
        ahead = [each for each in found.planned_ahead if each in jobs]
        lines += [f"{self._waiting(each)} is ahead of it" for each in ahead[:_JOBS_TOLD]]
        if further := ahead[_JOBS_TOLD:]:
            lines.append(f"also ahead: {', '.join(job_label(jobs[each])[:40] for each in further)}")
        for at, line in enumerate(lines):
            yield "" if at else "In its way", line + "."

    def _running(self, job: Job) -> str:
        subject = f"job {job_label(job)} of {job.spec.terms.user}"
        if job.run is None:
            return f"{subject} has just been requeued"
        if job.run.suspended_at is not None:
            return f"{subject} is suspended, and keeps its memory"
        free_at = self._view.state.cluster.free_at(job.run)
        until = (
            "with no time limit"
            if free_at == FOREVER
            else f"until {when(free_at, self._view.now)} at most"
        )
        return f"{subject} runs {until}"

    def _waiting(self, job_id: int) -> str:
        job, forecast = self._view.state.jobs.get(job_id), self._view.forecast
        plan = forecast.starts.get(job_id) if forecast else None
        subject = f"job {job_label(job)[:40]} of {job.spec.terms.user}" if job else f"job {job_id}"
        return f"{subject} (planned for {marked(plan.at)})" if plan and plan.at else subject

    def start(self, plan: PlannedStart | None) -> Lines:
        """`plan` is the job's one planned start, which may be by another route."""
        found = self._found
        kept = plan is not None and plan.route == found.route
        own = plan if kept else found.earliest
        if found.starts_now:
            return
        if own is None:
            yield "Start", "no estimate is possible until that changes."
        elif own.at is None:
            yield "Start", f"unknown: it waits for {self._endless()}."
        elif kept:
            yield "Start", f"planned for {when(own.at, self._view.now)} on {own.nodes}."
            yield "", "It moves up if jobs end early, and back if another overtakes it."
        else:
            yield (
                "Start",
                f"about {when(own.at, self._view.now)} on {own.nodes}; that is not kept for it.",
            )

    def _endless(self) -> str:
        runs = self._view.state.cluster.runs
        awaited = (runs[each] for each in self._found.running_in_way if each in runs)
        if any(run.suspended_at is not None for run in awaited):
            return "a suspended job, until an administrator resumes or cancels it"
        return "a job that has no time limit"

    def repair(self) -> Iterator[str]:
        found = self._found
        if not found.enough_in_service and (found.drained or found.down):
            nodes = ",".join(filter(None, (found.drained, found.down)))
            yield f"ask an administrator when {_abridged(nodes)} will be back."


def _some(nodes: str) -> str:
    count = len(hostlist.expand(nodes))
    return f"{nodes} is" if count == 1 else f"{count:,} nodes ({_abridged(nodes)}) are"


def _abridged(nodes: str) -> str:
    """Cut between two names or ranges, since part of one would name another node."""
    if len(nodes) <= _HOST_LIST_CHARACTERS:
        return nodes
    start = nodes[:_HOST_LIST_CHARACTERS].rpartition(",")[0]
    return f"{start},...{']' * (start.count('[') - start.count(']'))}".removeprefix(",")
