"""`scontrol why`: the schedulers' own ranks, limits and plans for one job, in plain words."""

from collections.abc import Iterator
from typing import Any

from ctld.commands.dependents import NEVER_SATISFIED
from ctld.commands.queueing import is_eligible, throttle_room
from ctld.commands.targets import job_label, live_jobs, parse_ref
from ctld.model.jobs import UNSET, Job, JobState
from ctld.policy.forecast import Diagnosis
from ctld.policy.wording import listed, plural
from ctld.queries.history import jobs_meant, title
from ctld.queries.narration import place, present, short_ref, when
from ctld.queries.registry import View, answers
from ctld.queries.standing import Standing
from ctld.queries.why_advice import changes_that_help
from ctld.queries.why_dependency import explain_dependency
from ctld.queries.why_limits import explain_block
from ctld.queries.why_nodes import Lines, NodeStory
from protocol.codec import record

MAX_JOBS_EXPLAINED = 10


@record
class FindJobs:
    job: str


@record
class Why:
    job_ids: tuple[int, ...]


@answers(FindJobs, "find_jobs")
def _find_jobs(view: View, query: FindJobs) -> list[int]:
    """The ids for `why`, which must know them before it sees the state. Of an array, what waits."""
    live = live_jobs(view.state, parse_ref(query.job))
    waiting = [job for job in live if job.state is JobState.PENDING]
    jobs = waiting[:MAX_JOBS_EXPLAINED] or jobs_meant(view, query.job, MAX_JOBS_EXPLAINED)
    return [job.id for job in jobs]


@answers(Why, "why", foresees=lambda query: query.job_ids[:MAX_JOBS_EXPLAINED])
def _why(view: View, query: Why) -> list[dict[str, Any]]:
    """Each line is a label, empty if it goes on from the line before, and a sentence."""
    ids = query.job_ids[:MAX_JOBS_EXPLAINED]
    jobs = (view.state.jobs.get(each) or view.history.finished_job(each) for each in ids)
    return [_explain(view, job) for job in jobs if job]


def _explain(view: View, job: Job) -> dict[str, Any]:
    waits = job.state is JobState.PENDING
    return {
        "job": job_label(job),
        "state": job.state.value,
        "summary": f"{title(job)} {present(job, view.now)}.",
        "lines": list(_whole_job(view, job)),
        "candidates": list(_candidates(view, job)) if waits else [],
    }


def _whole_job(view: View, job: Job) -> Lines:
    """What holds it back, whichever way it might run."""
    if job.outcome and job.outcome.reason == NEVER_SATISFIED and job.dependency:
        yield from explain_dependency(view, job)
    if job.state is not JobState.PENDING:
        return
    ref = short_ref(job)
    if job.hold:
        cause = f", because {job.hold_cause}" if job.hold_cause else ""
        if job.hold == "admin":
            yield "Held", f"by an administrator{cause}; only they can release it (JobHeldAdmin)."
        else:
            yield "Held", f"until you run `scontrol release {ref}`{cause} (JobHeldUser)."
    if job.begin_at:
        source = "set by --begin, or by the delay of an `after:` dependency"
        if job.attempt:
            source = "since it was requeued or put off"
        yield "Not before", f"{when(job.begin_at, view.now)}, {source} (BeginTime)."
        yield "", f"`scontrol update JobId={ref} StartTime=now` lifts that."
    if job.dependency:
        yield from explain_dependency(view, job)
    if not throttle_room(view.state, job):
        most = plural(view.state.arrays[job.array_id].throttle, "task")
        yield "Throttled", f"its array may run {most} at once, and does (JobArrayTaskLimit)."
        yield "", f"`scontrol update JobId={job.array_id} ArrayTaskThrottle=N` changes that."
        if job.is_array_record and view.state.pending_tasks.get(job.array_id):
            yield "", "Tasks that have been changed or requeued by themselves go before these."
    if job.barred:
        dropped = listed(f"QOS {qos} in {partition}" for partition, qos in job.barred)
        yield "Not tried", f"{dropped}: too many jobs were already submitted there."


def _candidates(view: View, job: Job) -> Iterator[dict[str, Any]]:
    assert view.forecast
    standings, plan = view.standings, view.forecast.starts.get(job.id)
    diagnoses = {each.route: each for each in view.forecast.diagnoses.get(job.id, ())}
    competes = is_eligible(job) and throttle_room(view.state, job) > 0
    each = zip(standings.with_factors([job])[job.id], standings.rank(job), strict=True)
    for (standing, factors), rank in each:
        route = standing.route
        lines = list(_verdict(view, job, standing, diagnoses.get(route) if competes else None))
        if competes:
            lines.insert(
                bool(lines), ("Queue", _place_in_queue(view, job, standing, rank, factors))
            )
        elif not lines:
            continue
        yield {
            "title": place(route),
            **route._asdict(),
            "reason": standing.reason,
            "rank": rank,
            "priority": standing.priority,
            "planned_start": plan.at if plan and plan.route == route else None,
            "lines": lines,
        }


def _place_in_queue(
    view: View, job: Job, standing: Standing, rank: int, factors: dict[str, float]
) -> str:
    if standing.outside:
        return "it goes last, and gains no age, until it fits within your limits."
    where = f"number {rank:,} in line for {standing.route.partition}"
    terms = job.spec.terms
    if terms.priority != UNSET:
        return f"{where}, with priority {standing.priority} (set by an administrator)."
    parts = [
        f"{name.replace('_', ' ')} {round(value, 1):.12g}"
        for name, value in factors.items()
        if round(value, 1) and ":" not in name
    ]
    if not (parts and view.state.cluster.config.priority.multifactor):
        return f"{where}, by order of arrival{' and --nice' if terms.nice else ''}."
    return f"{where}, with priority {standing.priority} ({listed(parts)})."


def _verdict(view: View, job: Job, standing: Standing, diagnosis: Diagnosis | None) -> Lines:
    assert view.forecast
    story = diagnosis and NodeStory(view, job, diagnosis, standing.limit_s)
    if standing.block:
        yield from explain_block(view, standing, standing.block)
        if story and diagnosis and not diagnosis.enough_in_service:
            yield from story.nodes()
    elif story and story.victims:
        yield from story.preemption(standing.reason)
        return
    elif story:
        yield "Why", f"{story.obstacle()} [{standing.reason}]"
        yield from story.nodes()
        yield from story.jobs_in_way()
        yield from story.start(view.forecast.starts.get(job.id))
    if story and diagnosis and not diagnosis.starts_now:
        for at, line in enumerate([*changes_that_help(view, job, diagnosis), *story.repair()]):
            yield "" if at else "To start sooner", line
