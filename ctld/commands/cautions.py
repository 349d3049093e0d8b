"""What the owner should know of a job that is accepted."""

from ctld.commands.dependencies import format_condition
from ctld.model.job_events import Submitted
from ctld.model.jobs import Job
from ctld.model.limits import Measure
from ctld.policy.catalog import Catalog
from ctld.policy.lanes import ask_of, routes_and_limits
from ctld.policy.limits import job_block
from ctld.policy.sieve import shortest_limit_s
from ctld.policy.wording import describe_block

_CAUSES_TOLD = 4
_NO_MAIL = "no mail will be sent: this cluster has no MailProg"


def cautions(catalog: Catalog, event: Submitted, is_within_limits: bool) -> str:
    """A line for each."""
    spec, cluster = event.spec, catalog.cluster
    causes = (
        () if is_within_limits else _limits_broken(catalog, Job(0, spec, 0, barred=event.barred))
    )
    if event.dependency and event.dependency.is_doomed:
        failed = next(each for each in event.dependency.conditions if each.failed)
        causes += (f"{format_condition(failed)} can no longer be met",)
    lacks_mail = spec.options.mail_types and not cluster.config.mail_program
    if not (causes or lacks_mail):
        return ""
    lines = [f"job {event.job_id} will not start: {cause}" for cause in causes]
    return "\n".join([*lines, _NO_MAIL] if lacks_mail else lines)


def _limits_broken(catalog: Catalog, job: Job) -> tuple[str, ...]:
    """Those that would hold the job on an idle cluster. None if any one candidate could start."""
    cluster, ask, causes = catalog.cluster, ask_of(job), []
    for route, limit_s in routes_and_limits(cluster, job):
        need = catalog.need(ask.shape, route.partition, route.reservation)
        if need.impossible:
            continue
        shortest_s = shortest_limit_s(ask, limit_s)
        block = job_block(cluster, route, need.least, shortest_s)
        is_budget = block and block.cap and block.cap.limit.measure is Measure.USED_MINUTES
        # Unless it must be safe, a job may start on a budget that it will overrun.
        if block is None or (is_budget and "safe" not in cluster.config.enforce):
            return ()
        causes.append(describe_block(cluster, route, block, shortest_s))
    return tuple(dict.fromkeys(causes))[:_CAUSES_TOLD]
