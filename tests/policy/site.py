"""A cluster with both schedulers and a clock, and no actors."""

from ctld.commands.endings import AttemptEnd, AttemptsEnded
from ctld.commands.engine import Tick, next_alarm
from ctld.commands.registry import SYSTEM, Caller
from ctld.commands.sacctmgr.command import Sacctmgr
from ctld.commands.starts import Propose
from ctld.model.jobs import JobState, Outcome
from ctld.model.nodes import NodesChanged, NodeStatus
from ctld.model.reservations import Reservation, ReservationSet
from ctld.policy.backfill import backfill
from ctld.policy.forecast import foresee
from ctld.policy.main_pass import MainPass
from ctld.policy.ranked import RankedQueue
from ctld.policy.slices import finish
from ctld.queries.standing import Standings
from tests.commands.desk import ROOT, Desk

USERS = {name: Caller(1001 + at, 100, name) for at, name in enumerate(("al", "bo", "cy", "di"))}


class Site(Desk):
    def __init__(self, config):
        super().__init__(config)
        self.cluster = self.state.cluster
        self.queue = RankedQueue(self.cluster)
        self.run_s = {}  # By the id that submission gave.

    def sacctmgr(self, *lines):
        for line in lines:
            self.do(Sacctmgr(tuple(line.split())), ROOT)

    def drain(self, nodes, drain=True):
        self.given(NodesChanged(nodes, NodeStatus(True, drain)))

    def reserve(self, name, nodes, begin_s, end_s, **fields):
        times = self.now + begin_s, self.now + end_s
        self.given(ReservationSet(Reservation(name, nodes, *times, active=not begin_s, **fields)))

    def add(self, user="al", limit_s=-1, run_s=None, terms=(), array="", **shape):
        """The job's id, or None if it is refused. It runs to its limit unless `run_s` is given."""
        terms = {"limit_s": limit_s, **dict(terms)}
        answer = self.offer(USERS[user], shape=shape, terms=terms, array=array)
        if not isinstance(answer, int):
            return None
        self.run_s[answer] = run_s or 10**9
        return answer

    def ranked(self):
        finish(self.queue.rank(self.now))
        return self.queue

    def main_pass(self):
        return finish(MainPass(self.queue.catalog, self.now).run(self.ranked().order.rows))

    def backfill_pass(self):
        return finish(backfill(self.queue.catalog, self.ranked().order.rows, self.now))

    def forecast(self, *job_ids):
        return finish(foresee(self.queue.catalog, self.ranked().order, self.now, job_ids))

    def propose(self, in_order=(), backfilled=(), evictions=()):
        """The job store must agree with every start."""
        running = len(self.cluster.runs)
        starts = (self.queue.with_priorities(list(each)) for each in (in_order, backfilled))
        self.do(Propose(*starts, tuple(evictions)), SYSTEM)
        assert len(self.cluster.runs) == running + len(in_order) + len(backfilled)

    def run_main(self):
        while (verdict := self.main_pass()).starts or verdict.evictions:
            self.propose(verdict.starts, evictions=verdict.evictions)
        return verdict

    def schedule(self):
        while self.run_main().gap and (starts := self.backfill_pass().starts):
            self.propose(backfilled=starts)

    def ends_at(self, job_id):
        job = self.state.jobs[job_id]
        if job.run.stop:
            return job.run.stopped_at + job.run.stop.grace_s
        return job.run.started_at + min(self.run_s[job.family], job.run.limit_s)

    def next_moment(self):
        moments = [*map(self.ends_at, self.cluster.runs), next_alarm(self.state)]
        return min(filter(None, moments), default=None)

    def move_to(self, moment):
        """Jobs end and alarms ring, but nothing starts."""
        self.now = moment
        over = [self.state.jobs[each] for each in self.cluster.runs if self.ends_at(each) <= moment]
        ends = (AttemptEnd(job.id, job.attempt, Outcome(JobState.COMPLETED)) for job in over)
        self.do(AttemptsEnded(tuple(ends)), SYSTEM)
        self.do(Tick(), SYSTEM)

    def wait(self, seconds):
        until = self.now + seconds
        self.schedule()
        while self.now < until:
            self.move_to(min(self.next_moment() or until, until))
            self.schedule()

    def nodes_of(self, job_id):
        run = self.cluster.runs.get(job_id)
        return [share.node for share in run.shares] if run else None

    def standings(self):
        return Standings(self.state, self.now)

    def reason(self, job_id):
        return self.standings().best(self.state.jobs[job_id]).reason
