"""`scontrol history`: all that has happened to a job, read back from the log along its trail."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from ctld.commands import targets
from ctld.commands.targets import Ref
from ctld.model import job_events as ev
from ctld.model.events import SYSTEM_UID, Entry, Event
from ctld.model.jobs import Job, Spec
from ctld.policy.wording import listed, plural, roughly
from ctld.queries.narration import happening, present, request_fields
from ctld.queries.paging import in_pages
from ctld.queries.registry import Pages, View, answers
from ctld.queries.wait import unknown_job
from protocol.codec import record

MAX_TASKS_TOLD = 1000
_EVENTS_IN_A_PAGE = 100
# What a person asks for. Any other event in a person's command is a consequence.
_REQUESTS = (
    ev.Amended,
    ev.Held,
    ev.Released,
    ev.LimitChanged,
    ev.Suspended,
    ev.Resumed,
    ev.Signalled,
    ev.Stopping,
    ev.Revived,
    ev.TasksCancelled,
)


@record
class JobHistory:
    job: str


@answers(JobHistory, "history")
def _history(view: View, query: JobHistory) -> Pages:
    """A heading for each job, then pages of its events: seq, time, uid or -1, type and words."""
    jobs = jobs_meant(view, query.job, MAX_TASKS_TOLD + 1)
    return Pages(_Teller(view).pages(jobs))


def jobs_meant(view: View, text: str, most: int) -> list[Job]:
    """Those that live, then those that have ended."""
    ref: Ref = targets.parse_ref(text)
    live = targets.live_jobs(view.state, ref)
    every = itertools.chain(live, targets.finished_jobs(view.state, view.history, ref))
    jobs = list(itertools.islice(every, most))
    if not jobs:
        raise unknown_job(text)
    return jobs


def title(job: Job) -> str:
    return f"Job {targets.job_label(job)[:200]} ({job.spec.name}, user {job.spec.terms.user})"


class _Teller:
    def __init__(self, view: View) -> None:
        self._view = view
        self._entry = functools.lru_cache(16)(view.history.entry)  # Tasks share their first ones.

    def pages(self, jobs: list[Job]) -> Iterator[dict[str, Any]]:
        for job in sorted(jobs[:MAX_TASKS_TOLD], key=lambda job: (job.is_array_record, job.task)):
            label, rows = targets.job_label(job), self._rows(job)
            yield {"job": label, "summary": f"{title(job)} {present(job, self._view.now)}"}
            yield from ({"events": page} for page in in_pages(rows, _EVENTS_IN_A_PAGE))
        if len(jobs) > MAX_TASKS_TOLD:
            example = f"{jobs[0].array_id}_[1-10]"
            yield {"note": f"Only {MAX_TASKS_TOLD} tasks are shown. Name others, as in {example}."}

    def _rows(self, job: Job) -> Iterator[tuple[int, float, int, str, str]]:
        spec: Spec | None = None
        since, queued_as, trail = job.submitted_at, "", dict.fromkeys(job.trail)
        if pruned := len(list(itertools.takewhile(lambda seq: self._entry(seq) is None, trail))):
            words = f"({plural(pruned, 'earlier event')} pruned from the log)"
            yield 0, 0.0, SYSTEM_UID, "Pruned", words
        for seq in trail:
            if (entry := self._entry(seq)) is None:
                continue
            event = entry.events[seq - entry.seq]
            words = happening(event)
            if isinstance(event, ev.Queued) and words == queued_as:
                continue
            if isinstance(event, ev.Queued | ev.Dequeued | ev.Started):
                queued_as = words
            if isinstance(event, ev.Amended) and spec:
                words = f"changed: {_difference(spec, event.spec)}"
            elif isinstance(event, ev.Started):
                words += f"; it had waited {roughly(entry.time - since)}"
            if isinstance(event, ev.Submitted | ev.Amended):
                spec = event.spec
            if isinstance(event, ev.Submitted | ev.Ended | ev.Revived):
                since = entry.time
            # The news of an end may have waited for the controller to come back.
            at = (isinstance(event, ev.Ended) and event.ended_at) or entry.time
            yield seq, at, _asker(entry, event), type(event).__name__, words


def _asker(entry: Entry, event: Event) -> int:
    if isinstance(event, ev.Ended):  # A waiting job is cancelled with no Stopping before it.
        return entry.uid if event.outcome.uid == entry.uid else SYSTEM_UID
    is_timing = isinstance(event, ev.Deferred | ev.DependencyChanged)
    if is_timing and not any(isinstance(each, ev.Ended) for each in entry.events):
        return entry.uid
    return entry.uid if isinstance(event, _REQUESTS) else SYSTEM_UID


def _difference(old: Spec, new: Spec) -> str:
    before, after = request_fields(old), request_fields(new)
    changes = [
        f"{name} from {before.get(name, 'none')} to {after.get(name, 'none')}"
        for name in before | after
        if before.get(name) != after.get(name)
    ]
    return listed(changes) or "its files, mail or other options"
