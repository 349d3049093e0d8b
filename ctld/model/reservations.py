"""Reservations: whole nodes, set aside for some users for a time."""

from ctld.model.events import Event, changes_cluster
from protocol.codec import record
lazy from ctld.model.cluster import Cluster

PERIODS_S = {"HOURLY": 3600, "DAILY": 86400, "WEEKLY": 7 * 86400}


@record
class Reservation:
    """A recurring one is set again, for its next turn, when it ends."""

    name: str
    nodes: str  # A host list.
    starts_at: float
    ends_at: float
    users: tuple[str, ...] = ()  # A name that begins with "-" is kept out, as in `accounts`.
    accounts: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    partition: str = ""
    active: bool = False  # Set once it has begun, so that its beginning is an event.
    features: str = ""  # The constraint by which its nodes were chosen.

    @property
    def length_s(self) -> float:
        return self.ends_at - self.starts_at

    @property
    def period_s(self) -> int:
        return next((PERIODS_S[flag] for flag in self.flags if flag in PERIODS_S), 0)

    def admits(self, user: str, account: str) -> bool:
        return _admits(self.users, user) and _admits(self.accounts, account)


def _admits(names: tuple[str, ...], name: str) -> bool:
    if all(each.startswith("-") for each in names):
        return f"-{name}" not in names
    return name in names


@record
class ReservationSet(Event):
    reservation: Reservation


@record
class ReservationRemoved(Event):
    name: str


@changes_cluster(ReservationSet)
def _set(cluster: Cluster, event: ReservationSet, at: float) -> None:
    cluster.reservations[event.reservation.name] = event.reservation
    cluster.rules_changed()


@changes_cluster(ReservationRemoved)
def _remove(cluster: Cluster, event: ReservationRemoved, at: float) -> None:
    del cluster.reservations[event.name]
    cluster.rules_changed()
