"""What sacct and seff ask: the attempts that match, living or finished, with their steps."""

import heapq
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import attrs

from ctld.commands import targets
from ctld.commands.permissions import Action, require
from ctld.commands.registry import Refusal
from ctld.commands.targets import Ref
from ctld.model import spans
from ctld.model.history import Selection
from ctld.model.jobs import Job, JobState, Step
from ctld.queries.accounting_lines import COLUMNS, JobLine, lines_of
from ctld.queries.paging import in_pages
from ctld.queries.registry import Pages, View, answers
from protocol import hostlist

_JOBS_IN_A_PAGE = 200
_MAX_COLUMNS = 200
_COUNTS = ("cpus", "nodes", "limit_s")

_job_order = operator.attrgetter("id", "attempt")


@attrs.frozen
class Accounting:
    """An empty filter admits all."""

    columns: tuple[str, ...]
    jobs: tuple[str, ...] = ()
    users: dict[str, int] | None = None  # Names with their uids. None means the caller.
    names: tuple[str, ...] = ()
    states: tuple[str, ...] = ()
    start: float | None = 0.0  # None means now, in both.
    end: float | None = math.inf
    one_of: dict[str, tuple[Any, ...]] = attrs.field(factory=dict)  # Values, by column.
    between: dict[str, tuple[int, int]] = attrs.field(factory=dict)
    nodes: str = ""
    with_steps: bool = True
    every_attempt: bool = False
    truncate: bool = False


@attrs.frozen
class StoredText:
    job: str
    environment: bool = False  # Else the script.


@answers(StoredText, "sacct_text")
def _stored_text(view: View, query: StoredText) -> tuple[str, bytes]:
    """The job's label and its script or environment, which may be empty."""
    ref = targets.parse_ref(query.job)
    living = targets.live_jobs(view.state, ref)
    job = next(itertools.chain(living, targets.finished_jobs(view.state, view.history, ref)), None)
    if job is None:
        raise Refusal(targets.INVALID_JOB, "invalid_job")
    require(view.state, view.caller, Action.READ_SCRIPT, job)
    digest = job.spec.origin.environment if query.environment else job.spec.script
    return targets.job_label(job), digest and view.history.blob(digest)


@answers(Accounting, "sacct")
def _account(view: View, query: Accounting) -> Pages:
    """For each job: its array or itself, its task, and the rows of it and of its steps."""
    if len(query.columns) > _MAX_COLUMNS:
        raise Refusal(f"a query may have at most {_MAX_COLUMNS} columns", "too_large")
    for name in (*query.columns, *query.one_of, *query.between):
        if name not in COLUMNS or (name in query.between and name not in _COUNTS):
            raise Refusal(f"unknown column {name[:40]!r}")
    targets.check_ref_count(query.jobs)
    search = _Search(view, query)
    return Pages(search.pages(search.attempts()))


class _Search:
    def __init__(self, view: View, query: Accounting) -> None:
        self.view, self.query = view, query
        self.start = view.now if query.start is None else query.start
        self.end = view.now if query.end is None else query.end
        own = {view.caller.user: view.caller.uid}
        self.users = own if query.users is None else query.users
        self.refs = _merged([targets.parse_ref(text) for text in query.jobs])
        self.states = set(query.states)
        self.tests = list(self._tests())
        self.window = (self.start, self.end) if query.truncate else (0.0, math.inf)

    def attempts(self) -> Iterator[Job]:
        """By job and attempt. The living are as they are at this call."""
        return heapq.merge(self._finished(), self._living(), key=_job_order)

    def pages(self, attempts: Iterator[Job]) -> Iterator[list[Any]]:
        """A page is bounded by the jobs examined, so it may be empty."""
        # One that ends between two pages can come both as living and as finished.
        unique = (next(same) for _, same in itertools.groupby(attempts, _job_order))
        by_job = (list(each) for _, each in itertools.groupby(unique, lambda job: job.id))
        for examined in in_pages(by_job, _JOBS_IN_A_PAGE):
            yield self._page([line for each in examined for line in self._matches(each)])

    def _matches(self, attempts: list[Job]) -> list[JobLine]:
        lines = [JobLine(self.view, job, self.window) for job in attempts]
        lines = [line for line in lines if all(test(line) for test in self.tests)]
        return lines if self.query.every_attempt else lines[-1:]

    def _page(self, lines: list[JobLine]) -> list[Any]:
        ended: dict[tuple[int, int], list[Step]] = {}
        stepped = [line.job.id for line in lines if line.job.steps_started]
        for step in self.view.history.finished_steps(stepped):
            ended.setdefault((step.job_id, step.attempt), []).append(step)
        page = []
        for line in lines:
            job = line.job
            line.note_steps(ended.get((job.id, job.attempt), ()))
            shown = lines_of(line) if self.query.with_steps else [line]
            rows = [[getattr(each, name) for name in self.query.columns] for each in shown]
            page.append((job.array_id or job.id, job.task, rows))
        return page

    def _living(self) -> list[Job]:
        state = self.view.state
        if self.refs:
            found = {job.id: job for ref in self.refs for job in targets.live_jobs(state, ref)}
            return sorted(found.values(), key=_job_order)
        of_users = (job_id for user in self.users for job_id in state.by_user.get(user, ()))
        jobs: Iterable[Job]
        jobs = map(state.jobs.__getitem__, of_users) if self.users else state.jobs.values()
        if names := set(self.query.names):  # Tools poll by name, beside everyone else's queue.
            jobs = [job for job in jobs if job.spec.name in names]
        return sorted(jobs, key=operator.itemgetter(0))

    def _finished(self) -> Iterable[Job]:
        history = self.view.history
        selection = Selection(
            uids=tuple(self.users.values()),
            names=self.query.names,
            ended_after=self.start,
            submitted_before=self.end,
        )
        if not self.refs:
            return history.finished_jobs(selection)
        wanted = {ref.job_id: ref.tasks for ref in self.refs}
        single = {
            array_id: tasks[0][0]
            for array_id, tasks in wanted.items()
            if tasks and spans.count(tasks) == 1 and not self.query.every_attempt
        }
        # Polling one task of a vast array must not read them all.
        tasks = filter(None, itertools.starmap(history.finished_task, single.items()))
        others = tuple(wanted.keys() - single.keys())
        rest = history.finished_jobs(attrs.evolve(selection, job_ids=others)) if others else ()
        found = heapq.merge(sorted(tasks, key=_job_order), rest, key=_job_order)
        return filter(None, (_part_wanted(job, wanted) for job in found))

    def _tests(self) -> Iterator[Callable[[JobLine], bool]]:
        query, uids = self.query, set(self.users.values())
        if names := set(query.names):
            yield lambda line: line.job.spec.name in names
        if uids:
            yield lambda line: line.job.spec.origin.uid in uids
        yield lambda line: self._is_in_window(line.job)
        for column, values in query.one_of.items():
            yield _one_of(column, values)
        for column, (least, most) in query.between.items():
            yield _between(column, least, most)
        if query.nodes:
            try:
                nodes = set(hostlist.expand(query.nodes))
            except ValueError as error:
                raise Refusal(f"Invalid node list: {error}") from None
            yield lambda line: any(share.node in nodes for share in line.shares)

    def _is_in_window(self, job: Job) -> bool:
        if self.query.states:
            spells = [spell for state, spell in _spells(job).items() if state in self.states]
        else:
            spells = [(job.submitted_at, job.ended_at if job.outcome else math.inf)]
        return any(since <= self.end and until >= self.start for since, until in spells)


def _spells(job: Job) -> dict[str, tuple[float, float]]:
    """From when until when the attempt was in each state."""
    ended_at = job.ended_at if job.outcome else math.inf
    run = job.run
    spells = {JobState.PENDING.value: (job.submitted_at, run.started_at if run else ended_at)}
    if run:
        spells[JobState.RUNNING] = run.started_at, run.suspended_at or ended_at
        if run.suspended_at:
            spells[JobState.SUSPENDED] = run.suspended_at, ended_at
    if job.outcome:
        spells[job.outcome.state] = ended_at, ended_at
    return spells


def _one_of(column: str, values: tuple[Any, ...]) -> Callable[[JobLine], bool]:
    """A waiting job may list several partitions or QOS, and any of them counts."""
    wanted = set(map(str, values))
    return lambda line: not wanted.isdisjoint(str(getattr(line, column)).split(","))


def _between(column: str, least: int, most: int) -> Callable[[JobLine], bool]:
    return lambda line: least <= getattr(line, column) <= most


def _merged(refs: list[Ref]) -> list[Ref]:
    """One `Ref` for each job or array."""
    by_id: dict[int, list[spans.Spans | None]] = {}
    for ref in refs:
        by_id.setdefault(ref.job_id, []).append(ref.tasks)
    try:
        return [
            Ref(job_id, spans.union(range(*span) for tasks in each for span in tasks or ()))
            if all(each)
            else Ref(job_id)
            for job_id, each in by_id.items()
        ]
    except ValueError as error:
        raise Refusal(str(error), "too_large") from None


def _part_wanted(job: Job, wanted: dict[int, spans.Spans | None]) -> Job | None:
    if job.id in wanted and wanted[job.id] is None:
        return job
    return targets.narrowed(job, wanted[job.array_id]) if job.array_id in wanted else None
