"""Changes to a waiting job that would start it sooner. Each is tried on backfill's timeline."""

import bisect
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ctld.model.accounts import NORMAL_QOS
from ctld.model.holdings import FOREVER
from ctld.model.jobs import Route, Shape, Terms
from ctld.policy.backfill import BackfillPass
from ctld.policy.routes import allowed_qos, time_limit_s
from ctld.policy.sieve import Candidate
from ctld.policy.slices import Sliced

TIME_TO_TYPE_S = 15  # A gap shrinks while the user acts on the advice.

_WORTH_TELLING_S = 60
_ROUTES_TRIED = 32
_DROPPABLE = ("exclusive", "nodelist", "exclude", "constraint")
_SHRINKABLE = ("min_nodes", "tasks", "cpus_per_task", "mem_per_node", "mem_per_cpu")


class Alternative(NamedTuple):
    """The job, with one thing changed."""

    field: str  # Of `Shape` or of `Route`, or "limit_s".
    value: Any
    route: Route
    shape: Shape
    wait_s: float  # Until it would start. `FOREVER` if nothing stops it, but no start is in sight.


def other_requests(backfill: BackfillPass, candidate: Candidate) -> Sliced[list[Alternative]]:
    """For a pass that has come just as far as this candidate."""
    own_s = _wait_s(backfill, candidate)
    found = []
    for field, value, changed in _requests(backfill, candidate) if own_s else ():
        if (wait_s := _wait_s(backfill, changed)) < own_s - _WORTH_TELLING_S or not wait_s:
            found.append(Alternative(field, value, changed.route, changed.ask.shape, wait_s))
        yield
    return found


def other_routes(backfill: BackfillPass, candidates: list[Candidate]) -> Sliced[list[Alternative]]:
    """Where one job could start now. The pass must be over, since its rank there is not known."""
    cluster, first = backfill.cluster, candidates[0]
    route, shape = first.route, first.ask.shape
    own_qos = allowed_qos(cluster.accounts, route.user, route.account, route.partition)
    choices = {
        "qos": sorted(own_qos, key=lambda name: name != NORMAL_QOS),
        "partition": [name for name, each in cluster.layout.partitions.items() if not each.hidden],
    }
    found = []
    for field, names in choices.items():
        listed = {getattr(each.route, field) for each in candidates}
        for name in [name for name in names if name not in listed][:_ROUTES_TRIED]:
            other = route._replace(**{field: name})
            is_default = first.ask.has_default_limit
            limit_s = time_limit_s(cluster, Terms(), other) if is_default else first.limit_s
            if _starts_now(backfill, _with(backfill, first._replace(route=other, limit_s=limit_s))):
                found.append(Alternative(field, name, other, shape, 0))
            yield
    return found


def _requests(backfill: BackfillPass, candidate: Candidate) -> Iterator[tuple[str, Any, Candidate]]:
    shape = candidate.ask.shape
    is_stopped = _is_stopped(backfill, candidate)
    if is_stopped and (limit_s := _longest_allowed_s(backfill, candidate)):
        yield "limit_s", limit_s, candidate._replace(limit_s=limit_s)
    for field in _DROPPABLE:
        if getattr(shape, field):
            nothing = Shape._field_defaults[field]
            yield field, nothing, _with(backfill, candidate, **{field: nothing})
    for field in _SHRINKABLE:
        if count := _most_that_helps(backfill, candidate, field, is_stopped):
            yield field, count, _with(backfill, candidate, **{field: count})


def _longest_allowed_s(backfill: BackfillPass, candidate: Candidate) -> int:
    margin_s = TIME_TO_TYPE_S if candidate.route.reservation else 0

    def is_allowed(minutes: int) -> bool:
        return not _is_stopped(backfill, candidate._replace(limit_s=60 * minutes + margin_s))

    return 60 * _largest_below(-(-candidate.limit_s // 60), is_allowed)


def _most_that_helps(
    backfill: BackfillPass, candidate: Candidate, field: str, is_stopped: bool
) -> int:
    """The most with which it gets past the limit that stops it, or else starts now."""

    def helps(count: int) -> bool:
        changed = _with(backfill, candidate, **{field: count})
        return not _is_stopped(backfill, changed) if is_stopped else _starts_now(backfill, changed)

    return _largest_below(getattr(candidate.ask.shape, field), helps)


def _largest_below(bound: int, holds: Callable[[int], bool]) -> int:
    """0 if there is none. Any other number that it gives has been tried."""
    return bisect.bisect_left(range(1, bound), True, key=lambda number: not holds(number))


def _with(backfill: BackfillPass, candidate: Candidate, **fields: Any) -> Candidate:
    if "min_nodes" in fields:
        fields["max_nodes"] = fields["min_nodes"]
    route, shape = candidate.route, candidate.ask.shape._replace(**fields)
    need = backfill.catalog.need(shape, route.partition, route.reservation)
    return candidate._replace(ask=candidate.ask._replace(shape=shape), need=need)


def _is_stopped(backfill: BackfillPass, candidate: Candidate) -> bool:
    route, ask, need, limit_s = candidate[2:6]
    return backfill.admission.block(route, ask, need, limit_s) is not None


def _starts_now(backfill: BackfillPass, candidate: Candidate) -> bool:
    if _is_stopped(backfill, candidate):
        return False
    return bool(backfill.fit(candidate, 0, backfill.admission.limit_s(*candidate[2:6])))


def _wait_s(backfill: BackfillPass, candidate: Candidate) -> float:
    """Infinite if a limit or the lack of nodes in service stops it."""
    admission = backfill.admission
    if _is_stopped(backfill, candidate):
        return math.inf
    if _starts_now(backfill, candidate):
        return 0
    if plan := backfill.earliest(candidate):
        return FOREVER if plan.at == FOREVER else max(1, plan.at - admission.now)
    return FOREVER if admission.could_run_on(candidate.need, backfill.cluster.up) else math.inf
