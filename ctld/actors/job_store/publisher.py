"""Tells the other actors where things stand, and then of each commit."""

from collections.abc import Iterable

import structlog

from ctld.actors.job_store.batch import Batch
from ctld.actors.messages import Attempts, ClusterCopy, Committed, NodesCommitted, NodesStanding
from ctld.actors.post import NODE_MANAGER
from ctld.actors.world import World
from ctld.commands.endings import LAUNCH_FAILURE
from ctld.commands.starts import BACKFILL
from ctld.log.interface import Commit
from ctld.model import job_events as ev
from ctld.model.events import SYSTEM_UID, Entry, encode_entries
from ctld.model.history import History
from ctld.model.jobs import Job, JobState
from ctld.model.snapshot import cluster_parts
from ctld.model.state import State
from protocol import codec

log = structlog.get_logger()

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
        finished = [record for _, record in batch.departed if isinstance(record, Job)]
        post, scheduling = self._world.post, [a for a in self._subscribers if a != NODE_MANAGER]
        post.tell_all(scheduling, Committed(commit.last_seq, commit.payload))
        if NODE_MANAGER in self._subscribers and (
            message := _for_nodes(batch, finished, state, history)
        ):
            post.tell(NODE_MANAGER, message)
        self._count(batch, finished, state)

    def _count(self, batch: Batch, finished: list[Job], state: State) -> None:
        world = self._world
        for entry in batch.entries:
            world.count("jobs_submitted", sum(type(e) is ev.Submitted for e in entry.events))
            world.count(
                "jobs_requeued", sum(type(e) is ev.Ended and e.requeue for e in entry.events)
            )
            for event in [event for event in entry.events if type(event) is ev.Started]:
                world.count("jobs_started")
                world.count("jobs_backfilled", event.proposer == BACKFILL)
                if (job := state.jobs.get(event.job_id)) and job.eligible_at is not None:
                    world.histograms["wait"].add(entry.time - job.eligible_at)
        for job in finished:
            if job.id not in state.jobs:
                world.count(_COUNTERS.get(job.state, "jobs_failed"))
            if job.outcome and (
                job.state is JobState.NODE_FAIL or job.outcome.reason == LAUNCH_FAILURE
            ):
                log.warning(
                    "an attempt failed", job=job.id, attempt=job.attempt, cause=job.outcome.cause
                )


def _for_nodes(
    batch: Batch, finished: list[Job], state: State, history: History
) -> NodesCommitted | None:
    events = [e for x in batch.entries for e in x.events if type(e) not in _OF_WAITING_JOBS]
    if not events:
        return None
    touched = dict.fromkeys(getattr(event, "job_id", 0) for event in events)
    started = [event.job_id for event in events if type(event) is ev.Started]
    # For most jobs, the ids and records say all that the node manager needs of a start or an end.
    notable = {job.id: None for job in finished if _is_notable(job)}
    others = [
        event
        for event in events
        if type(event) is not ev.Started
        and (type(event) is not ev.Ended or event.job_id in notable)
    ]
    return NodesCommitted(
        state.seq,
        encode_entries([Entry(0, state.time, SYSTEM_UID, b"", None, tuple(others))]),
        _attempts(state, history, touched, started),
        tuple([job for job in finished if job.id in notable]),
        tuple([(job.id, job.attempt) for job in finished]),
    )


def _is_notable(job: Job) -> bool:
    return bool(job.spec.options.mail_types or job.steps_started or not job.spec.script)


_COUNTERS = {
    "COMPLETED": "jobs_completed",
    "CANCELLED": "jobs_canceled",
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
