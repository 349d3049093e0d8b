"""Answers once some jobs have all ended for good. A requeued job is still waited for."""

import itertools
from collections.abc import Iterator
from typing import Any

from ctld.commands import targets
from ctld.commands.registry import Refusal
from ctld.commands.targets import Ref
from ctld.model.jobs import Job
from ctld.queries.paging import in_pages
from ctld.queries.registry import NotYet, Pages, View, answers
from protocol.codec import record

_ROWS_IN_A_PAGE = 500


@record
class WaitForJobs:
    jobs: tuple[str, ...]


@answers(WaitForJobs, "wait")
def _wait(view: View, query: WaitForJobs) -> NotYet | Pages:
    targets.check_ref_count(query.jobs)
    refs = {text: targets.parse_ref(text) for text in query.jobs}
    for text, ref in refs.items():
        if ref.job_id > view.state.last_job_id:
            raise unknown_job(text)
    # The newest tends to end last, so waiting for it alone saves the most wake-ups.
    for ref in sorted(refs.values(), key=lambda ref: -ref.job_id):
        if targets.lives(view.state, ref):
            return NotYet((ref.job_id,))
    rows = (_row(job) for text, ref in refs.items() for job in _ended(view, text, ref))
    return Pages(in_pages(rows, _ROWS_IN_A_PAGE))


def unknown_job(text: str) -> Refusal:
    return Refusal(f"{targets.INVALID_JOB}: {text[:80]}", "invalid_job")


def _ended(view: View, text: str, ref: Ref) -> Iterator[Job]:
    jobs = targets.finished_jobs(view.state, view.history, ref)
    first = next(jobs, None)
    if first is None:
        raise unknown_job(text)
    return itertools.chain([first], jobs)


def _row(job: Job) -> tuple[Any, ...]:
    assert job.outcome
    outcome = job.outcome
    return targets.job_label(job), job.state.value, outcome.exit_code, outcome.signal, outcome.cause
