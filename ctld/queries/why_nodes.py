"""Puts backfill's diagnosis of one candidate into words."""

from collections.abc import Iterator

from ctld.commands.targets import job_label
from ctld.model.holdings import FOREVER
from ctld.model.jobs import NO_LIMIT, Job
from ctld.policy.forecast import Diagnosis, PlannedStart
from ctld.policy.wording import duration, listed, plural, roughly
from ctld.queries.registry import View
from protocol import hostlist
from protocol.values import format_instant

Lines = Iterator[tuple[str, str]]

_TIME_TO_TYPE_S = 15  # A gap shrinks while the user acts on the advice.
_JOBS_TOLD = 5
_REQUIREMENTS = {
    "nodelist": ("--nodelist", "drop --nodelist (-w)"),
    "exclude": ("--exclude", "exclude fewer nodes"),
    "reservation": ("keeping inside its reservation", ""),
    "features": ("--constraint", "relax --constraint"),
    "cpu": ("its need for CPUs", "ask for fewer CPUs on a node"),
    "mem": ("its need for memory", "ask for less memory"),
}


class NodeStory:
    def __init__(self, view: View, job: Job, diagnosis: Diagnosis, limit_s: int) -> None:
        self._view, self._job, self._found, self._limit_s = view, job, diagnosis, limit_s

    def obstacle(self) -> str:
        """For a candidate that no limit stops."""
        found = self._found
        if found.starts_now:
            return "nothing: there is room for it, and it is about to start."
        if not found.enough_in_service:
            return self._out_of_service()
        if found.would_delay:
            return (
                f"there is room for it now, but with its time limit ({duration(self._limit_s)}) it"
                f" could delay {self._waiting(found.would_delay)}, which is ahead of it."
            )
        if found.running_in_way:
            return "the nodes that could run it are too busy with other jobs."
        if found.planned_ahead:
            return "the nodes that could run it are kept for jobs ahead of it."
        return "it cannot be fitted in before the nodes or its limits are needed for other work."

    def _out_of_service(self) -> str:
        found = self._found
        if not (found.drained or found.down):
            return f"the nodes that it needs are set aside by {self._reservations()}."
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
            yield "", f"{_requirement(name)[0]} rules out {plural(count, 'node')}."
        if found.drained:
            why = self._reasons(found.drained)
            yield "", f"{_some(found.drained)} drained: closed to new jobs until resumed{why}."
        if found.down:
            yield "", f"{_some(found.down)} down or not answering{self._reasons(found.down)}."
        if found.reserved:
            yield "", f"{_some(found.reserved)} set aside by {self._reservations()}."
        if found.busy:
            yield "", f"{_some(found.busy)} busy with other jobs."
        if found.ready:
            yield "", f"{_some(found.ready)} free enough for it now."

    def _reasons(self, nodes: str) -> str:
        status = self._view.state.cluster.node_status
        reasons = {status[name].reason: None for name in hostlist.expand(nodes) if name in status}
        return f" ({listed(filter(None, reasons))})" if any(reasons) else ""

    def _reservations(self) -> str:
        known = self._view.state.cluster.reservations
        spans = [
            f"reservation {name} ({format_instant(each.starts_at)} to"
            f" {format_instant(each.ends_at)})"
            for name in self._found.reservations_in_way
            if (each := known.get(name))
        ]
        return listed(spans) or "a reservation"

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
            "with no time limit" if free_at == FOREVER else f"until {self._when(free_at)} at most"
        )
        return f"{subject} runs {until}"

    def _waiting(self, job_id: int) -> str:
        job, forecast = self._view.state.jobs.get(job_id), self._view.forecast
        plan = forecast.starts.get(job_id) if forecast else None
        subject = f"job {job_label(job)[:40]} of {job.spec.terms.user}" if job else f"job {job_id}"
        return f"{subject} (planned for {format_instant(plan.at)})" if plan and plan.at else subject

    def _when(self, at: float) -> str:
        return f"{format_instant(at)} (in {roughly(at - self._view.now)})"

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
            yield "Start", "unknown: it waits for a job that has no time limit."
        elif kept:
            yield "Start", f"planned for {self._when(own.at)} on {own.nodes}."
            yield "", "It moves up if jobs end early, and back if another overtakes it."
        else:
            yield (
                "Start",
                f"about {self._when(own.at)} on {own.nodes}, but that is not kept for it.",
            )

    def advice(self, ref: str) -> Iterator[str]:
        found, shape = self._found, self._job.spec.shape
        if found.starts_now:
            return
        fitting_s = (found.fitting_limit_s - _TIME_TO_TYPE_S) // 60 * 60
        if fitting_s > 0:
            limit = duration(fitting_s)
            yield (
                f"with a time limit of {limit} or less it would start now:"
                f" `scontrol update JobId={ref} TimeLimit={limit}`."
            )
        elif self._limit_s == NO_LIMIT:
            yield "give it a time limit (--time), so that it can be fitted into gaps."
        if not found.enough_in_service and (found.drained or found.down):
            nodes = ",".join(filter(None, (found.drained, found.down)))
            yield f"ask an administrator when {nodes} will be back."
        options = [_requirement(name)[1] for name, _ in found.ruled_out]
        if shape.exclusive and found.busy and found.enough_in_service:
            options.append("drop --exclusive")
        if found.ready and found.nodes_needed > len(hostlist.expand(found.ready)):
            options.append("ask for fewer nodes")
        if any(options):
            yield f"more nodes could run it if you {listed(filter(None, options), 'or')}."
        elif found.busy and fitting_s <= 0:
            yield "a smaller job or a shorter time limit is more likely to fit into a gap."


def _requirement(name: str) -> tuple[str, str]:
    return _REQUIREMENTS.get(name) or (f"its need for {name}", f"ask for fewer of {name}")


def _some(nodes: str) -> str:
    count = len(hostlist.expand(nodes))
    return f"{nodes} is" if count == 1 else f"{count:,} nodes ({nodes[:200]}) are"
