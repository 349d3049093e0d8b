"""Which jobs a user means by `12`, `12_3` or `12_[1-4,7]`, and acting on each of them."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ctld.commands.effort import Effort
from ctld.commands.registry import Context, Decision, Refusal
from ctld.model import spans
from ctld.model.events import Event
from ctld.model.history import History, Selection
from ctld.model.job_events import TaskSplit
from ctld.model.jobs import NO_TASK, Job
from ctld.model.spans import Spans
from ctld.model.state import State
from protocol.values import is_number

MAX_REFS = 10_000
MAX_SPLITS = 20_000  # Tasks that one request may turn into jobs of their own.
MAX_ERRORS = 1000

INVALID_JOB = "Invalid job id specified"
_BY_NAME = ("name=", "jobname=")

Act = Callable[[Job], Sequence[Event]]  # It may raise `Refusal`.


class Ref(NamedTuple):
    job_id: int
    tasks: Spans | None = None  # None for the whole job or array.


class Reach(NamedTuple):
    """The living jobs of a `Ref`."""

    jobs: list[Job]  # Those that it covers whole.
    record: Job | None = None  # The array's record, if it covers only some of its waiting tasks.
    taken: Spans = ()
    left: Spans = ()

    @property
    def touched(self) -> list[Job]:
        return [self.record, *self.jobs] if self.record else self.jobs


def parse_ref(text: str) -> Ref:
    number, underscore, tasks = text.partition("_")
    if not is_number(number) or not 0 < int(number) < 2**32:
        raise Refusal(INVALID_JOB, "invalid_job")
    if not underscore or tasks == "*":
        return Ref(int(number))
    if tasks.startswith("[") and tasks.endswith("]"):
        tasks = tasks[1:-1].partition("%")[0]  # As squeue prints it.
    try:
        return Ref(int(number), spans.parse_spans(tasks))
    except ValueError as error:
        raise Refusal(f"{INVALID_JOB}: {error}", "invalid_job") from None


def job_label(job: Job, throttle: int = 0) -> str:
    """As squeue names it."""
    if not job.array_id:
        return str(job.id)
    if job.task != NO_TASK:
        return f"{job.array_id}_{job.task}"
    if job.outcome and job.task_count == 1:  # It was cancelled by itself, before it could start.
        return f"{job.array_id}_{job.waiting_tasks[0][0]}"
    cap = f"%{throttle}" if throttle else ""
    return f"{job.array_id}_[{spans.format_spans(job.waiting_tasks)}{cap}]"


def reach(state: State, ref: Ref) -> Reach:
    own = state.jobs.get(ref.job_id)
    if ref.job_id not in state.arrays:
        return Reach([own] if own and ref.tasks is None else [])
    record = own if own and own.is_array_record else None
    split = state.array_tasks.get(ref.job_id, {})
    jobs = [state.jobs[split[task]] for task in _tasks_among(split, ref.tasks)]
    if record is None:
        return Reach(jobs)
    taken, left = _partition(record.waiting_tasks, ref.tasks) if ref.tasks else ((), ())
    if not left:
        return Reach([record, *jobs])
    return Reach(jobs, record, taken, left) if taken else Reach(jobs)


def seek(state: State, text: str, effort: Effort) -> tuple[Ref, Reach]:
    """`parse_ref` and `reach`, within a request's budget."""
    effort.on_indexes(text.partition("_")[2])
    ref = parse_ref(text)
    record = state.jobs.get(ref.job_id)
    if ref.tasks and record:
        effort.spend(len(record.waiting_tasks))
    found = reach(state, ref)
    effort.spend(len(found.jobs))
    return ref, found


def _partition(tasks: Spans, wanted: Spans) -> tuple[Spans, Spans]:
    try:
        return spans.partition(tasks, wanted)
    except ValueError as error:
        raise Refusal(str(error), "too_large") from None


def _tasks_among(split: dict[int, int], wanted: Spans | None) -> list[int]:
    if wanted is None:
        return sorted(split)
    if spans.count(wanted) <= len(split):
        return [task for task in spans.indexes(wanted) if task in split]
    return sorted(task for task in split if spans.contains(wanted, task))


def lives(state: State, ref: Ref) -> bool:
    if ref.tasks is None:
        return ref.job_id in state.jobs or ref.job_id in state.arrays
    if spans.count(ref.tasks) > 1:
        return bool(reach(state, ref).touched)
    task, record = ref.tasks[0][0], state.jobs.get(ref.job_id)
    waits = record is not None and spans.contains(record.waiting_tasks, task)
    return waits or task in state.array_tasks.get(ref.job_id, ())


def live_jobs(state: State, ref: Ref) -> list[Job]:
    """An array's record comes first, narrowed to the waiting tasks that are meant."""
    found = reach(state, ref)
    record = [found.record._replace(waiting_tasks=found.taken)] if found.record else []
    return record + found.jobs


def finished_jobs(state: State, history: History, ref: Ref) -> Iterator[Job]:
    """The last attempt of each job that is meant and has ended for good."""
    if ref.tasks and spans.count(ref.tasks) == 1:
        last: Iterable[Job | None] = [history.finished_task(ref.job_id, ref.tasks[0][0])]
    elif (own := history.finished_job(ref.job_id)) and own.array_id != ref.job_id:
        last = [own] if ref.tasks is None else []
    else:
        attempts = history.finished_jobs(Selection(job_ids=(ref.job_id,)))
        last = (list(each)[-1] for _, each in itertools.groupby(attempts, lambda job: job.id))
    for job in last:
        if job and job.id not in state.jobs and (meant := narrowed(job, ref.tasks)):
            yield meant


def narrowed(job: Job, wanted: Spans | None) -> Job | None:
    if wanted is None:
        return job
    if job.task != NO_TASK:
        return job if spans.contains(wanted, job.task) else None
    taken, _ = _partition(job.waiting_tasks, wanted)
    return job._replace(waiting_tasks=taken) if taken else None


def absence(state: State, history: History, ref: Ref, finished_message: str) -> Refusal:
    """Why a `Ref` reaches no living job."""
    if next(finished_jobs(state, history, ref), None):
        return Refusal(finished_message, "finished")
    return Refusal(INVALID_JOB, "invalid_job")


def split_task(state: State, array_id: int, task: int) -> TaskSplit:
    is_last = state.jobs[array_id].task_count == 1
    return TaskSplit(array_id if is_last else state.next_job_id, array_id, task)


def check_ref_count(refs: Sequence[str]) -> None:
    if len(refs) > MAX_REFS:
        raise Refusal(f"one request may name at most {MAX_REFS} jobs", "too_large")


class Errors(list[Any]):
    """What went wrong for each job, as a reply has it."""

    def note(self, label: str, refusal: Refusal) -> None:
        if len(self) < MAX_ERRORS:
            self.append((label[:80], refusal.code, str(refusal)))


class Rounds:
    """Applies `act` to every job that some texts name. One job's refusal stops no other."""

    def __init__(self, state: State, context: Context, act: Act, revive: Act | None = None) -> None:
        self._state, self._context = state, context
        self._act, self._revive = act, revive
        self._errors = Errors()
        self._splits_left = MAX_SPLITS
        self.effort = Effort()

    def decide(self, texts: Sequence[str]) -> Decision:
        check_ref_count(texts)
        if sum(text.lower().startswith(_BY_NAME) for text in texts) > 1:
            raise Refusal("one request may have only one name=", "too_large")
        reply: dict[str, Any] = {}
        return Decision(self._events(texts, reply), reply)

    def _events(self, texts: Sequence[str], reply: dict[str, Any]) -> Iterator[Event]:
        for text in dict.fromkeys(texts):
            try:
                by_name = text.lower().startswith(_BY_NAME)
                yield from self._named(text.partition("=")[2]) if by_name else self._meant(text)
            except Refusal as refusal:
                self._errors.note(text, refusal)
        reply["errors"] = tuple(self._errors)

    def _named(self, name: str) -> Iterator[Event]:
        own = map(
            self._state.jobs.__getitem__, self._state.by_user.get(self._context.caller.user, ())
        )
        jobs = sorted((job for job in own if job.spec.name == name), key=lambda job: job.id)
        if not jobs:
            raise Refusal("You have no job of that name", "invalid_job")
        return self._each(jobs, self._act)

    def _meant(self, text: str) -> Iterator[Event]:
        state, history = self._state, self._context.history
        ref, found = seek(state, text, self.effort)
        finished: list[Job] = []
        if self._revive:
            finished += itertools.islice(finished_jobs(state, history, ref), self._splits_left + 1)
        if not found.touched and not finished:
            raise absence(state, history, ref, "Job has already finished")
        # Asking about the record first keeps a refused or idle request from splitting it.
        tasks = found.taken if found.record and self._act(found.record) else ()
        self._spend(spans.count(tasks) + len(finished))
        yield from self._each(found.jobs, self._act)
        for task in spans.indexes(tasks):
            split = split_task(state, ref.job_id, task)
            yield split
            yield from self._each([state.jobs[split.job_id]], self._act)
        if self._revive:
            yield from self._each(finished, self._revive)

    def _spend(self, tasks: int) -> None:
        if tasks > self._splits_left:
            raise Refusal(f"At most {MAX_SPLITS} tasks can be picked out at once", "too_large")
        self._splits_left -= tasks

    def _each(self, jobs: Iterable[Job], act: Act) -> Iterator[Event]:
        for job in jobs:
            try:
                yield from act(job)
            except Refusal as refusal:
                self._errors.note(job_label(job), refusal)
