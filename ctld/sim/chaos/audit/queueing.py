"""Which jobs are in the queue, and in which place."""

from collections import Counter

from ctld.model.job_events import Queued
from ctld.model.queue import JOINED
from ctld.sim.chaos.audit import limits
from ctld.sim.chaos.audit.ledger import Job, Ledger
from ctld.sim.chaos.audit.violation import Findings, Violation


def check_queue(ledger: Ledger) -> Findings:
    """For the end of a command, by which its consequences have all been drawn."""
    running = Counter(job.array_id for job, _ in ledger.runs())
    offered, waiting = Counter[int](), Counter[int]()
    for job in ledger.jobs.values():
        if bool(job.lanes) != job.is_eligible:
            yield Violation("just the eligible jobs are queued", f"job {job.id}")
        if job.lanes:
            offered[job.family] += job.may_start
            waiting[job.family] += len(job.tasks) or 1
    for family, count in waiting.items():
        throttle = ledger.throttles.get(family)
        due = min(count, max(0, throttle - running[family])) if throttle else count
        if offered[family] < due:
            detail = f"{offered[family]} of job {family} may start, where {due} should"
            yield Violation("just the eligible jobs are queued", detail)


def check_joining(ledger: Ledger, job: Job, event: Queued, seq: int) -> Findings:
    """A job joins at the back. Under OVER_LIMIT_LAST it does so only if its user has room."""
    joined = {lane.route for lane in job.lanes if lane.standing == JOINED}
    over_limit_last = "OVER_LIMIT_LAST" in ledger.config.priority.flags
    for lane in event.lanes:
        if lane.standing != JOINED or lane.route in joined:
            continue
        was_outside = over_limit_last and any(old.route == lane.route for old in job.lanes)
        if lane.ticket != seq and (was_outside or not (job.lanes or job.array_id)):
            yield Violation("a job joins at the back", f"job {job.id} took place {lane.ticket}")
        if over_limit_last:
            for cap in limits.caps(ledger, lane.route):
                if cap.name == "MaxJobsPerUser" and _jobs_ahead(ledger, job, cap) >= cap.value:
                    yield Violation("jobs over a user's limit go last", f"job {job.id} joined")


def _jobs_ahead(ledger: Ledger, job: Job, cap: limits.Cap) -> int:
    joined = sum(
        any(lane.standing == JOINED and cap.covers(lane.route) for lane in other.lanes)
        for other in ledger.jobs.values()
        if other.id != job.id
    )
    return joined + limits.used(ledger, cap)


def check_outsiders(ledger: Ledger) -> Findings:
    """A user with nothing running or joined has room for a job, unless it is too large alone."""
    busy = {
        job.spec.terms.user
        for job in ledger.jobs.values()
        if job.run or any(lane.standing == JOINED for lane in job.lanes)
    }
    for job in ledger.jobs.values():
        is_throttled = ledger.throttles.get(job.array_id)
        for lane in job.lanes if job.spec.terms.user not in busy and not is_throttled else ():
            if all(cap.name != "MaxTRESPerUser" for cap in limits.caps(ledger, lane.route)):
                yield Violation(
                    "no job waits for nothing", f"job {job.id} is kept out of the queue"
                )
