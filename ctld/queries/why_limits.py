"""Puts into words a limit or a closed route that stops one candidate, and what ends the wait."""

from collections.abc import Iterator

from ctld.commands.targets import job_label
from ctld.model.holdings import FOREVER
from ctld.model.jobs import Route, Run
from ctld.model.limits import Measure, counts_of
from ctld.policy.limits import Block
from ctld.policy.wording import describe_block, duration, listed
from ctld.queries.narration import when
from ctld.queries.registry import View
from ctld.queries.standing import Standing
from ctld.queries.why_nodes import Lines


def explain_block(view: View, standing: Standing, block: Block) -> Lines:
    route = standing.route
    words = describe_block(view.state.cluster, route, block, standing.limit_s)
    yield "Why", f"{words}. [{block.reason}]"
    sharing = _sharing_the_limit(view, block)
    if sharing:
        labels = (f"job {job_label(view.state.jobs[job_id])}" for job_id, _ in sharing)
        yield "In its way", f"running under the same limit: {listed(labels)}."
    for at, line in enumerate(_prospect(view, route, block, sharing)):
        yield "" if at else "Start", line


def _counted(block: Block) -> str:
    return block.cap.tres if block.cap else block.scarce


def _sharing_the_limit(view: View, block: Block) -> list[tuple[int, Run]]:
    """The soonest to end first."""
    cluster, cap = view.state.cluster, block.cap
    if not block.used or (cap and block.wanted > cap.value):
        return []
    found = [
        (job_id, run)
        for job_id, run in cluster.runs.items()
        if (cap is None or cap.scope in cluster.bounds(run.route).scopes)
        and (_counted(block) == "wall" or counts_of(run.tres).get(_counted(block)))
    ]
    return sorted(found, key=lambda each: cluster.free_at(each[1]))


def _prospect(
    view: View, route: Route, block: Block, sharing: list[tuple[int, Run]]
) -> Iterator[str]:
    cap = block.cap
    reservation = view.state.cluster.reservations.get(route.reservation)
    if cap and cap.limit.measure is Measure.USED_MINUTES:
        yield "when past usage has decayed or is reset, or an administrator raises this budget."
    elif block.reason == "Licenses" or (cap and block.used and block.wanted <= cap.value):
        yield _when_there_is_room(view, block, sharing)
    elif block.reason == "Reservation" and reservation and not reservation.active:
        begins, lasts = when(reservation.starts_at, view.now), duration(reservation.length_s)
        yield f"not before {begins}, when the reservation begins. It lasts {lasts}."
    elif block.reason == "Reservation" and reservation and reservation.period_s:
        begins = when(reservation.starts_at + reservation.period_s, view.now)
        yield f"not before {begins}, the reservation's next turn."
    elif cap or block.reason in ("PartitionNodeLimit", "PartitionTimeLimit"):
        yield "never, unless the job or the limit is changed."
    else:
        yield "not until the job is changed, or an administrator changes that."


def _when_there_is_room(view: View, block: Block, sharing: list[tuple[int, Run]]) -> str:
    cap, lacking = block.cap, block.wanted - block.room
    is_timed = cap is not None and cap.limit.measure is Measure.RUN_MINUTES
    if cap:
        lacking = block.used + block.wanted - cap.value
    last_on = {share.node: job_id for job_id, run in sharing for share in run.shares}
    for job_id, run in sharing:
        if cap and cap.gauge.counts_nodes:
            lacking -= sum(last_on[share.node] == job_id for share in run.shares)
        else:
            lacking -= counts_of(run.tres)[_counted(block)] * (run.limit_s // 60 if is_timed else 1)
        if lacking <= 0:
            job, free_at = job_label(view.state.jobs[job_id]), view.state.cluster.free_at(run)
            if free_at == FOREVER:
                return f"unknown: no end is set for job {job}, which it waits for."
            return (
                f"there is room for it by {when(free_at, view.now)}, when job {job} has ended,"
                " unless a job ahead of it takes that room."
            )
    return "once enough of the jobs under this limit, running or ahead of it, have ended."
