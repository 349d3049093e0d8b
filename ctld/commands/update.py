"""`scontrol update job`: a table row for each field. All changes to a job hold, or none does."""

import difflib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ctld.commands import job_bounds
from ctld.commands.admission import admit, bar
from ctld.commands.control import hold_job
from ctld.commands.dependencies import Judge, check_no_cycle
from ctld.commands.job_bounds import MAX_GRES, invalid
from ctld.commands.permissions import Action, require
from ctld.commands.registry import Context, Decision, Refusal, decides
from ctld.commands.submit import check_deadline
from ctld.commands.targets import Rounds
from ctld.model import job_events as ev
from ctld.model.events import Event
from ctld.model.jobs import NO_LIMIT, UNSET, Amounts, Job, Spec
from ctld.model.state import State
from ctld.policy.routes import routes_of, time_limit_s
from protocol import values
from protocol.codec import record

MAX_CHANGES = 100
_NO_MEMORY = {"mem_per_node": UNSET, "mem_per_cpu": UNSET, "mem_per_gpu": UNSET}


@record
class UpdateJob:
    jobs: tuple[str, ...]
    changes: tuple[tuple[str, str], ...]  # As typed, but for instants: seconds since 1970.


class Field(NamedTuple):
    part: str  # Of the job's spec. Empty for what is not there or needs more than setting.
    attribute: str
    parse: Callable[[str], Any]
    while_running: bool = False
    action: Action = Action.UPDATE


class Change(NamedTuple):
    key: str
    field: Field
    value: Any


class Adjustment(NamedTuple):
    by_s: int


def _words(text: str) -> tuple[str, ...]:
    return tuple(values.parse_list(text))


def _limit(text: str) -> int:
    return min(values.parse_time_limit_s(text) or NO_LIMIT, NO_LIMIT)


def _limit_or_adjustment(text: str) -> int | Adjustment:
    if text[:1] not in ("+", "-") or text == "-1":
        return _limit(text)
    return Adjustment((values.parse_time_limit_s(text[1:]) or 0) * (1 if text[0] == "+" else -1))


def _node_range(text: str) -> tuple[int, int]:
    low, dash, high = text.partition("-")
    return values.parse_count(low), values.parse_count(high if dash else low)


def _amounts(text: str) -> Amounts:
    """`gpu:a100:2,nvme` or `solver:4`."""
    found = []
    for item in values.parse_list("" if text.lower() == "none" else text):
        name = item.removeprefix("gres/").removeprefix("gres:")
        head, colon, count = name.rpartition(":")
        is_counted = colon and values.is_number(count.rstrip("kmgtKMGT"))
        found.append((head, values.parse_scaled(count, MAX_GRES)) if is_counted else (name, 1))
    return tuple(found)


def _exclusive(text: str) -> bool:
    return text.lower() == "exclusive" or not (text.lower() == "ok" or values.parse_boolean(text))


_count, _memory, _path = values.parse_count, values.parse_memory_mb, os.fsencode
FIELDS = {
    "Account": Field("terms", "account", str),
    "ArrayTaskThrottle": Field("", "throttle", _count, while_running=True),
    "Comment": Field("options", "comment", str, while_running=True),
    "CPUsPerTask": Field("shape", "cpus_per_task", _count),
    "Deadline": Field("options", "deadline", lambda text: float(_count(text))),
    "Dependency": Field("", "dependency", str),
    "EndTime": Field("", "end_at", _count, while_running=True),
    "ExcNodeList": Field("shape", "exclude", str),
    "Features": Field("shape", "constraint", str),
    "Gres": Field("shape", "gres_per_node", _amounts),
    "JobName": Field("spec", "name", str, while_running=True),
    "Licenses": Field("shape", "licenses", _amounts),
    "MailType": Field(
        "options", "mail_types", lambda text: _words(text.upper()), True, Action.REDIRECT
    ),
    "MailUser": Field("options", "mail_user", str, True, Action.REDIRECT),
    "MinCPUsNode": Field("shape", "min_cpus_per_node", _count),
    "MinMemoryCPU": Field("shape", "mem_per_cpu", _memory),
    "MinMemoryNode": Field("shape", "mem_per_node", _memory),
    "Nice": Field("terms", "nice", values.parse_integer),
    "NumCPUs": Field("", "cpus", lambda text: _node_range(text)[0]),
    "NumNodes": Field("", "nodes", _node_range),
    "NumTasks": Field("shape", "tasks", _count),
    "OverSubscribe": Field("shape", "exclusive", _exclusive),
    "Partition": Field("terms", "partitions", _words),
    "Prefer": Field("shape", "prefer", str),
    "Priority": Field("terms", "priority", values.parse_integer),
    "QOS": Field("terms", "qos", _words),
    "ReqNodeList": Field("shape", "nodelist", str),
    "Requeue": Field("options", "requeue", values.parse_boolean, while_running=True),
    "ReservationName": Field("terms", "reservations", _words),
    "StartTime": Field("", "begin_at", _count),
    "StdErr": Field("options", "error", _path, action=Action.REDIRECT),
    "StdIn": Field("options", "input", _path, action=Action.REDIRECT),
    "StdOut": Field("options", "output", _path, action=Action.REDIRECT),
    "TasksPerNode": Field("shape", "tasks_per_node", _count),
    "TimeLimit": Field("", "limit_s", _limit_or_adjustment, while_running=True),
    "TimeMin": Field("terms", "min_limit_s", _limit),
    "WCKey": Field("options", "wckey", str, while_running=True),
    "WorkDir": Field("origin", "work_dir", _path, action=Action.REDIRECT),
}
_KEYS = {key.lower(): key for key in FIELDS} | {
    "eligibletime": "StartTime",
    "name": "JobName",
    "nodelist": "ReqNodeList",
    "reqnodes": "NumNodes",
    "shared": "OverSubscribe",
    "trespernode": "Gres",
}


@decides(UpdateJob, "update_job")
def _update(state: State, command: UpdateJob, context: Context) -> Decision:
    if not 0 < len(command.changes) <= MAX_CHANGES:
        raise invalid(f"name from 1 to {MAX_CHANGES} fields to change, such as TimeLimit=30")
    changes = [_parse_change(key, text) for key, text in command.changes]
    dependency = ",".join(change.value for change in changes if change.key == "Dependency")

    def update(job: Job) -> Sequence[Event]:
        rounds.effort.on_dependency(dependency)
        return _Draft(state, context, job).events(changes)

    rounds = Rounds(state, context, update)
    return rounds.decide(command.jobs)


def _parse_change(typed: str, text: str) -> Change:
    word = typed[:80].lower()
    if word.endswith(("+", "-")) and _key(word[:-1]) == "TimeLimit":
        word, text = word[:-1], word[-1] + text
    key = _key(word)
    try:
        return Change(key, FIELDS[key], FIELDS[key].parse(text))
    except ValueError as error:
        raise invalid(f"Invalid {key} value: {error}") from None


def _key(word: str) -> str:
    matches = {_KEYS[word]} if word in _KEYS else {_KEYS[k] for k in _KEYS if k.startswith(word)}
    if len(matches) == 1:
        return matches.pop()
    near = sorted(matches) or [_KEYS[each] for each in difflib.get_close_matches(word, _KEYS, 1)]
    hint = f" (did you mean {' or '.join(near)}?)" if near else ""
    raise invalid(f"Update of this parameter is not supported: {word}{hint}")


class _Draft:
    """One job as it would be after the changes."""

    def __init__(self, state: State, context: Context, job: Job) -> None:
        self._state, self._context, self._job = state, context, job
        self._spec = job.spec
        self._extras: dict[str, Any] = {}

    def events(self, changes: Sequence[Change]) -> Sequence[Event]:
        job = self._job
        for key, field, value in changes:
            self._require(field.action)
            if job.run and not field.while_running:
                raise Refusal(
                    f"Job is no longer pending execution, so its {key} is fixed", "running"
                )
            self._set(field, value)
        events = [*self._amended(), *self._timing(), *self._throttled()]
        if self._extras.get("hold"):
            events += hold_job(self._state, self._context, job)
        return events

    def _require(self, action: Action) -> None:
        require(self._state, self._context.caller, action, self._job)

    def _put(self, part: str, **fields: Any) -> None:
        if part != "spec":
            fields = {part: getattr(self._spec, part)._replace(**fields)}
        self._spec = self._spec._replace(**fields)

    def _set(self, field: Field, value: Any) -> None:
        match field.attribute, value:
            case "priority", 0:
                self._extras["hold"] = True
            case "nodes", (low, high):
                self._put("shape", min_nodes=low, max_nodes=high)
            case "cpus", cpus:
                self._put("shape", tasks=-(-cpus // max(1, self._spec.shape.cpus_per_task)))
            case "limit_s" | "end_at", _:
                self._set_limit(self._limit_meant(field.attribute, value))
            case "mem_per_node" | "mem_per_cpu", _:
                self._put("shape", **{**_NO_MEMORY, field.attribute: value})
            case _ if field.part:
                self._put(field.part, **{field.attribute: value})
            case _:
                self._extras[field.attribute] = value

    def _limit_now(self) -> int:
        job, cluster = self._job, self._state.cluster
        if job.run:
            return job.run.limit_s
        routes = routes_of(cluster, job.spec.terms, job.barred)
        if job.spec.terms.limit_s != UNSET or not routes:
            return NO_LIMIT if job.spec.terms.limit_s == UNSET else job.spec.terms.limit_s
        return max(time_limit_s(cluster, job.spec.terms, route) for route in routes)

    def _limit_meant(self, attribute: str, value: int | Adjustment) -> int:
        if isinstance(value, Adjustment):
            if self._limit_now() == NO_LIMIT:
                raise invalid("Job has no time limit to add to or take from")
            return self._limit_now() + value.by_s
        if attribute == "limit_s":
            return value
        if self._job.run is None:
            raise Refusal("Job is pending execution, so it has no EndTime yet", "pending")
        now = self._context.now
        return round(value - now + self._job.run.elapsed_s(now))

    def _set_limit(self, limit_s: int) -> None:
        if limit_s <= 0:
            raise invalid("That would leave the job no time at all")
        if limit_s > self._limit_now():
            self._require(Action.FAVOUR)
        limit_s = self._extras["limit_s"] = min(limit_s, NO_LIMIT)
        self._put("terms", limit_s=limit_s, min_limit_s=min(self._spec.terms.min_limit_s, limit_s))

    def _amended(self) -> Iterator[Event]:
        state, job, spec = self._state, self._job, self._spec
        if spec == job.spec:
            return
        self._check_spec(spec)
        barred = job.barred
        # A change of rank alone is allowed even where the job could not be submitted today.
        ranked = job.spec.terms._replace(nice=spec.terms.nice, priority=spec.terms.priority)
        if job.run is None and (spec.shape, spec.terms) != (job.spec.shape, ranked):
            admitted = admit(state, self._context.catalog, spec.origin, spec.shape, spec.terms)
            barred = bar(state, admitted, job.task_count, present=job)
            spec = spec._replace(shape=admitted.shape, terms=admitted.terms)
        yield ev.Amended(job.id, spec, barred)

    def _check_spec(self, spec: Spec) -> None:
        old, new = self._job.spec.terms, spec.terms
        if new.priority != old.priority or new.nice < min(0, old.nice):
            self._require(Action.FAVOUR)
        if new.account != old.account and self._job.spec.origin.uid != self._context.caller.uid:
            require(self._state, self._context.caller, Action.UPDATE, account=new.account)
        job_bounds.check_value("name", spec.name)
        job_bounds.check_terms(spec.terms)
        job_bounds.check_options(spec.options)
        job_bounds.check_directory("work_dir", spec.origin.work_dir)
        if self._job.run is None:
            begin_at = self._extras.get("begin_at", self._job.begin_at)
            check_deadline(self._job._replace(spec=spec), max(begin_at, self._context.now))

    def _timing(self) -> Iterator[Event]:
        job, extras = self._job, self._extras
        if job.run:
            if extras.get("limit_s", job.run.limit_s) != job.run.limit_s:
                yield ev.LimitChanged(job.id, extras["limit_s"])
            return
        begin_at, dependency = float(extras.get("begin_at", job.begin_at)), job.dependency
        job_bounds.check_value("begin_at", begin_at)
        if extras.get("dependency") in ("", "0"):
            dependency = None
        elif "dependency" in extras:
            judge = Judge(self._state, self._context.history)
            dependency, allowed_at = judge.resolve(
                extras["dependency"], job._replace(spec=self._spec)
            )
            begin_at = max(begin_at, allowed_at)
            if dependency:
                check_no_cycle(self._state, job, dependency)
        begin_at = begin_at if begin_at > self._context.now else 0.0
        if begin_at != job.begin_at:
            yield ev.Deferred(job.id, begin_at)
        if dependency != job.dependency:
            yield ev.DependencyChanged(job.id, dependency)

    def _throttled(self) -> Iterator[Event]:
        if "throttle" not in self._extras:
            return
        array_id, throttle = self._job.array_id, min(self._extras["throttle"], NO_LIMIT)
        if not array_id:
            raise invalid("Job is not an array, so it has no ArrayTaskThrottle")
        if self._state.arrays[array_id].throttle != throttle:
            yield ev.Throttled(array_id, throttle)
