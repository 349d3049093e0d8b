"""A node's status: what its agent's comings and goings do to it, and `scontrol update node`.

Jobs on a node that goes down are ended by a rule in `endings`.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ctld.commands import endings
from ctld.commands.permissions import Action, require
from ctld.commands.registry import Context, Decision, Refusal, decides
from ctld.model.config import NodeGroup
from ctld.model.events import SYSTEM_UID, Event
from ctld.model.jobs import JobState, Outcome
from ctld.model.layout import gres_totals
from ctld.model.nodes import NodesChanged, NodeStatus
from ctld.model.state import State
from protocol import hostlist
from protocol.codec import record

NOT_RESPONDING = "Not responding"
MAX_REASON_CHARS = 1024
_LOW = "Low "

Change = Callable[[str, NodeStatus], NodeStatus]


class Capacity(NamedTuple):
    cpus: int
    memory_mb: int
    gpus: int


class Registration(NamedTuple):
    nodes: tuple[str, ...]
    incarnation: str
    capacity: Capacity | None = None
    """What the agent found, unless its nodes are make-believe."""
    lost: tuple[tuple[int, int], ...] = ()
    """Attempts that an earlier incarnation may have started, and that this one lacks."""


@record
class NodesHeard:
    """All the node manager's news of nodes. Safe to repeat."""

    registrations: tuple[Registration, ...] = ()
    absent: tuple[str, ...] = ()
    """No agent serves these now, so they get no new work."""
    silent: tuple[str, ...] = ()
    """These have had no agent for SlurmdTimeout."""
    unwell: tuple[tuple[str, str], ...] = ()
    """Nodes to drain, with the reason."""
    mended: tuple[tuple[str, str], ...] = ()
    """Nodes to undrain, if this is still the reason."""


@record
class UpdateNode:
    nodes: str
    state: str = ""
    reason: str = ""


@decides(NodesHeard)
def _nodes_heard(state: State, command: NodesHeard, context: Context) -> Decision:
    now, reasons, mended = context.now, dict(command.unwell), dict(command.mended)

    def drained(name: str, status: NodeStatus) -> NodeStatus:
        return _drained(status, reasons[name], now)

    def undrained(name: str, status: NodeStatus) -> NodeStatus:
        is_mended = (status.reason, status.reason_uid) == (mended[name], SYSTEM_UID)
        return without(status, drain=True) if is_mended else status

    def events() -> Iterator[Event]:
        yield from change_nodes(state, mended, undrained)
        for registration in command.registrations:
            yield from _register(state, registration, context)
        yield from change_nodes(
            state, command.absent, lambda _, old: old._replace(responding=False)
        )
        yield from change_nodes(state, command.silent, lambda _, old: _silenced(old, now))
        yield from change_nodes(state, reasons, drained)

    return Decision(events())


def _register(state: State, registration: Registration, context: Context) -> Iterator[Event]:
    cluster = state.cluster
    for job_id, attempt in registration.lost:
        job = state.jobs.get(job_id)
        if job and job.run and job.attempt == attempt:
            node = next(s.node for s in job.run.shares if s.node in registration.nodes)
            cause = f"node {node} restarted, or lost its launcher, while the job ran"
            outcome = Outcome(JobState.NODE_FAIL, cause=cause)
            yield from endings.end_attempt(job, outcome, context.history)

    def registered(name: str, old: NodeStatus) -> NodeStatus:
        status = old._replace(responding=True, incarnation=registration.incarnation)
        lack = _shortfall(cluster.layout.groups[name], registration.capacity)
        if _is_short(status):
            status = status if lack == status.reason else without(status, drain=True)
        if lack:
            return _drained(status, lack, context.now)
        is_back = not old.responding or old.incarnation != status.incarnation
        if old.down and is_back and _returns(old, cluster.config.return_to_service):
            return without(status, down=True)
        return status

    yield from change_nodes(state, registration.nodes, registered)


def _returns(status: NodeStatus, return_to_service: int) -> bool:
    """A node whose agent comes for the first time has not failed, however long it took."""
    forgiven = return_to_service == 1 or not status.incarnation
    return return_to_service == 2 or (forgiven and status.down_for_silence)


def _shortfall(group: NodeGroup, found: Capacity | None) -> str:
    if found is None:
        return ""
    configured = Capacity(group.cpus, group.memory_mb, gres_totals(group.gres).get("gpu", 0))
    for what, has, needs in zip(("CPUs", "RealMemory", "GPUs"), found, configured, strict=True):
        if has < needs:
            return f"{_LOW}{what} (reported:{has} < configured:{needs})"
    return ""


def _is_short(status: NodeStatus) -> bool:
    return status.reason.startswith(_LOW) and status.reason_uid == SYSTEM_UID


def _silenced(status: NodeStatus, now: float) -> NodeStatus:
    status = status._replace(responding=False)
    if status.down:
        return status
    status = status._replace(down=True, down_for_silence=True)
    return status if status.drain else _explained(status, NOT_RESPONDING, SYSTEM_UID, now)


def _drained(status: NodeStatus, reason: str, now: float) -> NodeStatus:
    """The first reason stays: an administrator may have written it."""
    if status.drain:
        return status
    return _explained(status._replace(drain=True), reason, SYSTEM_UID, now)


def _explained(status: NodeStatus, reason: str, uid: int, now: float) -> NodeStatus:
    return status._replace(reason=reason[:MAX_REASON_CHARS], reason_uid=uid, reason_at=now)


def without(status: NodeStatus, *, drain: bool = False, down: bool = False) -> NodeStatus:
    if drain:
        status = status._replace(drain=False)
    if down:
        status = status._replace(down=False, down_for_silence=False)
    return status if status.drain or status.down else _explained(status, "", SYSTEM_UID, 0.0)


def change_nodes(state: State, names: Iterable[str], change: Change) -> Iterator[Event]:
    """One event for all the nodes that come to the same status."""
    statuses = state.cluster.node_status
    alike: dict[NodeStatus, list[str]] = {}
    for name in names:
        if name in statuses and (status := change(name, statuses[name])) != statuses[name]:
            alike.setdefault(status, []).append(name)
    for status, changed in alike.items():
        yield NodesChanged(hostlist.fold(changed), status)


_TRANSITIONS: dict[str, Callable[[NodeStatus], NodeStatus]] = {
    "DRAIN": lambda status: status._replace(drain=True),
    "DOWN": lambda status: status._replace(down=True, down_for_silence=False),
    "FAIL": lambda status: status._replace(drain=True),
    "RESUME": lambda status: without(status, drain=True, down=True),
    "IDLE": lambda status: without(status, drain=True, down=True),
    "UNDRAIN": lambda status: without(status, drain=True),
    "": lambda status: status,
}
_NEED_A_REASON = ("DRAIN", "DOWN", "FAIL")


@decides(UpdateNode, op="update_node")
def _update_node(state: State, command: UpdateNode, context: Context) -> Decision:
    require(state, context.caller, Action.MANAGE_NODES)
    names, wanted = _named(state, command.nodes), command.state.upper()
    if wanted not in _TRANSITIONS:
        choices = ", ".join(filter(None, _TRANSITIONS))
        raise Refusal(f"Invalid node state specified: {command.state!r} is none of {choices}")
    if wanted in _NEED_A_REASON and not command.reason.strip():
        raise Refusal("You must specify a reason when DOWNING or DRAINING a node. Request denied")
    if not wanted and not command.reason:
        raise Refusal("No changes specified")
    for name in names:
        status = state.cluster.node_status[name]
        if _is_short(status) and not _TRANSITIONS[wanted](status).drain:
            raise Refusal(
                f"node {name} has less than is configured: {status.reason}\n"
                "It returns by itself once its hardware or the configuration is put right."
            )

    def updated(name: str, old: NodeStatus) -> NodeStatus:
        status = _TRANSITIONS[wanted](old)
        if command.reason and (status.drain or status.down or not wanted):
            return _explained(status, command.reason, context.caller.uid, context.now)
        return status

    return Decision(change_nodes(state, names, updated))


def _named(state: State, text: str) -> list[str]:
    known = state.cluster.node_status
    try:
        names = list(known) if text.upper() == "ALL" else hostlist.expand(text)
    except ValueError as error:
        raise Refusal(f"Invalid node name specified: {error}") from None
    unknown = [name for name in names if name not in known]
    if unknown or not names:
        raise Refusal(f"Invalid node name specified: {hostlist.fold(unknown)}"[:200])
    return list(dict.fromkeys(names))
