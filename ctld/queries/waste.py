"""Memory that was asked for and not used, by user, and the priority that asking for it bought."""

import math
from collections.abc import Iterator

import attrs

from ctld.model.history import History, Selection
from ctld.model.job_events import Started
from ctld.model.jobs import Job, Run
from ctld.queries.accounting_lines import peak_kb
from ctld.queries.paging import in_pages
from ctld.queries.registry import Pages, View, answers

# The priority factors that grow with the memory asked for.
MEMORY_FACTORS = ("mem_per_cpu", "scarcity")

_JOBS_IN_A_PAGE = 100


@attrs.frozen
class Waste:
    start: float = 0.0
    end: float = math.inf


@attrs.define
class Tally:
    user: str
    jobs: int = 0
    asked_mb: int = 0
    used_mb: float = 0.0
    asked_mb_s: float = 0.0
    unused_mb_s: float = 0.0
    priority: float = 0.0


@answers(Waste, "waste")
def _waste(view: View, query: Waste) -> Pages:
    """The last page holds a `Tally` of each user, as a map. Only measured jobs count."""
    jobs = view.history.finished_jobs(
        Selection(ended_after=query.start, submitted_before=query.end)
    )
    return Pages(_pages(view.history, jobs, query.end))


def _pages(history: History, jobs: Iterator[Job], end: float) -> Iterator[object]:
    tallies: dict[str, Tally] = {}
    for some in in_pages(jobs, _JOBS_IN_A_PAGE):
        for job in some:
            steps = history.finished_steps([job.id]) if job.steps_started else []
            if job.run and job.ended_at <= end and (used_mb := peak_kb(job, steps) / 1024):
                user = job.spec.terms.user
                _add(tallies.setdefault(user, Tally(user)), history, job, job.run, used_mb)
        yield None
    yield [attrs.asdict(tally) for tally in tallies.values() if tally.jobs]


def _add(tally: Tally, history: History, job: Job, run: Run, used_mb: float) -> None:
    asked_mb = sum(share.memory_mb for share in run.shares)
    if not asked_mb:
        return
    unused_mb, elapsed_s = max(0.0, asked_mb - used_mb), run.elapsed_s(job.ended_at)
    tally.jobs += 1
    tally.asked_mb += asked_mb
    tally.used_mb += used_mb
    tally.asked_mb_s += asked_mb * elapsed_s
    tally.unused_mb_s += unused_mb * elapsed_s
    tally.priority += _memory_priority(history, job) * unused_mb / asked_mb


def _memory_priority(history: History, job: Job) -> int:
    """From the factors logged with its start. A pruned log has lost them."""
    for seq in reversed(job.trail[:-1]):
        entry = history.entry(seq)
        if entry and isinstance(event := entry.events[seq - entry.seq], Started):
            return sum(points for name, points in event.factors if name in MEMORY_FACTORS)
    return 0
