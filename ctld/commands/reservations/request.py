"""The `Key=Value` pairs of `scontrol create|update reservation`."""

from collections.abc import Callable, Iterable
from typing import Any

import attrs

from ctld.commands.sacctmgr.syntax import look_up
from ctld.model.cluster import Cluster
from ctld.model.jobs import NO_LIMIT
from ctld.model.keys import kinds
from ctld.model.keys.lists import edit_list, edit_nodes
from ctld.model.reservations import PERIODS_S, Reservation
from ctld.policy import constraint
from protocol import values

FLAGS = ("FLEX", "MAGNETIC", "MAINT", "IGNORE_JOBS", "OVERLAP", "NO_HOLD_JOBS_AFTER", *PERIODS_S)
UNLIMITED_S = 365 * 86400  # As in Slurm, a reservation without end lasts a year.
_LAST_INSTANT = 2**37
_LATE_S = 600  # A start further back than this is a slip, such as a mistyped year.


@attrs.define
class Request:
    """A reservation as the settings leave it, and what they say that it does not record."""

    cluster: Cluster
    reservation: Reservation
    duration_s: int | None = None
    ends_at: float | None = None
    node_count: int | None = None
    names_nodes: bool = False

    def change(self, **fields: Any) -> None:
        self.reservation = attrs.evolve(self.reservation, **fields)


def read_request(
    cluster: Cluster, old: Reservation, settings: Iterable[tuple[str, str]], now: float
) -> Request:
    """Instants come as seconds since 1970, since only the client knows its time zone."""
    request = Request(cluster, old)
    for key, text in settings:
        name = key.rstrip("+-")
        setter = look_up(name, _SETTERS, "or unsupported key")
        try:
            setter(request, key[len(name) :][:1], text)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    _settle_times(request, old, now)
    return request


def _settle_times(request: Request, old: Reservation, now: float) -> None:
    """Moving the start moves the end with it, unless that is given too."""
    starts_at = request.reservation.starts_at
    if not starts_at:
        raise ValueError("A start time must be given: StartTime=now, for one")
    if starts_at != old.starts_at:
        if old.active:
            raise ValueError(f"Reservation {old.name} has begun, so its start cannot change")
        if not request.reservation.period_s:
            if starts_at < now - _LATE_S:
                raise ValueError("Invalid time specified: StartTime has passed; use StartTime=now")
            starts_at = max(starts_at, int(now))
    if request.duration_s is not None and request.ends_at is not None:
        raise ValueError("Give Duration or EndTime, not both")
    if not (old.ends_at or request.ends_at) and request.duration_s is None:
        raise ValueError("An end time or duration must be given")
    length_s = old.length_s if request.duration_s is None else request.duration_s
    request.change(starts_at=float(starts_at), ends_at=request.ends_at or starts_at + length_s)


def _instant(text: str) -> float:
    return float(kinds.parse_scaled(text, _LAST_INSTANT))


def _start(request: Request, sign: str, text: str) -> None:
    request.change(starts_at=_instant(text))


def _end(request: Request, sign: str, text: str) -> None:
    request.ends_at = _instant(text)


def _duration(request: Request, sign: str, text: str) -> None:
    if not sign and text != "-1" and text.startswith(("+", "-")):
        sign, text = text[0], text[1:]
    seconds: int = kinds.DURATION.parse(text)
    seconds = UNLIMITED_S if seconds == NO_LIMIT else seconds
    present_s = int(request.reservation.length_s)
    request.duration_s = {"+": present_s + seconds, "-": present_s - seconds}.get(sign, seconds)


def _nodes(request: Request, sign: str, text: str) -> None:
    position = request.cluster.layout.position
    request.change(nodes=edit_nodes(request.reservation.nodes, sign, text, position))
    request.names_nodes = True


def _node_count(request: Request, sign: str, text: str) -> None:
    if sign:
        raise ValueError("give the new count with =")
    request.node_count = kinds.POSITIVE.parse(text)


def _partition(request: Request, sign: str, text: str) -> None:
    if text and text not in request.cluster.layout.partitions:
        raise ValueError(f"there is no partition {text[:80]}")
    request.change(partition=text)


def _features(request: Request, sign: str, text: str) -> None:
    if any(each.quotas for each in constraint.parse(text).alternatives):
        raise ValueError("counts are not supported here: make a reservation for each feature")
    request.change(features=text)


def _flags(request: Request, sign: str, text: str) -> None:
    def parse(word: str) -> str:
        return look_up(word, dict(zip(FLAGS, FLAGS, strict=True)), "or unsupported flag")

    # As in Slurm, a plain `Flags=` adds to those that are set.
    request.change(flags=edit_list(request.reservation.flags, sign or "+", text, parse))


def _admitted(present: tuple[str, ...], sign: str, text: str) -> tuple[str, ...]:
    """`Users=-ada` admits all but ada, while `Users-=ada` takes her off the list."""
    names = values.parse_list(text)
    for name in names:
        kinds.parse_name(name.removeprefix("-"))
    if sign == "-":
        if missing := [name for name in names if name not in present]:
            raise ValueError(f"{missing[0]} is not on the list")
        return tuple(name for name in present if name not in names)
    listed = tuple(dict.fromkeys((*present, *names) if sign else names))
    if len({name.startswith("-") for name in listed}) > 1:
        raise ValueError("list either those who are admitted or those who are not, not both")
    return listed


def _users(request: Request, sign: str, text: str) -> None:
    request.change(users=_admitted(request.reservation.users, sign, text))


def _accounts(request: Request, sign: str, text: str) -> None:
    accounts = _admitted(request.reservation.accounts, sign, text.lower())
    for name in (each.removeprefix("-") for each in accounts):
        if (name, "", "") not in request.cluster.accounts.associations:
            raise ValueError(f"there is no account {name}")
    request.change(accounts=accounts)


_SETTERS: dict[str, Callable[[Request, str, str], None]] = {
    "StartTime": _start,
    "EndTime": _end,
    "Duration": _duration,
    "Nodes": _nodes,
    "NodeCnt": _node_count,
    "NodeCount": _node_count,
    "PartitionName": _partition,
    "Features": _features,
    "Flags": _flags,
    "Users": _users,
    "Accounts": _accounts,
}
