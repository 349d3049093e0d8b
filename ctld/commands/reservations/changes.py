"""`scontrol create|update|delete reservation`."""

import itertools

import attrs

from ctld.commands.permissions import Action, require
from ctld.commands.registry import Context, Decision, Refusal, decides
from ctld.commands.reservations import nodes
from ctld.commands.reservations.request import Request, read_request
from ctld.commands.reservations.turns import at_present_turn
from ctld.model.cluster import Cluster
from ctld.model.keys.kinds import parse_name
from ctld.model.reservations import PERIODS_S, Reservation, ReservationRemoved, ReservationSet
from ctld.model.state import State
from protocol import codec, hostlist

MAX_RESERVATIONS = 1000


@codec.record
class SetReservation:
    """The reply is its name, which is made up if a new one is given none."""

    name: str
    settings: tuple[tuple[str, str], ...]  # Keys and values; `Users+` is for `Users+=`.
    create: bool = False


@codec.record
class DeleteReservation:
    name: str


@decides(SetReservation, op="set_reservation")
def _set(state: State, command: SetReservation, context: Context) -> Decision:
    require(state, context.caller, Action.MANAGE_RESERVATIONS)
    cluster = state.cluster
    old = None if command.create else _find(cluster, command.name)
    try:
        base = old or _blank(cluster, command.name)
        request = read_request(cluster, base, command.settings, context.now)
        _check(request.reservation, context.now)
        request.reservation = at_present_turn(request.reservation, context.now)
        request.change(name=base.name or _make_name(cluster, request.reservation))
        new = attrs.evolve(request.reservation, nodes=_settle_nodes(request, old))
    except ValueError as error:
        raise Refusal(str(error)) from None
    return Decision([ReservationSet(new)] * (new != old), new.name)


@decides(DeleteReservation, op="delete_reservation")
def _delete(state: State, command: DeleteReservation, context: Context) -> Decision:
    require(state, context.caller, Action.MANAGE_RESERVATIONS)
    name = _find(state.cluster, command.name).name
    for job in state.jobs.values():
        if name in ((job.run.route.reservation,) if job.run else job.spec.terms.reservations):
            raise Refusal(f"Requested reservation is in use: job {job.id} needs {name}")
    return Decision([ReservationRemoved(name)])


def _find(cluster: Cluster, name: str) -> Reservation:
    if name not in cluster.reservations:
        raise Refusal(f"Requested reservation is invalid: there is no {name[:80]}")
    return cluster.reservations[name]


def _blank(cluster: Cluster, name: str) -> Reservation:
    if name in cluster.reservations:
        raise ValueError(f"Duplicate reservation name: {name}")
    if len(cluster.reservations) >= MAX_RESERVATIONS:
        raise ValueError(f"A cluster may have at most {MAX_RESERVATIONS} reservations")
    return Reservation(name and parse_name(name), "", 0.0, 0.0)


def _make_name(cluster: Cluster, reservation: Reservation) -> str:
    stem = (reservation.accounts + reservation.users)[0].removeprefix("-")
    names = (f"{stem}_{number}" for number in itertools.count(1))
    return next(name for name in names if name not in cluster.reservations)


def _check(wanted: Reservation, now: float) -> None:
    if not (wanted.users or wanted.accounts):
        raise ValueError("Either Users or Accounts must be specified")
    if len(PERIODS_S.keys() & wanted.flags) > 1:
        raise ValueError(f"Give only one of {', '.join(PERIODS_S)}")
    if wanted.length_s <= 0 or (wanted.ends_at <= now and not wanted.period_s):
        raise ValueError("Invalid time specified: it must end after it starts, and in the future")
    if 0 < wanted.period_s < wanted.length_s:
        raise ValueError("Invalid time specified: it would last longer than its period")


def _settle_nodes(request: Request, old: Reservation | None) -> str:
    cluster, wanted = request.cluster, request.reservation
    barred = nodes.obstacles(cluster, wanted, old)
    if request.node_count and not request.names_nodes:
        return nodes.choose(cluster, wanted, request.node_count, barred)
    names = hostlist.expand(wanted.nodes)
    takes_partition = wanted.partition and not (names or request.names_nodes)
    if takes_partition or (request.names_nodes and len(names) == len(cluster.layout.names)):
        names = sorted(nodes.suitable(cluster, wanted), key=cluster.layout.position.__getitem__)
    if not names:
        raise ValueError("It would have no nodes: give Nodes, NodeCnt or PartitionName")
    if request.node_count not in (None, len(names)):
        raise ValueError(f"NodeCnt is {request.node_count}, but Nodes names {len(names)}")
    if unfit := set(names).difference(nodes.suitable(cluster, wanted)):
        raise ValueError(f"Node {min(unfit)} is outside its partition or lacks its features")
    if cause := next((barred[name] for name in names if name in barred), ""):
        raise ValueError(cause)
    return hostlist.fold(names)
