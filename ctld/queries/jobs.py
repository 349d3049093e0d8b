"""The job list behind squeue and `scontrol show job`: chosen here, sorted and formatted there."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import attrs

from ctld.commands import targets
from ctld.commands.cancel import JobFilter, matcher
from ctld.commands.permissions import Action, require
from ctld.commands.registry import Refusal
from ctld.model import spans
from ctld.model.history import Selection
from ctld.model.jobs import Job, JobState
from ctld.queries.job_columns import COLUMNS, FORECAST_COLUMNS, Rows, shown_state
from ctld.queries.paging import in_pages
from ctld.queries.registry import Pages, View, answers
from protocol import hostlist
from protocol.codec import record

_CELLS_IN_A_PAGE = 24_000
_MAX_JOBS_IN_A_PAGE = 2000
_LIVE_STATES = frozenset(("PENDING", "RUNNING", "SUSPENDED", "COMPLETING"))


@record
class ListJobs:
    columns: tuple[str, ...]
    jobs: tuple[str, ...] = ()
    filter: JobFilter = attrs.field(factory=JobFilter)
    licenses: tuple[str, ...] = ()
    # With no states, the living jobs. Ended ones are listed for MinJobAge, or for ever by id.
    states: tuple[str, ...] = ()
    hidden: bool = False
    each_task: bool = False
    each_candidate: bool = False
    planned: bool = False  # Work out when pending jobs will start, which takes a backfill pass.

    @property
    def wants_ended(self) -> bool:
        return not _LIVE_STATES.issuperset(self.states)


def _foresees(query: ListJobs) -> tuple[int, ...] | None:
    return () if query.planned and not FORECAST_COLUMNS.isdisjoint(query.columns) else None


@answers(ListJobs, "jobs", _foresees)
def _list_jobs(view: View, query: ListJobs) -> Pages:
    """Each page holds one list for each column asked for."""
    if len(query.columns) > len(COLUMNS) or not COLUMNS.keys() >= set(query.columns):
        raise Refusal(f"The columns of a job are {', '.join(COLUMNS)}", "invalid")
    tests = _tests(view, query)
    jobs = _by_id(view, query) if query.jobs else _everyones(view, query)
    if query.each_task:
        jobs = (*_each_task(job, tests) for job in jobs)
    return Pages(_pages(view, query, jobs, tests))


def _pages(
    view: View, query: ListJobs, jobs: Iterable[Job], tests: list[Callable[[Job], bool]]
) -> Iterator[list[list[Any]]]:
    size = min(_MAX_JOBS_IN_A_PAGE, _CELLS_IN_A_PAGE // max(1, len(query.columns)))
    for chosen in in_pages(jobs, size):
        for test in tests:
            chosen = list(filter(test, chosen))
        rows = Rows(view, chosen)
        if query.each_candidate:
            rows = rows.by_candidate(query.filter.partitions, query.filter.qos)
        yield [COLUMNS[name](rows) for name in query.columns]


def _tests(view: View, query: ListJobs) -> list[Callable[[Job], bool]]:
    tests = []
    layout = view.state.cluster.layout
    if query.filter != JobFilter():
        tests.append(matcher(query.filter))
        for name in hostlist.expand(query.filter.nodes):
            if name not in layout.index:
                raise Refusal(f"Invalid node name {name}", "invalid")
    if states := set(query.states):
        tests.append(lambda job: shown_state(job) in states)
    if licenses := set(query.licenses):
        tests.append(lambda job: any(name in licenses for name, _ in job.spec.shape.licenses))
    hidden = {name for name, partition in layout.partitions.items() if partition.hidden}
    if hidden and not (
        query.hidden or query.jobs or query.filter.partitions or view.caller.owns_cluster
    ):
        tests.append(lambda job: not hidden.issuperset(job.spec.terms.partitions))
    return tests


def _everyones(view: View, query: ListJobs) -> Iterable[Job]:
    state = view.state
    if users := set(query.filter.users):
        live = [state.jobs[each] for user in users for each in state.by_user.get(user, ())]
    else:
        live = list(state.jobs.values())
    if not query.wants_ended:
        return live
    own = users == {view.caller.user}
    selection = Selection(
        uids=(view.caller.uid,) if own else (),
        names=query.filter.names,
        ended_after=_forgotten_before(view),
    )
    return itertools.chain(live, _ended(view, selection, {job.id for job in live}))


def _ended(view: View, selection: Selection, listed: set[int]) -> Iterator[Job]:
    attempts = view.history.finished_jobs(selection)
    for job_id, each in itertools.groupby(attempts, lambda job: job.id):
        if job_id not in listed:
            yield list(each)[-1]


def _forgotten_before(view: View) -> float:
    age_s = view.state.cluster.config.min_job_age_s
    return view.now - age_s if age_s else 0.0


def _by_id(view: View, query: ListJobs) -> Iterable[Job]:
    """Like Slurm, it refuses an unknown id only when that is the one id asked for."""
    targets.check_ref_count(query.jobs)
    refs = [targets.parse_ref(text) for text in dict.fromkeys(query.jobs)]
    live = {_identity(job): job for ref in refs for job in targets.live_jobs(view.state, ref)}
    ended = (job for ref in refs for job in targets.finished_jobs(view.state, view.history, ref))
    if len(refs) == 1 and not live:
        since = 0.0 if query.wants_ended else _forgotten_before(view)
        first = next((job for job in ended if job.ended_at >= since), None)
        if first is None:
            raise Refusal(targets.INVALID_JOB, "invalid_job")
        ended = (job for job in itertools.chain([first], ended))
    listed = set(live)
    return itertools.chain(live.values(), _unlisted(ended, listed) if query.wants_ended else ())


def _identity(job: Job) -> object:
    return job.id, job.waiting_tasks


def _unlisted(jobs: Iterable[Job], listed: set[object]) -> Iterator[Job]:
    for job in jobs:
        if _identity(job) not in listed:
            listed.add(_identity(job))
            yield job


def _each_task(job: Job, tests: list[Callable[[Job], bool]]) -> Iterable[Job]:
    """An array that the tests will drop stays one record, for it may have millions of tasks."""
    if not (job.is_array_record and all(test(job) for test in tests)):
        return (job,)
    indexes = spans.indexes(job.waiting_tasks)
    return (job._replace(waiting_tasks=((index, index + 1, 1),)) for index in indexes)


@record
class ListSteps:
    jobs: tuple[str, ...] = ()
    filter: JobFilter = attrs.field(factory=JobFilter)


@answers(ListSteps, "steps")
def _list_steps(view: View, query: ListSteps) -> Pages:
    """The steps that run, with the script of a batch job as its step `batch`."""
    state = view.state
    if query.jobs:
        jobs = list(_by_id(view, ListJobs((), query.jobs)))
    else:
        jobs = [state.jobs[job_id] for job_id in sorted(state.cluster.runs)]
    steps = (
        step for job in filter(matcher(query.filter), jobs) for step in _steps_of(job, view.now)
    )
    return Pages(in_pages(steps, _MAX_JOBS_IN_A_PAGE // 4))


def _steps_of(job: Job, now: float) -> Iterator[dict[str, object]]:
    if job.run is None:
        return
    parts = [(str(step.id), step.name, step.shares, step.started_at) for step in job.steps]
    if job.spec.script:
        first = job.run.shares[0]._replace(tasks=1)
        parts.append(("batch", "batch", (first,), job.run.started_at))
    for step_id, name, shares, started_at in parts:
        yield {
            "job_id": job.id,
            "step_id": step_id,
            "label": f"{targets.job_label(job)}.{step_id}",
            "name": name,
            "state": "SUSPENDED" if job.state is JobState.SUSPENDED else "RUNNING",
            "partition": job.run.route.partition,
            "user_name": job.spec.terms.user,
            "user_id": job.spec.origin.uid,
            "start_time": int(started_at),
            "run_time": max(0, int(now - started_at)),
            "nodes": hostlist.fold(share.node for share in shares),
            "node_count": len(shares),
            "tasks": sum(share.tasks for share in shares),
            "cpus": sum(share.cpus for share in shares),
        }


@record
class ReadScript:
    job: str


@answers(ReadScript, "batch_script")
def _read_script(view: View, query: ReadScript) -> bytes:
    job = next(iter(_by_id(view, ListJobs((), (query.job,), states=tuple(JobState)))))
    require(view.state, view.caller, Action.READ_SCRIPT, job)
    if not job.spec.script:
        raise Refusal("The job is not a batch job", "invalid")
    return view.history.blob(job.spec.script)
