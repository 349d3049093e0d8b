"""Tells the other actors where things stand, and then of each commit."""

from collections.abc import Iterable

from ctld.actors.job_store.batch import Batch
from ctld.actors.messages import Attempts, ClusterCopy, Committed, NodesCommitted, NodesStanding
from ctld.actors.post import NODE_MANAGER
from ctld.actors.world import World
from ctld.log.interface import Commit
from ctld.model import job_events as ev
from ctld.model.history import History
from ctld.model.jobs import Job
from ctld.model.snapshot import cluster_parts
from ctld.model.state import State
from protocol import codec

# Most events are these, and they concern no node.
_OF_WAITING_JOBS = frozenset((ev.Submitted, ev.Queued, ev.Recounted, ev.Dequeued, ev.TaskSplit))


class Publisher:
    def __init__(self, world: World) -> None:
        self._world = world
        self._subscribers: dict[str, None] = {}

    def subscribe(self, actor: str, state: State, history: History) -> bytes:
        self._world.post.forget(actor)  # What it was told before is in this answer.
        self._subscribers[actor] = None
        cluster = state.cluster
        if actor != NODE_MANAGER:
            return codec.encode(ClusterCopy(state.seq, tuple(cluster_parts(cluster))))
        attempts = _attempts(state, history, cluster.runs, cluster.runs)
        return codec.encode(NodesStanding(state.seq, cluster.config, cluster.node_status, attempts))

    def publish(self, batch: Batch, commit: Commit, state: State, history: History) -> None:
        post = self._world.post
        events = [
            e for entry in batch.entries for e in entry.events if type(e) not in _OF_WAITING_JOBS
        ]
        started = [event for event in events if type(event) is ev.Started]
        finished = tuple([record for _, record in batch.departed if isinstance(record, Job)])
        for actor in self._subscribers:
            if actor != NODE_MANAGER:
                post.tell(actor, Committed(commit.last_seq, commit.payload))
            elif events:
                touched = dict.fromkeys(getattr(event, "job_id", 0) for event in events)
                attempts = _attempts(state, history, touched, [event.job_id for event in started])
                post.tell(
                    actor, NodesCommitted(commit.last_seq, commit.payload, attempts, finished)
                )
        self._count(batch, started, finished)
        for event in started:
            if (job := state.jobs.get(event.job_id)) and job.eligible_at is not None:
                self._world.observe("wait", commit.time - job.eligible_at)

    def _count(self, batch: Batch, started: list[ev.Started], finished: tuple[Job, ...]) -> None:
        count = self._world.count
        count(
            "jobs_submitted", sum(type(e) is ev.Submitted for x in batch.entries for e in x.events)
        )
        count("jobs_started", len(started))
        count("jobs_backfilled", sum(event.proposer == "Backfill" for event in started))
        for job in finished:
            count(_COUNTERS.get(job.state, "jobs_failed"))


_COUNTERS = {
    "COMPLETED": "jobs_completed",
    "CANCELLED": "jobs_canceled",
    "REQUEUED": "jobs_requeued",
}


def _attempts(
    state: State, history: History, job_ids: Iterable[int], to_launch: Iterable[int]
) -> Attempts:
    runs = state.cluster.runs
    jobs = tuple([state.jobs[job_id] for job_id in job_ids if job_id in runs])
    specs = [state.jobs[job_id].spec for job_id in to_launch if job_id in runs]
    digests = dict.fromkeys(
        each for spec in specs for each in (spec.script, spec.origin.environment)
    )
    return Attempts(
        jobs,
        {job.array_id: state.arrays[job.array_id] for job in jobs if job.array_id},
        {digest: history.blob(digest) for digest in digests if digest},
    )
