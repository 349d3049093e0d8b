"""The figures by which a schedule is judged."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ctld.model.jobs import Route
from ctld.sim.records import Course, Record
from protocol.codec import new_row

SLOWDOWN_BOUND_S = 10.0


class JobTimes(NamedTuple):
    """A job's attempts taken together."""

    route: Route
    wait_s: float
    run_s: float
    started: bool


class Summary(NamedTuple):
    """Of the jobs that started."""

    jobs: int = 0
    mean_bounded_slowdown: float = 0.0
    mean_wait_s: float = 0.0
    median_wait_s: float = 0.0
    p95_wait_s: float = 0.0
    max_wait_s: float = 0.0
    utilization: float = 0.0  # From the first arrival to the last end.
    makespan_s: float = 0.0
    cpus: int = 0


def by_job(records: Iterable[Record]) -> list[tuple[Record, JobTimes]]:
    """Each job's last attempt, and its times. A trace may give several jobs one label."""
    jobs: list[tuple[Record, JobTimes]] = []
    places: dict[str, int] = {}
    for record in records:
        wait_s, run_s = record.started_at - record.queued_at, record.run_s
        started = bool(record.shares)
        if record.attempt and record.label in places:
            before = jobs[places[record.label]][1]
            times = wait_s + before.wait_s, run_s + before.run_s, started or before.started
            jobs[places[record.label]] = record, JobTimes(record.route, *times)
        else:
            places[record.label] = len(jobs)
            jobs.append((record, new_row(JobTimes, (record.route, wait_s, run_s, started))))
    return jobs


def summarise(course: Course) -> Summary:
    started = [times for _, times in by_job(course.records) if times.started]
    cpus = sum(course.cpus.values())
    if not started:
        return Summary(cpus=cpus)
    waits_s = np.array([times.wait_s for times in started])
    runs_s = np.array([times.run_s for times in started])
    slowdowns = np.maximum(1, (waits_s + runs_s) / np.maximum(runs_s, SLOWDOWN_BOUND_S))
    ran = [record for record in course.records if record.shares]
    span_s = max(each.ended_at for each in ran) - min(each.queued_at for each in ran)
    used = sum(each.run_s * share.cpus for each in ran for share in each.shares)
    median_s, p95_s = np.percentile(waits_s, [50, 95]).tolist()
    waits = float(waits_s.mean()), median_s, p95_s, float(waits_s.max())
    utilization = used / (cpus * span_s) if span_s else 0.0
    return Summary(len(started), float(slowdowns.mean()), *waits, utilization, span_s, cpus)
