"""Whether a job may be in the queue at all. Submission, update and requeue all ask here.

A job is admitted if at least one of its candidates could ever run. Each refusal gives the cause,
then Slurm's own words for it on a line of their own.
"""

import functools
from typing import Any, NamedTuple

from ctld.commands import job_bounds
from ctld.commands.registry import Refusal
from ctld.model.accounts import ROOT
from ctld.model.cluster import Cluster
from ctld.model.config import Partition
from ctld.model.jobs import UNSET, Job, Origin, Route, Shape, Terms
from ctld.model.layout import Layout
from ctld.model.limits import Measure, governing_qos
from ctld.model.queue import MAX_CANDIDATES
from ctld.model.state import State, counted_routes
from ctld.policy import constraint
from ctld.policy.catalog import Catalog
from ctld.policy.limits import Block, job_block, submit_block
from ctld.policy.routes import access_block, allowed_qos, default_qos, routes_of, time_limit_s
from ctld.policy.wording import describe_block, duration
from protocol import hostlist
from protocol.codec import new_row

Pairs = tuple[tuple[str, str], ...]
Destinations = tuple[tuple[Any, ...], list[tuple[Route, Route]]]

_WHITHER = Terms._fields.index("limit_s")  # The fields before it say whose job it is, and where.
_DESTINATIONS_KEPT = 65_536

_SLURM_WORDS = {
    "account": "Invalid account or account/partition combination specified",
    "qos": "Invalid qos specification",
    "partition": "Invalid partition name specified",
    "no_partition": "No partition specified or system default partition",
    "closed": "Required partition not available (inactive or drain)",
    "group": "User's group not permitted to use this partition",
    "denied": "Access/permission denied",
    "reservation": "Requested reservation is invalid",
    "reservation_access": "Access denied to requested reservation",
    "license": "Invalid license specification",
    "feature": "Invalid feature specification",
    "gres": "Invalid generic resource (gres) specification",
    "node": "Invalid node name specified",
    "impossible": "Requested node configuration is not available",
    "memory": "Memory specification can not be satisfied\n"
    "Requested node configuration is not available",
    "time_limit": "Requested time limit is invalid (missing or exceeds some limit)",
    "node_count": "Node count specification invalid",
    "limit": "Job violates accounting/QOS policy"
    " (job submit limit, user's size and/or time limits)",
    "full": "Resource temporarily unavailable",
}
_ACCESS_CODES = {
    "PartitionInactive": "closed",
    "InvalidAccount": "account",
    "AccountNotAllowed": "account",
    "InvalidQOS": "qos",
    "QOSNotAllowed": "qos",
}
_PARTITION_LIMIT_CODES = {"PartitionTimeLimit": "time_limit", "PartitionNodeLimit": "node_count"}


class Admitted(NamedTuple):
    shape: Shape
    terms: Terms  # With the defaults filled in, and its lists in one fixed order.
    routes: tuple[Route, ...]  # Those that could run, without their reservations.
    is_within_limits: bool  # On at least one of them, if no other job ran.


def refusal(code: str, cause: str) -> Refusal:
    return Refusal(f"{cause}\n{_SLURM_WORDS[code]}", code)


def admit(state: State, catalog: Catalog, origin: Origin, shape: Shape, terms: Terms) -> Admitted:
    """All but the limits on how many jobs may wait, which are `bar`'s."""
    cluster = state.cluster
    shape = job_bounds.tidy_shape(shape)
    job_bounds.check_terms(terms)
    _check_shape(cluster, shape)
    whither, routes = _destinations(cluster, terms, origin)
    terms = new_row(Terms, whither + terms[_WHITHER:])
    viable: dict[Route, None] = {}
    obstacles, is_within_limits = {}, False
    for route, unreserved in routes:
        obstacle = _obstacle(cluster, catalog, shape, terms, route)
        if isinstance(obstacle, Refusal):
            obstacles[route] = obstacle
        else:
            viable[unreserved] = None
            is_within_limits |= obstacle is None
    if not viable:
        raise _joined(list(obstacles.values()))
    if cluster.config.enforce_part_limits == "ALL":
        served = {route.partition for route in viable}
        if unmet := [why for route, why in obstacles.items() if route.partition not in served]:
            raise _joined(unmet)
    return Admitted(shape, _first_equal(terms), tuple(viable), is_within_limits)


@functools.lru_cache(4096)
def _first_equal(terms: Terms) -> Terms:
    """A million jobs that arrive one by one then share a few rows in memory."""
    return terms


def _destinations(cluster: Cluster, terms: Terms, origin: Origin) -> Destinations:
    """The first fields of the terms, settled, and each route with and without its reservation."""
    known: dict[object, Destinations] = cluster.memo("destinations")
    key = terms[:_WHITHER], origin.uid, origin.groups
    if key not in known:
        terms = terms._replace(account=_account(cluster, terms))
        terms = terms._replace(reservations=_reservations(cluster, terms))
        terms = terms._replace(partitions=_partitions(cluster, terms, origin))
        terms = terms._replace(qos=_qos(cluster, terms))
        _check_candidates(cluster, terms)
        if len(known) >= _DESTINATIONS_KEPT:
            known.clear()
        routes = [(each, each._replace(reservation="")) for each in routes_of(cluster, terms)]
        known[key] = terms[:_WHITHER], routes
    return known[key]


def bar(state: State, admitted: Admitted, count: int, present: Job | None = None) -> Pairs:
    """The candidates that a submit limit drops. `present` is the job, if it is counted already."""
    cluster = state.cluster
    if present is None and state.job_count + count > cluster.config.max_job_count:
        raise refusal(
            "full", f"the cluster holds at most {cluster.config.max_job_count} jobs (MaxJobCount)"
        )
    if Measure.SUBMITTED not in cluster.measures:
        return ()
    counted = cluster.scopes(counted_routes(present)) if present else frozenset()
    blocks = {
        route: block
        for route in admitted.routes
        if (block := submit_block(state, route, count, counted))
    }
    if len(blocks) == len(admitted.routes):
        raise _joined([_over_limit(cluster, route, block) for route, block in blocks.items()])
    terms = admitted.terms
    if len(terms.partitions) * len(terms.qos) == 1:
        return ()
    # One that cannot run today must not slip past its submit limit by becoming possible later.
    every = (Route(terms.user, terms.account, p, q) for p in terms.partitions for q in terms.qos)
    return tuple((r.partition, r.qos) for r in every if submit_block(state, r, count, counted))


def _joined(refusals: list[Refusal]) -> Refusal:
    causes = dict.fromkeys(str(each).partition("\n")[0] for each in refusals)
    return refusal(refusals[0].code, "\n".join(list(causes)[:8]))


def _check_candidates(cluster: Cluster, terms: Terms) -> None:
    flexible = any("FLEX" in cluster.reservations[name].flags for name in terms.reservations)
    count = len(terms.partitions) * len(terms.qos) * max(1, len(terms.reservations) + flexible)
    if count > MAX_CANDIDATES:
        what = "the job, with each of its partitions, QOS and reservations,"
        raise job_bounds.too_large(what, count, MAX_CANDIDATES, "candidates")


def _check_shape(cluster: Cluster, shape: Shape) -> None:
    layout = cluster.layout
    for text in filter(None, (shape.constraint, shape.prefer)):
        try:
            unknown = set(constraint.parse(text).features) - layout.kind_features.keys()
        except ValueError as error:
            raise refusal("feature", str(error)) from None
        if unknown:
            raise refusal("feature", f"no node has the feature {min(unknown)}")
    named = shape.nodelist or shape.exclude
    if named and (both := _nodes(layout, shape.nodelist) & _nodes(layout, shape.exclude)):
        raise refusal("impossible", f"node {min(both)} is both required and excluded")
    for name, _ in (*shape.gres_per_node, *shape.gres_per_task, *shape.gres_per_job):
        if name not in layout.gres_names:
            raise refusal("gres", f"no node has the generic resource {name}")
    for name, count in shape.licenses:
        total = dict(cluster.config.licenses).get(name)
        if total is None:
            raise refusal("license", f"there is no licence {name}")
        if count > total:
            raise refusal("license", f"it asks for {count} of licence {name}; there are {total}")


def _nodes(layout: Layout, text: str) -> frozenset[str]:
    names, fault = _read_nodes(layout, text)
    if fault:
        raise refusal("node", fault)
    return names


@functools.lru_cache(64)
def _read_nodes(layout: Layout, text: str) -> tuple[frozenset[str], str]:
    try:
        names = frozenset(hostlist.expand(text))
    except ValueError as error:
        return frozenset(), str(error)
    if unknown := names - layout.index.keys():
        return frozenset(), f"there is no node {min(unknown)}"
    return names, ""


def _account(cluster: Cluster, terms: Terms) -> str:
    accounts, user = cluster.accounts, cluster.accounts.users.get(terms.user)
    required = cluster.config.requires_association
    account = terms.account or (user.default_account if user else "")
    if not account and required:
        raise refusal("account", f"user {terms.user} belongs to no account")
    if not account or (account, terms.user, "") in accounts.associations:
        return account
    if (account, "", "") in accounts.associations:
        if any(accounts.association(terms.user, account, p) for p in cluster.layout.partitions):
            return account
        raise refusal("account", f"user {terms.user} does not belong to account {account}")
    if account != account.lower():
        return _account(cluster, terms._replace(account=account.lower()))
    # With no accounts to charge or to evade, a script's -A is only a label.
    if required or len(accounts.users.keys() - {ROOT}) or len(accounts.associations) > 2:
        raise refusal("account", f"there is no account {account}")
    return account


def _reservations(cluster: Cluster, terms: Terms) -> tuple[str, ...]:
    for name in terms.reservations:
        if name not in cluster.reservations:
            raise refusal("reservation", f"there is no reservation {name}")
        if not cluster.reservations[name].admits(terms.user, terms.account):
            raise refusal("reservation_access", f"reservation {name} is not for user {terms.user}")
    return tuple(dict.fromkeys(terms.reservations))


def _partitions(cluster: Cluster, terms: Terms, origin: Origin) -> tuple[str, ...]:
    known = cluster.layout.partitions
    reserved_in = [cluster.reservations[name].partition for name in terms.reservations]
    names = set(terms.partitions or filter(None, reserved_in))
    names = names or {name for name, each in known.items() if each.default}
    if not names:
        raise refusal("no_partition", f"choose a partition with -p: {_shown(cluster)}")
    if unknown := names - known.keys():
        choice = f"the partitions are: {_shown(cluster)}"
        raise refusal("partition", f"invalid partition specified: {min(unknown)}\n{choice}")
    chosen = sorted((known[name] for name in known if name in names), key=lambda each: -each.tier)
    shut = {p.name: why for p in chosen if (why := _shut_out(cluster, p, terms, origin))}
    if len(shut) == len(chosen) or (shut and cluster.config.enforce_part_limits == "ALL"):
        raise _joined(list(shut.values()))
    return tuple(each.name for each in chosen if each.name not in shut)


def _shown(cluster: Cluster) -> str:
    """The partitions that `sinfo` lists."""
    return ", ".join(each.name for each in cluster.config.partitions if not each.hidden) or "none"


def _shut_out(
    cluster: Cluster, partition: Partition, terms: Terms, origin: Origin
) -> Refusal | None:
    name, is_root, accounts = partition.name, origin.uid == 0, cluster.accounts
    if partition.state in ("DRAIN", "INACTIVE"):
        return refusal("closed", f"partition {name} takes no new jobs: it is {partition.state}")
    if partition.root_only and not is_root:
        return refusal("denied", f"partition {name} is for root only")
    if partition.disable_root_jobs and is_root:
        return refusal("denied", f"partition {name} runs no jobs of root")
    groups = partition.allow_groups
    if groups and not is_root and set(groups).isdisjoint(origin.groups):
        return refusal("group", f"partition {name} is for the groups {','.join(groups)}")
    if partition.needs_reservation and not terms.reservations:
        return refusal("denied", f"partition {name} needs a --reservation")
    is_account = (terms.account, "", "") in accounts.associations
    if is_account and not accounts.association(terms.user, terms.account, name):
        who = f"user {terms.user} of account {terms.account}"
        return refusal("account", f"{who} may not use partition {name}")
    return None


def _qos(cluster: Cluster, terms: Terms) -> tuple[str, ...]:
    accounts = cluster.accounts
    places = [(accounts, terms.user, terms.account, name) for name in terms.partitions]
    names = {name if name in accounts.qos else name.lower() for name in terms.qos}
    allowed = {name for place in places for name in allowed_qos(*place)}
    names = names or {default_qos(*place) for place in places} & allowed
    choice = f"yours are: {', '.join(sorted(allowed)) or 'none'}"
    if not names:
        raise refusal(
            "qos", f"user {terms.user} has no default QOS, so name one with -q ({choice})"
        )
    for name in sorted(names):
        if name not in accounts.qos:
            raise refusal("qos", f"there is no QOS {name} ({choice})")
        if name not in allowed:
            raise refusal("qos", f"user {terms.user} has not been given QOS {name} ({choice})")
    return tuple(sorted(names, key=lambda name: (-accounts.qos[name].priority, name)))


def _obstacle(
    cluster: Cluster, catalog: Catalog, shape: Shape, terms: Terms, route: Route
) -> Refusal | Block | None:
    """Why the candidate is turned away now, or else the limit for which it is left to wait."""
    block = access_block(cluster, route)
    if block and block.reason in _ACCESS_CODES:
        return refusal(_ACCESS_CODES[block.reason], describe_block(cluster, route, block))
    need = catalog.need(shape, route.partition, route.reservation)
    if need.impossible:
        of_memory = "M of memory" in need.impossible or "MaxMemPerNode" in need.impossible
        return refusal("memory" if of_memory else "impossible", need.impossible)
    if route.reservation and (cause := _outlasts_reservation(cluster, terms, route)):
        return refusal("time_limit", cause)
    limit_s = time_limit_s(cluster, terms, route)
    block = job_block(cluster, route, need.least, limit_s)
    if block is None:
        return None
    if block.cap is None and cluster.config.enforce_part_limits != "NO":
        code = _PARTITION_LIMIT_CODES.get(block.reason, "impossible")
        return refusal(code, describe_block(cluster, route, block))
    return _over_limit(cluster, route, block, limit_s) if _denies(cluster, route, block) else block


def _outlasts_reservation(cluster: Cluster, terms: Terms, route: Route) -> str:
    reservation = cluster.reservations[route.reservation]
    shortest_s = terms.limit_s if terms.min_limit_s == UNSET else terms.min_limit_s
    if "FLEX" in reservation.flags or shortest_s <= reservation.length_s:
        return ""
    return (
        f"its time limit is {duration(shortest_s)}, and reservation {reservation.name}"
        f" lasts only {duration(reservation.length_s)}"
    )


def _denies(cluster: Cluster, route: Route, block: Block) -> bool:
    if block.cap is None or block.cap.limit.measure is Measure.USED_MINUTES:
        return False
    governing = governing_qos(cluster.accounts, cluster.layout.partitions[route.partition], route)
    return any("DenyOnLimit" in qos.flags for qos in governing)


def _over_limit(cluster: Cluster, route: Route, block: Block, limit_s: int = 0) -> Refusal:
    return refusal("limit", f"{block.reason}: {describe_block(cluster, route, block, limit_s)}")
