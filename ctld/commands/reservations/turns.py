"""A reservation begins, ends and comes round again by the clock, each time with an event."""

import time
from collections.abc import Iterator

import attrs

from ctld.commands.endings import stop_job
from ctld.commands.registry import ALARMS, Alarm, Context
from ctld.model.events import SYSTEM_UID, Event
from ctld.model.job_events import Amended, Held
from ctld.model.jobs import Job, JobState, Stop
from ctld.model.reservations import PERIODS_S, Reservation, ReservationRemoved, ReservationSet
from ctld.model.state import State


def at_present_turn(reservation: Reservation, now: float) -> Reservation:
    """It on its first turn that is not over. Days and weeks keep to the time on the wall clock."""
    period_s, first = reservation.period_s, reservation.starts_at
    turn = max(0, int((now - reservation.ends_at) // period_s)) if period_s else 0
    starts_at = first
    while period_s and starts_at + reservation.length_s <= now:
        starts_at = first + turn * period_s
        if period_s >= PERIODS_S["DAILY"]:
            starts_at += time.localtime(first).tm_gmtoff - time.localtime(starts_at).tm_gmtoff
        turn += 1
    ends_at = starts_at + reservation.length_s
    return attrs.evolve(reservation, starts_at=starts_at, ends_at=ends_at, active=starts_at <= now)


def _due_at(reservation: Reservation) -> float:
    return reservation.ends_at if reservation.active else reservation.starts_at


def _next_due_at(state: State) -> float | None:
    reservations = state.cluster.reservations
    return min(map(_due_at, reservations.values())) if reservations else None


def _ring(state: State, context: Context) -> Iterator[Event]:
    for reservation in list(state.cluster.reservations.values()):
        if _due_at(reservation) > context.now:
            continue
        is_over = reservation.ends_at <= context.now
        if is_over:
            yield from _end_jobs(state, reservation)
        if is_over and not reservation.period_s:
            for job in list(state.jobs.values()):
                if reservation.name in job.spec.terms.reservations:
                    yield from _do_without(job, reservation)
            yield ReservationRemoved(reservation.name)
        else:
            yield ReservationSet(at_present_turn(reservation, context.now))


def _end_jobs(state: State, reservation: Reservation) -> Iterator[Event]:
    if "FLEX" in reservation.flags:
        return
    stop = Stop(JobState.TIMEOUT, SYSTEM_UID, cause=f"reservation {reservation.name} ended")
    for job_id, run in list(state.cluster.runs.items()):
        if run.route.reservation == reservation.name:
            yield from stop_job(state.jobs[job_id], stop)


def _do_without(job: Job, reservation: Reservation) -> Iterator[Event]:
    """A job that could only have run inside is held, so that its owner decides."""
    terms = job.spec.terms
    others = tuple(name for name in terms.reservations if name != reservation.name)
    goes_on = others or job.run or {"FLEX", "NO_HOLD_JOBS_AFTER"}.intersection(reservation.flags)
    if not (goes_on or job.hold):
        yield Held(job.id, "user", f"reservation {reservation.name} ended before it could start")
    yield Amended(job.id, job.spec._replace(terms=terms._replace(reservations=others)), job.barred)


ALARMS.append(Alarm(_next_due_at, _ring))
