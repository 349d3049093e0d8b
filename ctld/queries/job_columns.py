"""Every column of the job list. Where Slurm's JSON has a name for one, it has that name.

A column is worked out for a page of jobs at once, and only if it was asked for.
"""

import functools
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

from ctld.commands.dependencies import format_condition
from ctld.commands.targets import job_label
from ctld.model import spans
from ctld.model.jobs import NO_LIMIT, NO_TASK, UNSET, Amounts, Job, JobState, Outcome, Run
from ctld.policy.forecast import PlannedStart
from ctld.queries.registry import View
from ctld.queries.standing import Standing
from protocol import filenames, hostlist
from protocol.values import format_tres

type Column = Callable[[Rows], list[Any]]

_PENDING = JobState.PENDING
_NO_OUTCOME = Outcome(_PENDING)
_TRES_ORDER = {"cpu": 0, "mem": 1, "node": 2, "billing": 3}


class Rows:
    """A page of jobs. A pending job's row may stand for just one of its candidates."""

    def __init__(self, view: View, jobs: list[Job]) -> None:
        self.view = view
        self.jobs = jobs
        self.is_by_candidate = False

    @functools.cached_property
    def standings(self) -> Sequence[Standing | None]:
        """The best candidate of each job that is pending."""
        pending = [job for job in self.jobs if job.state is _PENDING]
        best = self.view.standings.best_of(pending) if pending else []
        if len(pending) == len(self.jobs):
            return best
        each = iter(best)
        return [next(each) if job.state is _PENDING else None for job in self.jobs]

    def by_candidate(self, partitions: Sequence[str], qos: Sequence[str]) -> Rows:
        pairs: list[tuple[Job, Standing | None]] = []
        for job in self.jobs:
            if job.state is not _PENDING:
                pairs.append((job, None))
                continue
            pairs += [
                (job, each)
                for each in self.view.standings.candidates(job)
                if (not partitions or each.route.partition in partitions)
                and (not qos or each.route.qos in qos)
            ]
        rows = Rows(self.view, [job for job, _ in pairs])
        rows.standings, rows.is_by_candidate = [each for _, each in pairs], True
        return rows

    def plan(self, job: Job) -> PlannedStart | None:
        forecast = self.view.forecast
        return forecast.starts.get(job.id) if forecast and job.state is _PENDING else None

    def tres(self, job: Job, standing: Standing | None) -> Amounts:
        """What the job holds, or the least that it could get."""
        if job.run:
            return job.run.tres
        partition = standing.route.partition if standing else job.spec.terms.partitions[0]
        return self.view.standings.catalog.need(job.spec.shape, partition).least

    def throttle(self, job: Job) -> int:
        array = self.view.state.arrays.get(job.array_id)
        return array.throttle if array else 0


def shown_state(job: Job) -> str:
    is_stopping = job.run and job.run.stop and not job.outcome
    return "COMPLETING" if is_stopping else job.state


def tres_text(tres: Amounts) -> str:
    return format_tres(dict(sorted(tres, key=lambda pair: _TRES_ORDER.get(pair[0], 4))))


def amounts_text(amounts: Amounts, prefix: str = "") -> str:
    return ",".join(f"{prefix}{name}:{_scaled(count)}" for name, count in amounts)


def _scaled(count: int) -> str:
    """800G, for a resource that is counted in bytes."""
    powers = (power for power in range(5, 0, -1) if count and count % 1024**power == 0)
    power = next(powers, 0)
    return f"{count >> 10 * power}{' KMGTP'[power]}".rstrip()


def _field(path: str) -> Column:
    get = operator.attrgetter(path)
    return lambda rows: list(map(get, rows.jobs))


def _of_job(get: Callable[[Job], object]) -> Column:
    return lambda rows: list(map(get, rows.jobs))


def _of_run(get: Callable[[Run], object], otherwise: object) -> Column:
    return lambda rows: [get(job.run) if job.run else otherwise for job in rows.jobs]


def _of_row(get: Callable[[Rows, Job, Standing | None], object]) -> Column:
    return lambda rows: list(
        map(functools.partial(get, rows), rows.jobs, rows.standings, strict=True)
    )


def _labels(rows: Rows) -> list[str]:
    return [_array_label(rows, job) if job.array_id else str(job.id) for job in rows.jobs]


def _array_label(rows: Rows, job: Job) -> str:
    task = _task(job)
    return job_label(job, rows.throttle(job)) if task is None else f"{job.array_id}_{task}"


def _task(job: Job) -> int | None:
    """A record with one task left is shown as that task."""
    if job.is_array_record:
        return job.waiting_tasks[0][0] if job.task_count == 1 else None
    return None if job.task == NO_TASK else job.task


def _task_string(rows: Rows, job: Job) -> str:
    if not job.array_id or _task(job) is not None:
        return ""
    throttle = rows.throttle(job)
    return spans.format_spans(job.waiting_tasks) + (f"%{throttle}" if throttle else "")


def _partitions(rows: Rows) -> list[str]:
    known = rows.view.state.cluster.layout.partitions

    @functools.cache
    def by_tier(names: tuple[str, ...]) -> str:
        return ",".join(sorted(names, key=lambda name: -known[name].tier if name in known else 0))

    return _routed(rows, "partition", lambda job: by_tier(job.spec.terms.partitions))


def _routed(rows: Rows, part: str, asked: Callable[[Job], str]) -> list[str]:
    """Part of the route that the job got or that the row stands for; else all that it asked for."""
    get = operator.attrgetter(f"route.{part}")
    if rows.is_by_candidate:
        ways = zip(rows.jobs, rows.standings, strict=True)
        return [get(way) if (way := job.run or each) else asked(job) for job, each in ways]
    return [get(job.run) if job.run else asked(job) for job in rows.jobs]


def _priorities(rows: Rows) -> list[int]:
    return [
        each.priority if each else job.run.priority if job.run else 0
        for job, each in zip(rows.jobs, rows.standings, strict=True)
    ]


def _precedences(rows: Rows) -> list[int]:
    """What to sort by for priority: a job that waits outside the queue comes after all others."""
    pairs = zip(_priorities(rows), rows.standings, strict=True)
    return [-1 if each and each.outside else priority for priority, each in pairs]


def _reasons(rows: Rows) -> list[str]:
    return [
        each.reason if each else (job.outcome or _NO_OUTCOME).reason
        for job, each in zip(rows.jobs, rows.standings, strict=True)
    ]


def _limit_s(rows: Rows, job: Job, standing: Standing | None) -> int | None:
    way = job.run or standing
    limit_s = way.limit_s if way else job.spec.terms.limit_s
    return None if limit_s in (NO_LIMIT, UNSET) else limit_s


def _run_times(rows: Rows) -> list[int]:
    now = rows.view.now
    return [int(job.run.elapsed_s(job.ended_at or now)) if job.run else 0 for job in rows.jobs]


def _start_time(rows: Rows, job: Job) -> int:
    if job.run:
        return int(job.run.started_at)
    plan = rows.plan(job)
    return int((plan and plan.at) or job.ended_at or job.begin_at)


def _end_time(rows: Rows, job: Job, standing: Standing | None) -> int:
    limit_s = _limit_s(rows, job, standing)
    if job.ended_at or limit_s is None:
        return int(job.ended_at)
    start = _start_time(rows, job)
    return int(job.run.due_at) if job.run else start and start + limit_s


def _node_counts(rows: Rows) -> list[int]:
    counts = []
    for at, job in enumerate(rows.jobs):
        shape = job.spec.shape
        if job.run:
            counts.append(len(job.run.shares))
        elif shape.tasks <= 1 and not (shape.nodelist or shape.gres_per_job):
            counts.append(shape.min_nodes or 1)
        else:
            least = dict(rows.tres(job, rows.standings[at])).get("node", 1)
            counts.append(max(least, shape.min_nodes))
    return counts


def _task_count(job: Job) -> int:
    if job.run:
        return sum(share.tasks for share in job.run.shares)
    shape = job.spec.shape
    return shape.tasks or (shape.min_nodes or 1) * (shape.tasks_per_node or 1)


def _cpus(rows: Rows, job: Job, standing: Standing | None) -> int:
    asked = _task_count(job) * (job.spec.shape.cpus_per_task or 1)
    return dict(rows.tres(job, standing)).get("cpu", asked)


def _memory(rows: Rows, job: Job, standing: Standing | None) -> tuple[str, int]:
    """The memory asked for, or given by default, and what it is for: a node, a CPU or a GPU."""
    way = job.run or standing
    partition = way.route.partition if way else job.spec.terms.partitions[0]
    shape = rows.view.standings.catalog.with_defaults(job.spec.shape, partition)
    asked = (("cpu", shape.mem_per_cpu), ("gpu", shape.mem_per_gpu), ("node", shape.mem_per_node))
    return next((each for each in asked if each[1] != UNSET), ("node", 0))


def _dependency(job: Job) -> str:
    if job.dependency is None:
        return ""
    return ("?" if job.dependency.any_one else ",").join(
        f"{format_condition(each)}({'failed' if each.failed else 'unfulfilled'})"
        for each in job.dependency.conditions
    )


def _planned_nodes(rows: Rows, job: Job) -> str:
    plan = rows.plan(job)
    return plan.nodes if plan else ""


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


def _stream_path(job: Job, stream: str) -> str:
    """The file of a batch job's input, output or error. An array's record has no index yet."""
    spec = job.spec
    if not spec.script:
        return ""
    pattern = getattr(spec.options, stream)
    if stream == "input":
        pattern = pattern or b"/dev/null"
    pattern = filenames.output_pattern(pattern or spec.options.output, bool(job.array_id))
    node = job.run.shares[0].node if job.run else "%N"
    values = filenames.job_values(
        job.id, job.array_id, job.task, spec.name, spec.terms.user, job.attempt, node
    )
    return _text(os.path.join(spec.origin.work_dir, filenames.expand(pattern, values)))


def _outcome(name: str) -> Column:
    return _of_job(lambda job: getattr(job.outcome or _NO_OUTCOME, name))


def _each(get: Callable[[Rows, Job], object]) -> Column:
    return lambda rows: [get(rows, job) for job in rows.jobs]


FORECAST_COLUMNS = frozenset(("start_time", "end_time", "scheduled_nodes"))

COLUMNS: dict[str, Column] = {
    "job_id": _field("id"),
    "label": _labels,
    "array_job_id": _field("array_id"),
    "array_task_id": _of_job(_task),
    "array_task_string": _each(_task_string),
    "array_max_tasks": _each(Rows.throttle),
    "name": _field("spec.name"),
    "user_name": _field("spec.terms.user"),
    "user_id": _field("spec.origin.uid"),
    "group_id": _field("spec.origin.gid"),
    "group_name": _of_job(lambda job: (*job.spec.origin.groups, str(job.spec.origin.gid))[0]),
    "account": _field("spec.terms.account"),
    "cluster": _each(lambda rows, _: rows.view.state.cluster.config.cluster_name),
    "partition": _partitions,
    "qos": lambda rows: _routed(rows, "qos", lambda job: ",".join(job.spec.terms.qos)),
    "resv_name": lambda rows: _routed(
        rows, "reservation", lambda job: ",".join(job.spec.terms.reservations)
    ),
    "job_state": _of_job(shown_state),
    "state_reason": _reasons,
    "state_description": _of_job(lambda job: job.outcome.cause if job.outcome else job.hold_cause),
    "priority": _priorities,
    "precedence": _precedences,
    "ticket": lambda rows: [each.ticket if each else 0 for each in rows.standings],
    "nice": _field("spec.terms.nice"),
    "dependency": _of_job(_dependency),
    "requeue": _field("spec.options.requeue"),
    "restart_cnt": _field("attempt"),
    "batch_flag": _of_job(lambda job: bool(job.spec.script)),
    "return_code": _outcome("exit_code"),
    "signal": _outcome("signal"),
    "scheduler": _of_run(lambda run: run.proposer, ""),
    # Instants are seconds since 1970, or 0 for none. Durations are seconds, or None for no limit.
    "submit_time": _of_job(lambda job: int(job.submitted_at)),
    "eligible_time": _of_job(lambda job: int(job.eligible_at or job.begin_at)),
    "start_time": _each(_start_time),
    "end_time": _of_row(_end_time),
    "deadline": _of_job(lambda job: int(job.spec.options.deadline)),
    "suspend_time": _of_run(lambda run: int(run.suspended_at or 0), 0),
    "pending_time": _each(
        lambda rows, job: int(
            (job.run.started_at if job.run else job.ended_at or rows.view.now) - job.submitted_at
        )
    ),
    "run_time": _run_times,
    "limit_s": _of_row(_limit_s),
    "min_limit_s": _of_job(lambda job: max(0, job.spec.terms.min_limit_s)),
    "nodes": _of_run(lambda run: hostlist.fold([share.node for share in run.shares]), ""),
    "batch_host": _of_run(lambda run: run.shares[0].node, ""),
    "shares": _of_run(lambda run: run.shares, ()),
    "scheduled_nodes": _each(_planned_nodes),
    "required_nodes": _field("spec.shape.nodelist"),
    "excluded_nodes": _field("spec.shape.exclude"),
    "node_count": _node_counts,
    "max_nodes": _field("spec.shape.max_nodes"),
    "cpus": _of_row(_cpus),
    "tasks": _of_job(_task_count),
    "tasks_per_node": _field("spec.shape.tasks_per_node"),
    "cpus_per_task": _of_job(lambda job: job.spec.shape.cpus_per_task or 1),
    "minimum_cpus_per_node": _of_job(
        lambda job: max(
            job.spec.shape.min_cpus_per_node,
            (job.spec.shape.cpus_per_task or 1) * (job.spec.shape.tasks_per_node or 1),
        )
    ),
    "memory_per": _of_row(lambda *row: _memory(*row)[0]),
    "memory_mb": _of_row(lambda *row: _memory(*row)[1]),
    "tres": _of_row(lambda rows, job, standing: tres_text(rows.tres(job, standing))),
    "tres_per_node": _of_job(lambda job: amounts_text(job.spec.shape.gres_per_node, "gres:")),
    "tres_per_task": _of_job(lambda job: amounts_text(job.spec.shape.gres_per_task, "gres:")),
    "tres_per_job": _of_job(lambda job: amounts_text(job.spec.shape.gres_per_job, "gres:")),
    "cpus_per_gpu": _field("spec.shape.cpus_per_gpu"),
    "exclusive": _field("spec.shape.exclusive"),
    "features": _field("spec.shape.constraint"),
    "prefer": _field("spec.shape.prefer"),
    "licenses": _of_job(lambda job: amounts_text(job.spec.shape.licenses)),
    "command": _of_job(lambda job: _text(b" ".join(job.spec.command))),
    "program": _of_job(lambda job: _text(b"".join(job.spec.command[:1]))),
    "current_working_directory": _of_job(lambda job: _text(job.spec.origin.work_dir)),
    "submit_host": _field("spec.origin.host"),
    "standard_input": _of_job(lambda job: _stream_path(job, "input")),
    "standard_output": _of_job(lambda job: _stream_path(job, "output")),
    "standard_error": _of_job(lambda job: _stream_path(job, "error")),
    "comment": _field("spec.options.comment"),
    "wckey": _field("spec.options.wckey"),
    "mail_user": _field("spec.options.mail_user"),
    "mail_type": _field("spec.options.mail_types"),
}
