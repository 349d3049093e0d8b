"""Takes a simulation up at a pruned log's first snapshot.

The snapshot's jobs arrive held, so that the policy under trial admits them. The stages here then
give them back what no submission can ask for: their nodes, their places in the queue and their age.
"""

import math
from collections.abc import Callable, Iterable, Iterator

import attrs

from ctld.commands.registry import Context, follows
from ctld.commands.targets import Ref, finished_jobs, split_task
from ctld.model import job_events as ev
from ctld.model.cluster import Cluster
from ctld.model.events import Event
from ctld.model.history import History
from ctld.model.jobs import NO_LIMIT, NO_TASK, Job, JobState, Run
from ctld.model.queue import NOT_ACCRUING, Lane
from ctld.model.state import State
from ctld.model.usage import Usage
from ctld.policy.placement import fits
from ctld.policy.tres import tres_of


@attrs.frozen(slots=False)  # `ctld log` lists the types of event that have slots.
class Stage(Event):
    """What it stands for depends on the simulation's state."""

    events: Callable[[State, Context], Iterable[Event]]


@follows(Stage)
def _play(state: State, stage: Stage, context: Context) -> Iterable[Event]:
    return stage.events(state, context)


def mark(job: Job) -> tuple[bytes, ...]:
    """A simulation gives ids of its own, so a job carries its real one as its command."""
    return (b"%d" % job.family,)


def left_s(run: Run, now: float) -> int:
    """Of its time limit."""
    is_endless = run.limit_s == NO_LIMIT
    return NO_LIMIT if is_endless else max(1, math.ceil(run.limit_s - run.elapsed_s(now)))


class Stock:
    def __init__(self, state: State, history: History) -> None:
        """It copies what it needs, since `state` moves on."""
        cluster, now, queue = state.cluster, state.time, state.cluster.queue
        self.jobs = list(state.jobs.values())
        self._groups = cluster.layout.groups
        self._lanes = {job_id: queue.lanes(job_id) for job_id in queue.job_ids()}
        self._ended = {
            each: list(finished_jobs(state, history, Ref(each))) for each in state.arrays
        }
        half_life_s = cluster.config.priority.half_life_s
        self._used = {
            route: {name: usage.read(name, now, half_life_s) for name in usage.rate}
            for route, usage in cluster.usage.items()
        }
        self._recent_runs_s = cluster.recent_runs_s.copy()

    def carry_usage(self, state: State, context: Context) -> Iterable[Event]:
        """No event sets usage, and a simulation has no log for this to be missing from."""
        cluster = state.cluster
        for route, used in self._used.items():
            cluster.usage[route] = Usage(context.now, used.copy(), dict.fromkeys(used, 0.0))
        cluster.recent_runs_s = self._recent_runs_s.copy()
        cluster.rules_changed()
        return ()

    def split_arrays(self, state: State, context: Context) -> Iterator[Event]:
        """Tasks that have ended still count, for the jobs that depend on them."""
        arrays = {job.spec.command: job.id for job in state.jobs.values() if job.array_id}
        for job in sorted(self.jobs, key=lambda job: job.id == job.array_id):
            if job.task != NO_TASK and mark(job) in arrays:
                yield split_task(state, arrays[mark(job)], job.task)
        for job in (job for some in self._ended.values() for job in some if mark(job) in arrays):
            context.history.add([(0, job._replace(id=-job.id, array_id=arrays[mark(job)]))], {})

    def carry_on(self, state: State, context: Context) -> Iterator[Event]:
        """New rules leave running jobs alone, so only the loss of its nodes makes one wait."""
        cluster, pairs = state.cluster, self._pairs(state)
        # A suspended job must give up its CPUs before the next takes them.
        for real, own in sorted(pairs, key=lambda pair: pair[0].state is not JobState.SUSPENDED):
            if (run := real.run) and self._has_room(cluster, run):
                partition = cluster.layout.partitions[run.route.partition]
                tres = tres_of(cluster.layout, partition, run.shares, real.spec.shape.licenses)
                held = run.route, run.shares, tres, left_s(run, context.now)
                yield ev.Started(own.id, own.id, *held, run.priority, run.proposer)
                if run.suspended_at is not None:
                    yield ev.Suspended(own.id)
        # An array's own tasks come first, or it would let others through its limits instead.
        for real, own in sorted(pairs, key=lambda pair: pair[0].is_array_record):
            if real.begin_at:
                yield ev.Deferred(own.id, real.begin_at)
            yield ev.Held(own.id, real.hold, real.hold_cause) if real.hold else ev.Released(own.id)

    def line_up(self, state: State, context: Context) -> Iterator[Event]:
        """Tickets keep their order, and come before any that the simulation will give."""
        queue, ids = state.cluster.queue, {real.id: own.id for real, own in self._pairs(state)}
        tickets = sorted({lane.ticket for lanes in self._lanes.values() for lane in lanes})
        ranks = {ticket: rank for rank, ticket in enumerate(tickets, 1)}
        for real_id, real_lanes in self._lanes.items():
            if (job_id := ids.get(real_id)) and job_id in queue:
                had = {lane.route: lane._replace(ticket=ranks[lane.ticket]) for lane in real_lanes}
                first = min(had.values(), key=lambda lane: lane.ticket)
                lanes = (
                    _in_place(lane, had.get(lane.route, first)) for lane in queue.lanes(job_id)
                )
                yield ev.Queued(job_id, queue.ask(job_id), queue.count(job_id), tuple(lanes))

    def _has_room(self, cluster: Cluster, run: Run) -> bool:
        """Nodes that are as they were always have, even if a resumed job overfills them."""
        layout, partition = cluster.layout, run.route.partition
        nodes = [share.node for share in run.shares]
        if partition not in layout.partitions or any(node not in layout.index for node in nodes):
            return False
        are_alike = all(layout.groups[node] == self._groups[node] for node in nodes)
        return are_alike or fits(layout, cluster.holdings.free, run.shares, partition)

    def _pairs(self, state: State) -> list[tuple[Job, Job]]:
        """Each real job with its simulated one, unless that was refused."""
        own = {(job.spec.command, job.task): job for job in state.jobs.values()}
        return [(job, own[key]) for job in self.jobs if (key := (mark(job), job.task)) in own]


def _in_place(lane: Lane, real: Lane) -> Lane:
    """Whether it may gain age is for the simulated policy to say."""
    is_stalled = lane.accrues_at == NOT_ACCRUING
    since = NOT_ACCRUING if is_stalled else min(lane.accrues_at, real.accrues_at)
    return lane._replace(ticket=real.ticket, accrues_at=since)
