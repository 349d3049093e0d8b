"""Carries out one command: decide, apply, and follow through. Nothing here is durable yet."""

import importlib
import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import ctld.commands
from ctld.commands.registry import (
    ALARMS,
    DECIDERS,
    FOLLOWERS,
    NO_BLOBS,
    Context,
    Decision,
    decides,
)
from ctld.model.events import Entry, Event
from ctld.model.fold import apply
from ctld.model.jobs import Job, Step
from ctld.model.state import State
from protocol.codec import new_row, record

for _subject in pkgutil.walk_packages(ctld.commands.__path__, "ctld.commands."):
    if _subject.name != __name__:
        importlib.import_module(_subject.name)


class Result(NamedTuple):
    reply: Any
    entry: Entry | None = None  # None if nothing changed.
    blobs: Mapping[bytes, bytes] = NO_BLOBS
    departed: Sequence[tuple[int, Job | Step]] = ()


def execute(state: State, command: object, context: Context, request_id: bytes = b"") -> Result:
    """Raises `Refusal` with the state untouched. After any other error, the state is unusable."""
    uid = context.caller.uid
    if request_id and (earlier := first_answer(state, uid, request_id)):
        return earlier
    first_seq = state.seq + 1
    decision = DECIDERS[type(command)](state, command, context)
    applied: list[Event] = []
    _apply_all(state, decision.events, context, applied)
    for cause in applied:  # It grows as consequences are found.
        for follow in FOLLOWERS.get(type(cause), ()):
            if consequences := follow(state, cause, context):
                _apply_all(state, consequences, context, applied)
    if not applied:
        return Result(decision.reply)
    reply = decision.reply if request_id else None
    if request_id:
        state.remember(uid, request_id, reply)
    entry = new_row(Entry, (first_seq, context.now, uid, request_id, reply, tuple(applied)))
    if decision.blobs:
        context.history.add((), decision.blobs)
    departed, state.departed = state.departed, []
    return new_row(Result, (decision.reply, entry, decision.blobs, departed))


def first_answer(state: State, uid: int, request_id: bytes) -> Result | None:
    """If this request has been carried out already."""
    for replies in state.replies, state.older_replies:
        if (uid, request_id) in replies:
            return Result(replies[uid, request_id])
    return None


def _apply_all(
    state: State, events: Iterable[Event], context: Context, applied: list[Event]
) -> None:
    departed = state.departed
    known = len(departed)
    for event in events:
        apply(state, event, context.now)
        applied.append(event)
        if departed and len(departed) > known:
            context.history.add(departed[known:], NO_BLOBS)
            known = len(departed)


@record
class Tick:
    """The time of an alarm has come."""


def next_alarm(state: State) -> float | None:
    earliest = None
    for alarm in ALARMS:
        at = alarm.due_at(state)
        if at is not None and (earliest is None or at < earliest):
            earliest = at
    return earliest


@decides(Tick)
def _tick(state: State, command: Tick, context: Context) -> Decision:
    def ring() -> Iterable[Event]:
        for alarm in ALARMS:
            due_at = alarm.due_at(state)
            if due_at is not None and due_at <= context.now:
                yield from alarm.ring(state, context)

    return Decision(ring())
