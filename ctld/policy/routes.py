"""The routes that a job may take, and what closes one."""

from ctld.model.accounts import NORMAL_QOS, Accounts
from ctld.model.cluster import Cluster
from ctld.model.config import Partition
from ctld.model.jobs import NO_LIMIT, UNSET, Route, Terms
from ctld.model.queue import MAX_CANDIDATES
from ctld.policy.limits import JOBS, Block


def routes_of(
    cluster: Cluster, terms: Terms, barred: tuple[tuple[str, str], ...] = ()
) -> list[Route]:
    """In the order that breaks ties, which the order of the user's lists does not affect."""
    qos = cluster.accounts.qos
    best_first = sorted(
        terms.qos, key=lambda name: (-qos[name].priority if name in qos else 0, name)
    )
    routes = [
        Route(terms.user, terms.account, partition, name, reservation)
        for reservation in _reservations(cluster, terms)
        for name in best_first
        for partition in sorted(terms.partitions)
        if (partition, name) not in barred
    ]
    # Submission bounds what the user names, but magnetic reservations can multiply it later.
    return routes[-MAX_CANDIDATES:]


def _reservations(cluster: Cluster, terms: Terms) -> list[str]:
    """An empty name stands for running outside any."""
    known = cluster.reservations
    if terms.reservations:
        flexible = any("FLEX" in known[name].flags for name in terms.reservations if name in known)
        return [*terms.reservations, *[""] * flexible]
    magnets = [
        name
        for name, each in known.items()
        if "MAGNETIC" in each.flags and each.admits(terms.user, terms.account)
    ]
    return [*magnets, ""]


def time_limit_s(cluster: Cluster, terms: Terms, route: Route) -> int:
    if terms.limit_s != UNSET:
        return terms.limit_s
    partition = cluster.layout.partitions.get(route.partition) or Partition(route.partition)
    if partition.default_time_s is not None:
        return partition.default_time_s
    walls = [cap.value for cap in cluster.bounds(route).caps if cap.name == "MaxWall"]
    return min([partition.max_time_s, *walls, NO_LIMIT])


def allowed_qos(accounts: Accounts, user: str, account: str, partition: str) -> tuple[str, ...]:
    if accounts.association(user, account, partition) is None:
        return (NORMAL_QOS,)
    lineage = accounts.lineage(user, account, partition)
    return next((each.qos for each in lineage if each.qos is not None), (NORMAL_QOS,))


def default_qos(accounts: Accounts, user: str, account: str, partition: str) -> str:
    """Empty if the user has several to choose from and none is the default."""
    allowed = allowed_qos(accounts, user, account, partition)
    lineage = accounts.lineage(user, account, partition)
    named = next((each.default_qos for each in lineage if each.default_qos), None)
    if named is not None and named in allowed:
        return named
    if len(allowed) == 1:
        return allowed[0]
    return NORMAL_QOS if NORMAL_QOS in allowed else ""


def access_block(cluster: Cluster, route: Route) -> Block | None:
    """What stops every job on this route."""
    known: dict[Route, Block | None] = cluster.memo("access")
    if route not in known:
        closed = _closed_partition(cluster, route) or _closed_account(cluster, route)
        closed = closed or _closed_reservation(cluster, route)
        known[route] = Block(closed[0], scarce=JOBS, cause=closed[1]) if closed else None
    return known[route]


def _closed_partition(cluster: Cluster, route: Route) -> tuple[str, str] | None:
    partition = cluster.layout.partitions.get(route.partition)
    if partition is None:
        return "PartitionConfig", f"there is no partition {route.partition}"
    name = partition.name
    if partition.state in ("DOWN", "INACTIVE"):
        return f"Partition{partition.state.title()}", f"partition {name} is {partition.state}"
    if not _listed(route.qos, partition.allow_qos, partition.deny_qos):
        return "QOSNotAllowed", f"partition {name} does not take the QOS {route.qos}"
    if partition.allow_accounts or partition.deny_accounts:
        # An account's place on either list is inherited by the accounts below it.
        lineage = {each.account for each in cluster.accounts.lineage("", route.account, "")}
        lineage.add(route.account)
        allowed = not lineage.isdisjoint(partition.allow_accounts)
        if not (
            allowed if partition.allow_accounts else lineage.isdisjoint(partition.deny_accounts)
        ):
            return (
                "AccountNotAllowed",
                f"partition {name} does not take the account {route.account}",
            )
    if partition.needs_reservation and not route.reservation:
        return "Reservation", f"partition {name} takes jobs only in a reservation"
    return None


def _listed(name: str, allowed: tuple[str, ...], denied: tuple[str, ...]) -> bool:
    return name in allowed if allowed else name not in denied


def _closed_account(cluster: Cluster, route: Route) -> tuple[str, str] | None:
    user, account, partition, qos, _ = route
    accounts = cluster.accounts
    required = cluster.config.requires_association
    if required and accounts.association(user, account, partition) is None:
        return "InvalidAccount", f"{user} has no association with the account {account}"
    if qos not in accounts.qos:
        return "InvalidQOS", f"there is no QOS {qos}"
    if qos not in allowed_qos(accounts, user, account, partition):
        return "InvalidQOS", f"{user} has not been given the QOS {qos}"
    return None


def _closed_reservation(cluster: Cluster, route: Route) -> tuple[str, str] | None:
    if not (name := route.reservation):
        return None
    reservation = cluster.reservations.get(name)
    if reservation is None:
        return "Reservation", f"there is no reservation {name}"
    if not reservation.admits(route.user, route.account):
        return "Reservation", f"reservation {name} is not for {route.user}"
    return None if reservation.active else ("Reservation", f"reservation {name} has not begun")
