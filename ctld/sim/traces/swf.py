"""The Standard Workload Format: comments that begin with `;`, then 18 numbers for each job."""

import functools
import re

from ctld.model.jobs import NO_LIMIT, JobState, Shape, Terms
from ctld.policy.wording import plural
from ctld.sim.traces.trace import LATEST_INSTANT, Lines, Skip, Trace, TraceJob
from ctld.sim.workload import Attempt
from protocol.codec import new_row

FIELDS = 18
_SEPARATORS = re.compile('[,;|"]')
_HEADING = re.compile(r'[\s;#"]*(\w+)\s*:\s*(\d{1,3}(?:,\d{3})+(?!\d)|\d{1,18})')
_NUMBER = re.compile(r"-?\d+(\.\d*)?")
_STATES: dict[float, JobState] = {0: JobState.FAILED, 5: JobState.CANCELLED}
_PARTS_OF_A_JOB = (2, 3, 4)  # A checkpointed job has these rows besides the one that sums it up.
_UNDATED_START = 1_000_000_000


def is_row(line: str) -> bool:
    fields = _fields(line)
    return len(fields) == FIELDS and all(map(_NUMBER.fullmatch, fields))


def read(lines: Lines) -> Trace:
    trace, unlimited = Trace(), 0
    headings: dict[str, int] = {}
    for number, line in lines:
        if fields := _fields(line):
            try:
                job = _job(fields, headings.get("unixstarttime", _UNDATED_START))
            except Skip as cause:
                trace.skipped.add(str(cause), f"line {number}")
            else:
                trace.jobs.append(job)
                unlimited += float(fields[8]) <= 0
        elif not trace.jobs and (found := _HEADING.match(line)):
            headings[found[1].lower()] = int(found[2].replace(",", ""))
    if unlimited:
        trace.notes.append(f"For {plural(unlimited, 'job')}, the run time stands in for the limit.")
    trace.is_dated = "unixstarttime" in headings
    trace.pool_cpus, trace.pool_source = _pool(trace, headings)
    return trace


def _fields(line: str) -> list[str]:
    if line.lstrip(' \t"')[:1] in ";#":
        return []
    row, semicolon, _ = line.partition(";")
    if semicolon and len(row.split()) != FIELDS:  # Then it parts fields, and begins no remark.
        row = line
    return _SEPARATORS.sub(" ", row).split()


def _job(fields: list[str], began_at: int) -> TraceJob:
    if len(fields) != FIELDS:
        raise Skip(f"it does not have {FIELDS} fields")
    try:
        at, _, run_s, given, _, _, asked, limit_s, _, status, user = map(float, fields[1:12])
        cpus, limit_s = int(given if given > 0 else asked), limit_s if limit_s > 0 else run_s
        terms = _terms(int(user), min(max(1, -int(-limit_s // 1)), NO_LIMIT))
    except ValueError, OverflowError:
        raise Skip("a field is not a number") from None
    if status in _PARTS_OF_A_JOB:
        raise Skip("it is a part of a checkpointed job, which has a row of its own")
    if not 0 <= at < LATEST_INSTANT - began_at:
        raise Skip("its submit time is unknown or out of range")
    if not 0 <= run_s < NO_LIMIT:
        raise Skip("it has no run time")
    if not 0 < cpus <= NO_LIMIT:
        raise Skip("it has no count of processors")
    attempt = new_row(Attempt, (run_s, _STATES.get(status, JobState.COMPLETED), NO_LIMIT))
    return new_row(TraceJob, (began_at + at, fields[0], "", cpus, _shape(cpus), terms, attempt))


@functools.lru_cache(4096)
def _shape(cpus: int) -> Shape:
    return Shape(tasks=cpus)


@functools.lru_cache(16384)
def _terms(user: int, limit_s: int) -> Terms:
    return Terms(f"user{user}" if user >= 0 else "unknown", limit_s=limit_s)


def _pool(trace: Trace, headings: dict[str, int]) -> tuple[int, str]:
    for heading in "MaxProcs", "MaxNodes":
        if cpus := headings.get(heading.lower()):
            return cpus, f"the trace's {heading}"
    widest = max((job.cpus for job in trace.jobs), default=0)
    return widest, "the widest job, since the trace has no MaxProcs line"
