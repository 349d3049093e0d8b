"""What a dependency means: its syntax, and whether each term is met by how jobs really ended."""

import enum
from collections.abc import Iterator

from ctld.commands import targets
from ctld.commands.registry import Refusal
from ctld.commands.targets import Ref
from ctld.model.history import History
from ctld.model.jobs import NO_TASK, Condition, Dependency, Job, JobState
from ctld.model.state import State
from protocol.values import parse_count

MAX_CONDITIONS = 20_000
KINDS = ("after", "afterany", "afterok", "afternotok", "aftercorr")
SINGLETON = "singleton"

_MAX_DELAY_MINUTES = 10_000_000


class Verdict(enum.Enum):
    WAITING = enum.auto()
    MET = enum.auto()
    FAILED = enum.auto()
    UNKNOWN = enum.auto()  # No record says how the job ended.


def problem(cause: str) -> Refusal:
    return Refusal(f"{cause}\nJob dependency problem", "dependency")


def parse_dependency(text: str) -> Dependency:
    if text.count(":") + text.count(",") + text.count("?") > 2 * MAX_CONDITIONS:
        raise problem(f"a dependency may name at most {MAX_CONDITIONS} jobs")
    if "," in text and "?" in text:
        raise problem("a dependency may join its terms with , (all) or ? (any one), but not both")
    conditions: dict[tuple[str, int, int], Condition] = {}
    for term in text.replace("?", ",").split(","):
        for each in _parse_term(term.strip().lower()):
            key = each.kind, each.job_id, each.task
            # Of two delays after one job, the one that decides.
            conditions[key] = (min if "?" in text else max)(each, conditions.get(key, each))
    if len(conditions) > MAX_CONDITIONS:
        raise problem(f"a dependency may name at most {MAX_CONDITIONS} jobs")
    return Dependency(tuple(conditions.values()), "?" in text)


def _parse_term(term: str) -> Iterator[Condition]:
    if term == SINGLETON:
        yield Condition(SINGLETON, 0)
        return
    kind, *words = ["afterany", *term.split(":")] if term[:1].isdigit() else term.split(":")
    kind = "afterany" if kind == "afterburstbuffer" else kind
    if kind not in KINDS:
        kinds = ", ".join(KINDS)
        raise problem(f"{kind[:80]!r} is not a kind of dependency: use {kinds} or {SINGLETON}")
    for word in words or [""]:
        yield _parse_target(kind, word)


def _parse_target(kind: str, word: str) -> Condition:
    ref, plus, minutes = word.partition("+")
    job_id, underscore, task = ref.removesuffix("_*").partition("_")
    try:
        condition = Condition(
            kind,
            parse_count(job_id),
            parse_count(task) if underscore else NO_TASK,
            60 * min(parse_count(minutes), _MAX_DELAY_MINUTES) if plus else 0,
        )
    except ValueError:
        raise problem(f"{kind} needs a job id such as 12 or 12_3, not {word[:80]!r}") from None
    if plus and kind != "after":
        raise problem(f"only 'after' takes a delay, not {kind}")
    return condition


def format_target(condition: Condition) -> str:
    task = "" if condition.task == NO_TASK else f"_{condition.task}"
    return f"{condition.job_id}{task}"


def format_condition(condition: Condition) -> str:
    if condition.kind == SINGLETON:
        return SINGLETON
    delay = f"+{condition.delay_s // 60}" if condition.delay_s else ""
    return f"{condition.kind}:{format_target(condition)}{delay}"


def target_ref(condition: Condition) -> Ref:
    task = condition.task
    return Ref(condition.job_id, None if task == NO_TASK else ((task, task + 1, 1),))


class Judge:
    """Remembers how jobs ended, so it must not outlive a command."""

    def __init__(self, state: State, history: History) -> None:
        self._state, self._history = state, history
        self._successes: dict[Ref, bool | None] = {}

    def resolve(self, text: str, job: Job) -> tuple[Dependency | None, float]:
        """The terms of `text` that `job` has yet to wait for, and when the others let it start."""
        parsed = parse_dependency(text)
        unmet, starts = [], []
        for condition in dict.fromkeys(self._aimed(each, job) for each in parsed.conditions):
            verdict = self.verdict(condition, job)
            if verdict is Verdict.UNKNOWN:
                raise problem(f"there is no record of job {format_target(condition)}")
            if verdict is Verdict.MET:
                starts.append(self.start_allowed_at(condition))
            else:
                unmet.append(condition._replace(failed=verdict is Verdict.FAILED))
        if parsed.any_one and starts:
            return None, min(starts)
        return Dependency(tuple(unmet), parsed.any_one) if unmet else None, max(starts, default=0.0)

    def _aimed(self, condition: Condition, job: Job) -> Condition:
        state = self._state
        if condition.kind == SINGLETON:
            return Condition(SINGLETON, self.namesake(job))
        if not 0 < condition.job_id <= state.last_job_id:
            raise problem(f"there has never been a job {condition.job_id}")
        is_plain = condition.job_id in state.jobs and condition.job_id not in state.arrays
        has_pairs = job.array_id and condition.task == NO_TASK and not is_plain
        if condition.kind == "aftercorr" and not has_pairs:
            return condition._replace(kind="afterok")
        return condition

    def namesake(self, job: Job) -> int:
        state, user = self._state, job.spec.terms.user
        own = map(state.jobs.__getitem__, state.by_user.get(user, ()))
        return state.waits.namesake_before(user, job.spec.name, job.family, own)

    def verdict(self, condition: Condition, job: Job) -> Verdict:
        if condition.kind == SINGLETON:
            return Verdict.WAITING if condition.job_id else Verdict.MET
        if condition.kind == "aftercorr" and job.task != NO_TASK:
            own = self.verdict(Condition("afterok", condition.job_id, job.task), job)
            if own is not Verdict.UNKNOWN:
                return own
        ref = target_ref(condition)
        if targets.lives(self._state, ref):
            started = condition.kind == "after" and has_started(self._state, ref)
            return Verdict.MET if started else Verdict.WAITING
        if condition.kind in ("after", "afterany") and self._was_issued(ref):
            return Verdict.MET
        succeeded = self.succeeded(ref)
        if succeeded is None:
            return Verdict.UNKNOWN
        if condition.kind in ("after", "afterany"):
            return Verdict.MET
        return Verdict.MET if succeeded != (condition.kind == "afternotok") else Verdict.FAILED

    def _was_issued(self, ref: Ref) -> bool:
        return ref.tasks is None and ref.job_id >= self._state.cluster.config.first_job_id

    def succeeded(self, ref: Ref) -> bool | None:
        """Whether all of a finished job or array did. None if nothing of it is on record."""
        if ref not in self._successes:
            found = None
            for job in targets.finished_jobs(self._state, self._history, ref):
                if not (found := job.state is JobState.COMPLETED):
                    break
            self._successes[ref] = found
        return self._successes[ref]

    def start_allowed_at(self, condition: Condition) -> float:
        """For a term that is met."""
        if not condition.delay_s:
            return 0.0
        ref = target_ref(condition)
        jobs = targets.live_jobs(self._state, ref)
        jobs += targets.finished_jobs(self._state, self._history, ref)
        moments = [job.run.started_at if job.run else job.ended_at for job in jobs]
        return max(moments, default=0.0) + condition.delay_s


def has_started(state: State, ref: Ref) -> bool:
    """Whether nothing of it waits any more."""
    if ref.tasks is None and ref.job_id in state.arrays:
        record = state.jobs.get(ref.job_id)
        running = state.array_running.get(ref.job_id, 0)
        split = state.array_tasks.get(ref.job_id, ())
        return not (record and record.is_array_record) and running == len(split)
    return all(job.run for job in targets.live_jobs(state, ref))


def check_no_cycle(state: State, job: Job, dependency: Dependency) -> None:
    """Refuse a dependency that would make `job` wait for itself, through any number of others."""
    seen: set[Ref] = set()
    stack = [(target_ref(each), each) for each in dependency.conditions]
    while stack:
        ref, first = stack.pop()
        if ref in seen:
            continue
        seen.add(ref)
        for other in targets.live_jobs(state, ref):
            if other.id == job.id:
                label = targets.job_label(job)
                raise problem(f"{format_condition(first)} would make job {label} wait for itself")
            if other.dependency:
                stack += [(target_ref(each), first) for each in other.dependency.conditions]
