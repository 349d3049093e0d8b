"""Everything that can happen to a job, and what it does to the `Cluster`."""

from ctld.model.cluster import Cluster
from ctld.model.events import Event, changes_cluster
from ctld.model.jobs import (
    Amounts,
    Array,
    Condition,
    Dependency,
    Job,
    Outcome,
    Route,
    Run,
    Share,
    Spec,
    Stop,
)
from ctld.model.queue import Ask, Lane
from ctld.model.spans import Spans
from protocol.codec import record

RECENT_RUNS_KEPT = 8


@record
class Submitted(Event):
    job_id: int
    spec: Spec
    hold: str = ""
    begin_at: float = 0.0
    dependency: Dependency | None = None
    barred: tuple[tuple[str, str], ...] = ()
    array: Array | None = None
    tasks: Spans = ()


@record
class Amended(Event):
    job_id: int
    spec: Spec
    barred: tuple[tuple[str, str], ...] = ()


@record
class Held(Event):
    job_id: int
    hold: str
    cause: str = ""


@record
class Released(Event):
    job_id: int


@record
class Deferred(Event):
    """Its begin time is changed, or at 0 has come."""

    job_id: int
    begin_at: float


@record
class DependencyChanged(Event):
    job_id: int
    dependency: Dependency | None


@record
class ConditionSettled(Event):
    """One term of a dependency is met, or has failed, and the job still cannot start."""

    job_id: int
    condition: Condition
    met: bool


@record
class Throttled(Event):
    array_id: int
    throttle: int


@record
class TaskSplit(Event):
    """A waiting task becomes a job of its own. The last one takes over the array's record."""

    job_id: int
    array_id: int
    task: int


@record
class TasksCancelled(Event):
    """Some of an array's waiting tasks end together, as one record numbered `job_id`."""

    job_id: int
    array_id: int
    tasks: Spans
    remaining: Spans
    outcome: Outcome


@record
class Queued(Event):
    """The job is eligible, with exactly these candidates. `count` tasks of it may start."""

    job_id: int
    ask: Ask
    count: int
    lanes: tuple[Lane, ...]


@record
class Recounted(Event):
    job_id: int
    count: int


@record
class Dequeued(Event):
    job_id: int


@record
class Started(Event):
    job_id: int
    queued_as: int  # The array, for a task that has just been split from it.
    route: Route
    shares: tuple[Share, ...]
    tres: Amounts
    limit_s: int
    priority: int
    proposer: str
    factors: Amounts = ()


@record
class LimitChanged(Event):
    """Of a running job."""

    job_id: int
    limit_s: int


@record
class Suspended(Event):
    job_id: int


@record
class Resumed(Event):
    job_id: int


@record
class Signalled(Event):
    job_id: int
    signal: int
    to_shell: bool
    to_steps: bool


@record
class Stopping(Event):
    """It keeps its resources until its processes are gone."""

    job_id: int
    stop: Stop


@record
class Ended(Event):
    """The attempt is over, and so is the job unless `requeue` is set."""

    job_id: int
    outcome: Outcome
    requeue: bool = False
    ended_at: float = 0.0  # If the news came late, as when the controller was down.


@record
class Revived(Event):
    """A finished job is requeued. It had left the state, so the event brings it back whole."""

    job_id: int
    job: Job
    array: Array | None = None


@changes_cluster(Queued)
def _queue(cluster: Cluster, event: Queued, at: float) -> None:
    cluster.queue.put(event.job_id, event.ask, event.count, event.lanes)


@changes_cluster(Recounted)
def _recount(cluster: Cluster, event: Recounted, at: float) -> None:
    cluster.queue.recount(event.job_id, event.count)


@changes_cluster(Dequeued)
def _dequeue(cluster: Cluster, event: Dequeued, at: float) -> None:
    cluster.queue.remove(event.job_id)


@changes_cluster(Started)
def _start(cluster: Cluster, event: Started, at: float) -> None:
    if event.queued_as == event.job_id:
        cluster.queue.remove(event.job_id)
    else:
        cluster.queue.recount(event.queued_as, cluster.queue.count(event.queued_as) - 1)
    run = Run(
        event.route, event.shares, event.tres, event.limit_s, event.priority, event.proposer, at
    )
    cluster.change_run(event.job_id, run, at)


@changes_cluster(LimitChanged)
def _change_limit(cluster: Cluster, event: LimitChanged, at: float) -> None:
    cluster.change_run(event.job_id, cluster.runs[event.job_id]._replace(limit_s=event.limit_s), at)


@changes_cluster(Suspended)
def _suspend(cluster: Cluster, event: Suspended, at: float) -> None:
    cluster.change_run(event.job_id, cluster.runs[event.job_id]._replace(suspended_at=at), at)


@changes_cluster(Resumed)
def _resume(cluster: Cluster, event: Resumed, at: float) -> None:
    run = cluster.runs[event.job_id]
    paused_s = at - run.started_at - run.elapsed_s(at)
    cluster.change_run(event.job_id, run._replace(suspended_at=None, suspended_s=paused_s), at)


@changes_cluster(Stopping)
def _stop(cluster: Cluster, event: Stopping, at: float) -> None:
    run = cluster.runs[event.job_id]._replace(stop=event.stop, stopped_at=at)
    cluster.change_run(event.job_id, run, at)


@changes_cluster(Ended)
def _end(cluster: Cluster, event: Ended, at: float) -> None:
    if (run := cluster.runs.get(event.job_id)) is None:
        cluster.queue.remove(event.job_id)
        return
    cluster.change_run(event.job_id, None, at)
    user, recent = run.route.user, cluster.recent_runs_s
    earlier = recent.get(user, ())[: RECENT_RUNS_KEPT - 1]
    recent[user] = (run.elapsed_s(event.ended_at or at), *earlier)
