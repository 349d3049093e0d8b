"""The lines of sacct. Each column is an attribute, worked out only when it is asked for."""

import functools
from collections.abc import Iterable, Sequence

from ctld.commands.targets import job_label
from ctld.model.job_events import Submitted
from ctld.model.jobs import UNSET, Amounts, Job, JobState, Outcome, Run, Share, Step
from ctld.queries.registry import View
from protocol import hostlist

# Times are whole seconds since 1970, or None if they have not come.
COLUMNS = frozenset(
    """account alloc_tres array_id cancelled_by cause cluster comment constraints cpus
    derived_exit elapsed_s eligible end exit gid job_id label limit_s max_rss_kb name
    nodelist nodes partition peak_kb priority proposer qos raw_label reason req_cpus req_tres
    reservation restarts start state step submit suspended_s system_cpu_s task tasks uid user
    user_cpu_s wckey work_dir""".split()  # noqa: SIM905
)

_OUT_OF_MEMORY_SIGNAL = 125
_STOPPED_FROM_OUTSIDE = (
    JobState.CANCELLED,
    JobState.TIMEOUT,
    JobState.PREEMPTED,
    JobState.REQUEUED,
    JobState.DEADLINE,
)


class _Line:
    """What jobs and steps have in common. A column that one of them lacks is None."""

    job: Job
    shares: Sequence[Share]
    outcome: Outcome | None
    started_at: float | None
    ended_at: float | None

    def __init__(self, view: View, window: tuple[float, float]) -> None:
        self.view, self.window = view, window

    def __getattr__(self, name: str) -> None:
        if name not in COLUMNS:
            raise AttributeError(name)

    def _within_window(self, at: float) -> int:
        return int(min(max(at, self.window[0]), self.window[1]))

    @property
    def job_id(self) -> int:
        return self.job.id

    @property
    def cluster(self) -> str:
        return self.view.state.cluster.config.cluster_name

    @property
    def account(self) -> str:
        return self.job.spec.terms.account

    @property
    def start(self) -> int | None:
        return None if self.started_at is None else self._within_window(self.started_at)

    @property
    def end(self) -> int | None:
        return None if self.ended_at is None else self._within_window(self.ended_at)

    @property
    def elapsed_s(self) -> int:
        if self.start is None:
            return 0
        end = self._within_window(self.view.now) if self.end is None else self.end
        return max(0, end - self.start - self.suspended_s)

    @property
    def suspended_s(self) -> int:
        return 0

    @property
    def nodelist(self) -> str:
        return hostlist.fold([share.node for share in self.shares])

    @property
    def cause(self) -> str:
        return self.outcome.cause if self.outcome else ""


class JobLine(_Line):
    def __init__(self, view: View, job: Job, window: tuple[float, float]) -> None:
        super().__init__(view, window)
        self.job, self.outcome = job, job.outcome
        self.shares = job.run.shares if job.run else ()
        self.started_at = job.run.started_at if job.run else None
        self.ended_at = job.ended_at if job.outcome else None
        self.steps: list[Step] = []

    def note_steps(self, ended: Iterable[Step]) -> None:
        by_id = {step.id: step for step in (*self.job.steps, *ended)}
        self.steps = [by_id[step_id] for step_id in sorted(by_id)]

    def _outcomes(self) -> list[Outcome]:
        return list(filter(None, [self.outcome, *(step.outcome for step in self.steps)]))

    @functools.cached_property
    def label(self) -> str:
        return job_label(self.job, self._throttle() if self.job.is_array_record else 0)

    def _throttle(self) -> int:
        if array := self.view.state.arrays.get(self.job.array_id):
            return array.throttle
        entry = self.view.history.entry(self.job.trail[0])
        event = entry and entry.events[self.job.trail[0] - entry.seq]
        return event.array.throttle if isinstance(event, Submitted) and event.array else 0

    @property
    def raw_label(self) -> str:
        return str(self.job.id)

    @property
    def array_id(self) -> int:
        return self.job.array_id

    @property
    def task(self) -> int:
        return self.job.task

    @property
    def name(self) -> str:
        return self.job.spec.name

    @property
    def state(self) -> str:
        """As in Slurm, a job is cancelled from the order on, and not only once it has gone."""
        stop = self.job.run and not self.outcome and self.job.run.stop
        if stop and stop.outcome is JobState.CANCELLED and not stop.requeue:
            return stop.outcome.value
        return self.job.state.value

    @property
    def cancelled_by(self) -> int | None:
        stop = self.outcome or (self.job.run and self.job.run.stop)
        return stop.uid if stop and self.state == JobState.CANCELLED and stop.uid >= 0 else None

    @property
    def exit(self) -> tuple[int, int]:
        if not self.outcome or self.outcome.state in _STOPPED_FROM_OUTSIDE:
            return 0, 0
        return _exit(self.outcome)

    @property
    def derived_exit(self) -> tuple[int, int]:
        return max((_exit(step.outcome) for step in self.steps if step.outcome), default=(0, 0))

    @property
    def partition(self) -> str:
        run = self.job.run
        return run.route.partition if run else ",".join(self.job.spec.terms.partitions)

    @property
    def qos(self) -> str:
        return self.job.run.route.qos if self.job.run else ",".join(self.job.spec.terms.qos)

    @property
    def reservation(self) -> str:
        run = self.job.run
        return run.route.reservation if run else ",".join(self.job.spec.terms.reservations)

    @property
    def alloc_tres(self) -> Amounts:
        return self.job.run.tres if self.job.run else ()

    @functools.cached_property
    def req_tres(self) -> Amounts:
        """What it was given, but for the CPUs that came only with whole nodes."""
        shape = self.job.spec.shape
        if self.job.run:
            asked = sum(share.tasks for share in self.shares) * max(1, shape.cpus_per_task)
            tres = dict(self.job.run.tres)
            return tuple((tres | {"cpu": asked} if shape.exclusive else tres).items())
        partitions = self.view.state.cluster.layout.partitions
        for partition in filter(partitions.__contains__, self.job.spec.terms.partitions):
            if least := self.view.standings.catalog.need(shape, partition).least:
                return least
        nodes = max(1, shape.min_nodes)
        return ("cpu", max(nodes, shape.tasks) * max(1, shape.cpus_per_task)), ("node", nodes)

    @property
    def req_cpus(self) -> int:
        return dict(self.req_tres)["cpu"]

    @property
    def cpus(self) -> int:
        return sum(share.cpus for share in self.shares) or self.req_cpus

    @property
    def nodes(self) -> int:
        return len(self.shares) or dict(self.req_tres)["node"]

    @property
    def submit(self) -> int:
        return int(self.job.submitted_at)

    @property
    def eligible(self) -> int | None:
        at = self.job.eligible_at or self.job.begin_at
        return int(at) if at else None

    @property
    def suspended_s(self) -> int:
        if not (run := self.job.run):
            return 0
        until = self.view.now if self.ended_at is None else self.ended_at
        return max(0, round(until - run.started_at - run.elapsed_s(until)))

    @property
    def limit_s(self) -> int:
        return self.job.run.limit_s if self.job.run else self.job.spec.terms.limit_s

    @property
    def priority(self) -> int:
        if self.job.run:
            return self.job.run.priority
        return 0 if self.outcome or self.job.hold else self.view.standings.best(self.job).priority

    @property
    def reason(self) -> str:
        if self.outcome or self.job.run:
            return "None"
        return self.view.standings.best(self.job).reason

    @property
    def proposer(self) -> str:
        return self.job.run.proposer if self.job.run else ""

    @property
    def restarts(self) -> int:
        return self.job.attempt

    @property
    def user_cpu_s(self) -> float:
        return sum(outcome.user_cpu_s for outcome in self._outcomes())

    @property
    def system_cpu_s(self) -> float:
        return sum(outcome.system_cpu_s for outcome in self._outcomes())

    @property
    def peak_kb(self) -> int:
        return peak_kb(self.job, self.steps)

    @property
    def user(self) -> str:
        return self.job.spec.terms.user

    @property
    def uid(self) -> int:
        return self.job.spec.origin.uid

    @property
    def gid(self) -> int:
        return self.job.spec.origin.gid

    @property
    def work_dir(self) -> bytes:
        return self.job.spec.origin.work_dir

    @property
    def comment(self) -> str:
        return self.job.spec.options.comment

    @property
    def wckey(self) -> str:
        return self.job.spec.options.wckey

    @property
    def constraints(self) -> str:
        return self.job.spec.shape.constraint


class StepLine(_Line):
    def __init__(self, parent: JobLine, number: str, step: Step) -> None:
        super().__init__(parent.view, parent.window)
        self.job, self.step, self.name = parent.job, number, step.name
        self.label, self.raw_label = f"{parent.label}.{number}", f"{parent.job.id}.{number}"
        self.shares, self.outcome = step.shares, step.outcome
        self.started_at = step.started_at
        self.ended_at = step.ended_at if step.outcome else None
        self.submit = self.eligible = int(step.started_at)
        self.cpus = self.req_cpus = sum(share.cpus for share in step.shares)
        self.nodes = len(step.shares)
        self.tasks = sum(share.tasks for share in step.shares)
        used = step.outcome or Outcome(JobState.RUNNING)
        self.user_cpu_s, self.system_cpu_s = used.user_cpu_s, used.system_cpu_s
        self.max_rss_kb = used.max_rss_kb if step.outcome else None
        self.exit = _exit(used)

    @property
    def state(self) -> str:
        if not self.outcome:
            return JobState.RUNNING.value if self.job.outcome else self.job.state.value
        state = self.outcome.state
        was_killed = self.outcome.signal and state is not JobState.OUT_OF_MEMORY
        is_cut_short = was_killed or state in (*_STOPPED_FROM_OUTSIDE, JobState.NODE_FAIL)
        return (JobState.CANCELLED if is_cut_short else state).value

    @property
    def alloc_tres(self) -> Amounts:
        tres = {"cpu": self.cpus, "mem": 0, "node": self.nodes}
        for share in self.shares:
            tres["mem"] += share.memory_mb
            for gres, count in share.gres:
                for name in {gres, gres.partition(":")[0]}:
                    tres[f"gres/{name}"] = tres.get(f"gres/{name}", 0) + count
        return tuple(sorted((name, count) for name, count in tres.items() if count))


def lines_of(line: JobLine) -> list[_Line]:
    """The job, its script if that has started, and its steps."""
    steps = [StepLine(line, str(step.id), step) for step in line.steps]
    if line.job.run and line.job.spec.script:
        return [line, StepLine(line, "batch", _batch_step(line.job, line.job.run)), *steps]
    return [line, *steps]


def peak_kb(job: Job, steps: Iterable[Step]) -> int:
    """The memory of its largest step, with each task taken to be as large as the largest."""
    peaks = [
        step.outcome.max_rss_kb * sum(share.tasks for share in step.shares)
        for step in steps
        if step.outcome and step.attempt == job.attempt
    ]
    return max([*peaks, job.outcome.max_rss_kb if job.outcome else 0])


def _batch_step(job: Job, run: Run) -> Step:
    """The usage in a job's outcome is that of its script, without its steps."""
    shares = (run.shares[0]._replace(tasks=1),)
    step = Step(job.id, job.attempt, UNSET, "batch", shares, run.started_at)
    return step._replace(ended_at=job.ended_at, outcome=job.outcome)


def _exit(outcome: Outcome) -> tuple[int, int]:
    if outcome.state is JobState.OUT_OF_MEMORY:
        return 0, _OUT_OF_MEMORY_SIGNAL
    return outcome.exit_code, outcome.signal
