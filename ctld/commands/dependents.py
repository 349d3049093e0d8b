"""What a job's start or end does to the jobs that wait for it.

Each step of a chain is a consequence of the one before, so a chain of any length needs no
recursion. A term on a whole array is judged when its last task has ended, which leaves the owner
time to requeue a task that failed.
"""

from collections.abc import Iterable, Iterator

from ctld.commands import targets
from ctld.commands.dependencies import (
    KINDS,
    SINGLETON,
    Judge,
    Verdict,
    format_condition,
    has_started,
)
from ctld.commands.registry import Context, follows
from ctld.commands.targets import Ref
from ctld.model import job_events as ev
from ctld.model import spans
from ctld.model.events import Event
from ctld.model.jobs import NO_TASK, Condition, Job, JobState, Outcome
from ctld.model.state import State
from ctld.model.waits import EACH_TASK, Watch

NEVER_SATISFIED = "DependencyNeverSatisfied"


@follows(ev.Started, ev.Ended, ev.TasksCancelled, ev.Amended)
def _after_change(
    state: State, event: ev.Started | ev.Ended | ev.TasksCancelled | ev.Amended, context: Context
) -> Iterable[Event]:
    if not state.waits.watchers:
        return ()
    job, renamed = context.job(state, event.job_id), isinstance(event, ev.Amended)
    return _tell_watchers(state, job, renamed, context)


def _tell_watchers(state: State, job: Job, renamed: bool, context: Context) -> Iterator[Event]:
    watchers = state.waits.watchers
    for target in dict.fromkeys((job.family, job.id)):
        if target in watchers:
            review = _Review(state, context)
            for watch in _stirred(state, job, target, renamed):
                for job_id in sorted(watchers.get(target, {}).get(watch, ())):
                    yield from review.watcher(job_id, target, watch, job)


def _stirred(state: State, job: Job, target: int, renamed: bool) -> list[Watch]:
    """The watches on `target` whose answer may have changed with `job`."""
    if renamed:
        return [(SINGLETON, NO_TASK)]
    ended = job.id not in state.jobs
    kinds = KINDS if ended else ("after",)
    found: list[Watch] = []
    if target == job.array_id and job.task != NO_TASK:
        found += [(kind, job.task) for kind in kinds]
        if job.state is JobState.COMPLETED:
            found.append(("aftercorr", EACH_TASK))
    elif target == job.array_id:
        every = state.waits.watchers[target]
        found += sorted(watch for watch in every if spans.contains(job.waiting_tasks, watch[1]))
    if target not in state.jobs and target not in state.arrays:
        found += [(kind, NO_TASK) for kind in (*KINDS, SINGLETON)]
    elif has_started(state, Ref(target)):
        found.append(("after", NO_TASK))
    return found


@follows(ev.Submitted, ev.DependencyChanged)
def _take_up(
    state: State, event: ev.Submitted | ev.DependencyChanged, context: Context
) -> Iterable[Event]:
    job = state.jobs.get(event.job_id) if event.dependency else None
    return _Review(state, context).newcomer(job) if job and job.dependency else ()


class _Review:
    def __init__(self, state: State, context: Context) -> None:
        self._state, self._context = state, context
        self._judge = Judge(state, context.history)

    def watcher(self, job_id: int, target: int, watch: Watch, cause: Job) -> Iterator[Event]:
        job = self._state.jobs.get(job_id)
        if job is None or job.dependency is None:
            return
        kind, task = watch
        condition = Condition(kind, target, NO_TASK if kind == "aftercorr" else task)
        if kind == "after":  # It may have a delay.
            condition = next(
                each for each in job.dependency.conditions if each[:3] == condition[:3]
            )
        if task == EACH_TASK:
            yield from self._let_task_go(job_id, condition, cause.task)
        elif kind == SINGLETON:
            yield from self._find_namesake(job, condition)
        elif (verdict := self._judge.verdict(condition, job)) is not Verdict.WAITING:
            if verdict is Verdict.FAILED and kind == "aftercorr" and job.is_array_record:
                # Tasks that ended in the same batch as the last have not had their turn yet.
                yield from self._catch_up(job_id, condition)
                job = self._state.jobs[job_id]
            if job.dependency and condition in job.dependency.conditions:
                yield from self._settle(job, condition, verdict is Verdict.MET)

    def newcomer(self, job: Job) -> Iterator[Event]:
        """Catch up with what happened before the dependency was set."""
        assert job.dependency
        for condition in job.dependency.conditions if job.is_array_record else ():
            if condition.kind == "aftercorr":
                yield from self._catch_up(job.id, condition)
        yield from self._kill_if_doomed(job.id)

    def _catch_up(self, array_id: int, condition: Condition) -> Iterator[Event]:
        ended = targets.finished_jobs(self._state, self._context.history, Ref(condition.job_id))
        for task in [each.task for each in ended if each.state is JobState.COMPLETED]:
            yield from self._let_task_go(array_id, condition, task)

    def _let_task_go(self, array_id: int, condition: Condition, task: int) -> Iterator[Event]:
        state = self._state
        record = state.jobs.get(array_id)
        if record and spans.contains(record.waiting_tasks, task):
            yield targets.split_task(state, array_id, task)
        job_id = state.array_tasks.get(array_id, {}).get(task)
        job = state.jobs[job_id] if job_id else None
        if job and job.dependency and condition in job.dependency.conditions:
            yield from self._settle(job, condition, met=True)

    def _find_namesake(self, job: Job, condition: Condition) -> Iterator[Event]:
        assert job.dependency
        namesake = self._judge.namesake(job)
        if not namesake:
            yield from self._settle(job, condition, met=True)
        elif namesake != condition.job_id:
            new = Condition(SINGLETON, namesake)
            terms = tuple(new if each == condition else each for each in job.dependency.conditions)
            yield ev.DependencyChanged(job.id, job.dependency._replace(conditions=terms))

    def _settle(self, job: Job, condition: Condition, met: bool) -> Iterator[Event]:
        assert job.dependency
        if not met:
            yield ev.ConditionSettled(job.id, condition, met=False)
            yield from self._kill_if_doomed(job.id)
            return
        allowed_at = self._judge.start_allowed_at(condition)
        if allowed_at > max(job.begin_at, self._context.now):
            yield ev.Deferred(job.id, allowed_at)
        if job.dependency.any_one or len(job.dependency.conditions) == 1:
            yield ev.DependencyChanged(job.id, None)
        else:
            yield ev.ConditionSettled(job.id, condition, met=True)

    def _kill_if_doomed(self, job_id: int) -> Iterator[Event]:
        job = self._state.jobs.get(job_id)
        if not (job and job.spec.options.kill_on_invalid_dependency and job.dependency):
            return
        if job.dependency.is_doomed:
            failed = next(each for each in job.dependency.conditions if each.failed)
            cause = f"its dependency {format_condition(failed)} can never be met"
            yield ev.Ended(job_id, Outcome(JobState.CANCELLED, reason=NEVER_SATISFIED, cause=cause))
