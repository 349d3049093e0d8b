"""Submission: many jobs in one request, each accepted or refused by itself.

The reply has, for each job, its id or a code and a message. Whose jobs they are comes from the
socket. What the jobs of one request have in common is checked once.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ctld.commands import job_bounds
from ctld.commands.admission import Admitted, admit, bar
from ctld.commands.cautions import cautions
from ctld.commands.dependencies import Judge
from ctld.commands.effort import Effort
from ctld.commands.job_bounds import invalid
from ctld.commands.permissions import Action, require
from ctld.commands.registry import Caller, Context, Decision, Refusal, blob_digest, decides
from ctld.model import spans
from ctld.model.history import History
from ctld.model.job_events import Submitted
from ctld.model.jobs import NO_LIMIT, UNSET, Array, Job, Options, Origin, Shape, Spec, Terms
from ctld.model.spans import Spans
from ctld.model.state import State, last_start_at
from ctld.policy.catalog import Catalog
from protocol.codec import new_row, record
from protocol.values import parse_count

MAX_JOBS_IN_A_REQUEST = 5000
NO_BLOB = -1


class JobRequest(NamedTuple):
    name: str = ""
    script: int = NO_BLOB  # A place in the request's blobs, like the next. None for an allocation.
    environment: int = NO_BLOB
    command: tuple[bytes, ...] = ()
    submit_dir: bytes = b"/"
    work_dir: bytes = b""  # `submit_dir` when empty.
    umask: int = 0o022
    shape: Shape = Shape()
    terms: Terms = Terms()
    options: Options = Options()
    requeue: bool | None = None  # For these three, None leaves it to the configuration.
    append: bool | None = None
    kill_on_invalid_dependency: bool | None = None
    hold: bool = False
    begin_at: float = 0.0
    dependency: str = ""
    array: str = ""


@record
class Submit:
    jobs: tuple[JobRequest, ...]
    blobs: tuple[bytes, ...] = ()
    warnings: bool = False  # A job that is accepted in spite of one then gets it beside its id.


@decides(Submit, "submit")
def _submit(state: State, command: Submit, context: Context) -> Decision:
    intake = Intake(state, command, context.caller, context.now, context.history, context.catalog)
    reply: list[Any] = []

    def events() -> Iterator[Submitted]:
        for request in command.jobs:
            try:
                event = intake.take(request)
            except Refusal as refusal:
                reply.append((refusal.code, str(refusal)))
            else:
                warning = command.warnings and intake.cautions(event)
                reply.append((event.job_id, warning) if warning else event.job_id)
                yield event

    return Decision(events(), reply, intake.blobs)


class Intake:
    """Turns the jobs of one request into events."""

    def __init__(
        self,
        state: State,
        command: Submit,
        caller: Caller,
        now: float,
        history: History,
        catalog: Catalog,
    ) -> None:
        require(state, caller, Action.SUBMIT)
        if len(command.jobs) > MAX_JOBS_IN_A_REQUEST:
            raise job_bounds.too_large(
                "the request", len(command.jobs), MAX_JOBS_IN_A_REQUEST, "jobs"
            )
        self._state, self._caller, self._now = state, caller, now
        self._catalog, self._offered = catalog, command.blobs
        self._judge = Judge(state, history)
        self._digests: dict[tuple[int, Callable[[bytes], None]], bytes | Refusal] = {}
        self._origins: dict[tuple[Any, ...], Origin] = {}
        self._effort = Effort()
        self._is_within_limits = False
        self.blobs: dict[bytes, bytes] = {}  # Of accepted jobs only.

    def take(self, request: JobRequest) -> Submitted:
        state, job_id = self._state, self._state.next_job_id
        spec, admitted = self._spec(request)
        if "," in request.array:
            self._effort.on_indexes(request.array)
        array, tasks = _parse_array(state, request) if request.array else (None, ())
        barred = bar(state, admitted, array.size if array else 1)
        self._is_within_limits = admitted.is_within_limits and not barred
        dependency, begin_at = None, request.begin_at
        if begin_at or request.dependency or spec.options.deadline:
            job_bounds.check_value("begin_at", begin_at)
            job = Job(job_id, spec, self._now, array_id=job_id if array else 0)
            if request.dependency:
                self._effort.on_dependency(request.dependency)
                dependency, allowed_at = self._judge.resolve(request.dependency, job)
                begin_at = max(begin_at, allowed_at)
            check_deadline(job, max(begin_at, self._now))
            begin_at = begin_at if begin_at > self._now else 0.0
        if spec.script:
            self.blobs[spec.script] = self._offered[request.script]
        if environment := spec.origin.environment:
            self.blobs[environment] = self._offered[request.environment]
        hold = "user" if request.hold else ""
        return Submitted(job_id, spec, hold, begin_at, dependency, barred, array, tasks)

    def cautions(self, event: Submitted) -> str:
        """For the job that was taken last."""
        return cautions(self._catalog, event, self._is_within_limits)

    def _spec(self, request: JobRequest) -> tuple[Spec, Admitted]:
        job_bounds.check_value("name", request.name)
        job_bounds.check_arguments(request.command)
        script = self._digest(request.script, job_bounds.check_script)
        origin, config = self._origin(request), self._state.cluster.config
        admitted = self._admit(origin, request.shape, request.terms)
        options = _settled_options(
            request.options,
            bool(script) and _either(request.requeue, config.job_requeue),
            _either(request.append, config.job_file_append),
            _either(request.kill_on_invalid_dependency, config.kill_invalid_depend),
        )
        shape, terms = admitted.shape, admitted.terms
        spec = new_row(Spec, (request.name, shape, terms, origin, options, script, request.command))
        return spec, admitted

    def _digest(self, place: int, check: Callable[[bytes], None]) -> bytes:
        if place == NO_BLOB:
            return b""
        if not 0 <= place < len(self._offered):
            raise invalid("the request lacks the job's script or environment")
        found = self._digests.get((place, check))
        if found is None:
            try:
                check(self._offered[place])
                found = blob_digest(self._offered[place])
            except Refusal as refusal:
                found = refusal
            self._digests[place, check] = found
        if isinstance(found, Refusal):
            raise found.with_traceback(None)
        return found

    def _origin(self, request: JobRequest) -> Origin:
        key = request.environment, request.submit_dir, request.work_dir, request.umask
        if key not in self._origins:
            environment = self._digest(request.environment, job_bounds.check_environment)
            self._origins[key] = _checked_origin(self._caller, *key[1:], environment)
        return self._origins[key]

    def _admit(self, origin: Origin, shape: Shape, terms: Terms) -> Admitted:
        state, caller = self._state, self._caller
        if terms.nice < 0 or terms.priority != UNSET:
            require(state, caller, Action.FAVOUR)
        known: dict[object, Admitted] = state.cluster.memo("admitted")
        found = known.get(key := (shape, terms, caller.user, caller.uid, caller.groups))
        if found is None:
            self._effort.on_hosts(shape.nodelist)
            self._effort.on_hosts(shape.exclude)
            if len(known) >= MAX_JOBS_IN_A_REQUEST:
                known.clear()
            own = new_row(Terms, (caller.user, *terms[1:]))
            found = known[key] = admit(state, self._catalog, origin, shape, own)
        return found


@functools.lru_cache(4096)
def _checked_origin(
    caller: Caller, submit_dir: bytes, work_dir: bytes, umask: int, environment: bytes
) -> Origin:
    work_dir = work_dir or submit_dir
    job_bounds.check_directory("submit_dir", submit_dir)
    job_bounds.check_directory("work_dir", work_dir)
    job_bounds.check_value("umask", umask)
    who = caller.uid, caller.gid, caller.groups, caller.host
    return Origin(*who, submit_dir, work_dir, umask, environment)


@functools.lru_cache(4096)
def _settled_options(options: Options, requeue: bool, append: bool, kill: bool) -> Options:
    job_bounds.check_options(options)
    return options._replace(requeue=requeue, append=append, kill_on_invalid_dependency=kill)


def _either(own: bool | None, default: bool) -> bool:
    return default if own is None else own


def check_deadline(job: Job, earliest_start: float) -> None:
    deadline = job.spec.options.deadline
    if deadline and last_start_at(job) < earliest_start:
        raise invalid(
            "with its time limit, the job cannot end by its deadline"
            "\nRequested time limit is invalid (missing or exceeds some limit)"
        )


def _parse_array(state: State, request: JobRequest) -> tuple[Array, Spans]:
    indexes, percent, cap = request.array.partition("%")
    size_limit = state.cluster.config.max_array_size
    try:
        if request.script == NO_BLOB:
            raise ValueError("only a batch job can be an array")
        tasks = spans.parse_spans(indexes.strip().removeprefix("[").removesuffix("]"))
        throttle = min(parse_count(cap), NO_LIMIT) if percent else 0
        highest = tasks[-1][1] - 1
        if highest >= size_limit:
            raise ValueError(f"index {highest} is not below MaxArraySize, which is {size_limit}")
    except ValueError as error:
        raise Refusal(f"{error}\nInvalid job array specification", "array") from None
    stride = tasks[0][2] if len(tasks) == 1 else 1
    return Array(spans.count(tasks), tasks[0][0], highest, stride, throttle), tasks
