"""`sbatch --test-only`: every check of a submission, and when the job would start."""

import itertools
from typing import Any

import numpy as np

from ctld.commands.job_bounds import invalid
from ctld.commands.submit import Intake, Submit
from ctld.model.holdings import FOREVER
from ctld.model.jobs import Job
from ctld.policy.backfill import BackfillPass, Plan
from ctld.policy.lanes import ask_of
from ctld.policy.sieve import Candidate
from ctld.policy.slices import finish
from ctld.queries.narration import nodes_of
from ctld.queries.registry import View, answers
from ctld.queries.standing import Standing

# This runs in the job store, so it plans only for the head of a long queue.
_RIVALS_WEIGHED = 1000


@answers(Submit, "test_submit")
def _test_submit(view: View, query: Submit) -> dict[str, Any]:
    if len(query.jobs) != 1:
        raise invalid("a trial takes exactly one job")
    state, catalog = view.state, view.standings.catalog
    intake = Intake(state, query, view.caller, view.now, view.history, catalog)
    event = intake.take(query.jobs[0])
    job = Job(event.job_id, event.spec, view.now, barred=event.barred, trail=(state.seq + 1,))
    standings = view.standings.candidates(job)
    ahead = _pass_over_rivals(view, standings[0].level)
    plans = [plan for each in standings if (plan := _earliest(ahead, job, each))]
    plan = min(plans, key=lambda each: each.at, default=None)
    route = plan.candidate.route if plan else standings[0].route
    least = catalog.need(job.spec.shape, route.partition, route.reservation).least
    unknown = plan is None or plan.at == FOREVER or event.hold or event.dependency
    return {
        "job_id": job.id,
        "at": max(plan.at, event.begin_at) if plan and not unknown else 0,
        "cpus": sum(share.cpus for share in plan.shares) if plan else dict(least).get("cpu", 0),
        "nodes": nodes_of(plan.shares) if plan else "",
        "partition": route.partition,
        "warning": intake.cautions(event),
    }


def _pass_over_rivals(view: View, level: float) -> BackfillPass:
    order = view.standings.ranked.order
    head = order.rows[:_RIVALS_WEIGHED].tolist()
    rivals = list(itertools.takewhile(lambda row: order.level(row) >= level, head))
    backfill = BackfillPass(view.standings.catalog, view.now)
    finish(backfill.run(np.array(rivals, np.int64), forecasting=True))
    return backfill


def _earliest(backfill: BackfillPass, job: Job, standing: Standing) -> Plan | None:
    route, ask, limit_s = standing.route, ask_of(job), standing.limit_s
    need = backfill.catalog.need(ask.shape, route.partition, route.reservation)
    if backfill.admission.block(route, ask, need, limit_s):
        return None
    candidate = Candidate(-1, job.id, route, ask, need, limit_s, 1, -1, -1)
    if shares := backfill.fit(candidate, 0, limit_s):
        return Plan(backfill.timeline.now, candidate, shares)
    return backfill.earliest(candidate)
