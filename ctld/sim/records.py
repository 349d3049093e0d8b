"""What became of each job, in the same form whether it really happened or was simulated."""

from typing import NamedTuple

import attrs

from ctld.model import spans
from ctld.model.jobs import NO_TASK, Job, JobState, Route, Share
from ctld.sim.workload import Causes
from protocol.codec import new_row

# More of an array's tasks than this, which end together unstarted, count as one job.
MAX_TASKS_LISTED = 1000
_MANY_TASKS = "_*"


class Record(NamedTuple):
    """One attempt. One that never started has no shares, and `started_at` is when it gave up."""

    label: str
    name: str
    route: Route
    queued_at: float
    started_at: float
    ended_at: float
    state: JobState
    attempt: int
    run_s: float = 0.0  # Without the time for which it was suspended.
    shares: tuple[Share, ...] = ()


@attrs.define
class Course:
    records: list[Record] = attrs.field(factory=list)  # A job's attempts are in order.
    cpus: dict[str, int] = attrs.field(factory=dict)  # By node, for all that were ever there.
    refused: Causes = attrs.field(factory=Causes)
    stuck: Causes = attrs.field(factory=Causes)  # Jobs that would have waited for ever.
    # Each one's cause, by label. An array is refused as a whole, under its own.
    refused_for: dict[str, str] = attrs.field(factory=dict)
    stuck_for: dict[str, str] = attrs.field(factory=dict)

    def extend(self, later: Course) -> None:
        self.records += later.records
        self.cpus |= later.cpus
        self.refused.extend(later.refused)
        self.stuck.extend(later.stuck)
        self.refused_for |= later.refused_for
        self.stuck_for |= later.stuck_for


def task_label(label: str, task: int) -> str:
    return label if task == NO_TASK else f"{label}_{task}"


def bulk_label(label: str) -> str:
    """Of the record that may stand for this task along with many others."""
    return label.partition("_")[0] + _MANY_TASKS


def records_of(job: Job, label: str, ended_at: float) -> list[Record]:
    """Several, for the record that stands for an array's waiting tasks."""
    name, terms, run = job.spec.name, job.spec.terms, job.run
    if run:
        times = job.submitted_at, run.started_at, ended_at
        label, run_s = task_label(label, job.task), run.elapsed_s(ended_at)
        fields = label, name, run.route, *times, job.state, job.attempt, run_s, run.shares
        return [new_row(Record, fields)]
    route = Route(terms.user, terms.account, terms.partitions[0], terms.qos[0])
    times = job.submitted_at, ended_at, ended_at
    tasks = spans.indexes(job.waiting_tasks) if job.waiting_tasks else [job.task]
    is_bulk = job.task_count > MAX_TASKS_LISTED
    labels = [bulk_label(label)] if is_bulk else [task_label(label, task) for task in tasks]
    return [Record(each, name, route, *times, job.state, job.attempt) for each in labels]
