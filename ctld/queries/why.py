"""`scontrol why`: the schedulers' own ranks, limits and plans for one job, in plain words."""

from collections.abc import Iterator
from typing import Any

from ctld.commands.dependents import NEVER_SATISFIED
from ctld.commands.queueing import is_eligible, throttle_room
from ctld.commands.targets import job_label
from ctld.model.jobs import UNSET, Job, JobState
from ctld.model.limits import Measure
from ctld.policy.forecast import Diagnosis
from ctld.policy.limits import WALL, Block
from ctld.policy.wording import describe_block, duration, listed, plural, roughly
from ctld.queries.history import jobs_meant, title
from ctld.queries.narration import place, present, short_ref
from ctld.queries.registry import View, answers
from ctld.queries.standing import Standing
from ctld.queries.why_dependency import explain_dependency
from ctld.queries.why_nodes import Lines, NodeStory
from protocol.codec import record
from protocol.values import format_instant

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
    jobs = jobs_meant(view, query.job, 100_000)
    waiting = [job for job in jobs if job.state is JobState.PENDING]
    return [job.id for job in (waiting or jobs)[:MAX_JOBS_EXPLAINED]]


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
        when = f"{format_instant(job.begin_at)} (in {roughly(job.begin_at - view.now)})"
        yield "Not before", f"{when}, its begin time (BeginTime)."
        yield "", f"`scontrol update JobId={ref} StartTime=now` lifts that."
    if job.dependency:
        yield from explain_dependency(view, job)
    if not throttle_room(view.state, job):
        most = plural(view.state.arrays[job.array_id].throttle, "task")
        yield "Throttled", f"its array may run {most} at once, and does (JobArrayTaskLimit)."
        yield "", f"`scontrol update JobId={job.array_id} ArrayTaskThrottle=N` changes that."
    if job.barred:
        dropped = listed(f"QOS {qos} in {partition}" for partition, qos in job.barred)
        yield "Not tried", f"{dropped}: too many jobs were already submitted there."


def _candidates(view: View, job: Job) -> Iterator[dict[str, Any]]:
    assert view.forecast
    standings, plan = view.standings, view.forecast.starts.get(job.id)
    diagnoses = {each.route: each for each in view.forecast.diagnoses.get(job.id, ())}
    competes = is_eligible(job) and throttle_room(view.state, job) > 0
    each = zip(standings.candidates(job), standings.rank(job), standings.factors(job), strict=True)
    for standing, rank, factors in each:
        route = standing.route
        lines = list(_verdict(view, job, standing, diagnoses.get(route) if competes else None))
        if is_eligible(job):
            lines.insert(bool(lines), ("Queue", _place_in_queue(job, standing, rank, factors)))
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


def _place_in_queue(job: Job, standing: Standing, rank: int, factors: dict[str, float]) -> str:
    if standing.outside:
        return "it goes last, and gains no age, until it fits within your limits."
    where = f"number {rank:,} in line for {standing.route.partition}"
    parts = [
        f"{name.replace('_', ' ')} {value:.0f}"
        for name, value in factors.items()
        if round(value) and ":" not in name
    ]
    if job.spec.terms.priority != UNSET:
        parts = ["set by an administrator"]
    made_of = listed(parts) or "ties go by order of arrival"
    return f"{where}, with priority {standing.priority} ({made_of})."


def _verdict(view: View, job: Job, standing: Standing, diagnosis: Diagnosis | None) -> Lines:
    assert view.forecast
    story = diagnosis and NodeStory(view, job, diagnosis, standing.limit_s)
    advice: list[str] = []
    if block := standing.block:
        words = describe_block(view.state.cluster, standing.route, block)
        yield "Why", f"{words}. [{block.reason}]"
        if sharing := _sharing_the_limit(view, block):
            yield "In its way", f"running under the same limit: {listed(sharing)}."
        advice += _past_the_block(job, block)
        if story and diagnosis and not diagnosis.enough_in_service:
            yield from story.nodes()
    elif story:
        yield "Why", f"{story.obstacle()} [{standing.reason}]"
        yield from story.nodes()
        yield from story.jobs_in_way()
        yield from story.start(view.forecast.starts.get(job.id))
        advice += story.advice(short_ref(job))
    for at, line in enumerate(advice):
        yield "" if at else "To start sooner", line


def _sharing_the_limit(view: View, block: Block) -> list[str]:
    cluster, cap = view.state.cluster, block.cap
    if not block.used or (cap and block.wanted > cap.value):
        return []
    found = []
    for job_id, run in cluster.runs.items():
        in_scope = cap is None or cap.scope in cluster.bounds(run.route).scopes
        counted = cap.tres if cap else block.scarce
        if in_scope and (counted in ("jobs", WALL) or dict(run.tres).get(counted)):
            found.append(f"job {job_label(view.state.jobs[job_id])}")
    return found


def _past_the_block(job: Job, block: Block) -> Iterator[str]:
    cap, update = block.cap, f"scontrol update JobId={short_ref(job)}"
    if block.scarce == WALL and block.room >= 60:
        limit = duration(block.room // 60 * 60)
        yield f"a time limit of {limit} would do: `{update} TimeLimit={limit}`."
    elif cap and cap.limit.measure is Measure.USED_MINUTES:
        yield "this budget frees up only as past usage decays, or if an administrator raises it."
    elif block.reason == "Licenses" or (cap and block.used and block.wanted <= cap.value):
        yield "it can start once enough of those jobs have ended."
        if cap and cap.scope.qos == cap.setter and cap.setter in job.spec.terms.qos:
            yield f"if you have a second QOS, `{update} QOS=A,B` uses whichever has room."
    elif cap or block.reason == "PartitionNodeLimit":
        yield "as it is, it can never start here. Change its size, its partition or its QOS."
    elif block.reason != "Reservation":
        yield f"ask an administrator, or try elsewhere: `{update} Partition=NAME`."
