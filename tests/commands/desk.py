"""The pure core with no actors round it. A test starts and ends the jobs itself."""

from ctld.commands.configure import Configure
from ctld.commands.endings import AttemptEnd, AttemptsEnded
from ctld.commands.engine import execute
from ctld.commands.registry import CLIENT_COMMANDS, SYSTEM, Caller, Context, Decision, decides
from ctld.commands.targets import job_label, live_jobs, parse_ref, split_task
from ctld.config.load import parse
from ctld.log.memory import MemoryDisk
from ctld.log.pending import PendingHistory
from ctld.model import snapshot
from ctld.model.accounts import AccountsChanged, Association, User
from ctld.model.fold import apply_entry
from ctld.model.job_events import Started
from ctld.model.jobs import JobState, Outcome, Route, Share
from ctld.model.nodes import NodesChanged, NodeStatus
from ctld.model.state import State
from ctld.policy.catalog import Catalog
from protocol import codec

CONFIG = """
NodeName=n[1-4] CPUs=4 RealMemory=16000 Features=ib
NodeName=g1 CPUs=8 RealMemory=64000 Gres=gpu:a100:2
PartitionName=main Nodes=n[1-4] Default=YES MaxTime=1-0
PartitionName=gpu Nodes=g1
Licenses=solver:2
"""
ROOT = Caller(0, 0, "root", ("root",), owns_cluster=True)
ALICE = Caller(1001, 1001, "alice", ("lab",))
BOB = Caller(1002, 1002, "bob", ("staff",))
SCRIPT = b"#!/bin/sh\ntrue\n"


class Given:
    """A command that is simply its events."""

    def __init__(self, events):
        self.events = events


decides(Given)(lambda state, command, context: Decision(command.events))


class _History(PendingHistory):
    def __init__(self, entries):
        super().__init__(MemoryDisk().open_reader().history())
        self._entries = entries

    def entry(self, seq):
        return next(each for each in self._entries if each.seq <= seq <= each.last_seq)


class Desk:
    def __init__(self, config=CONFIG):
        self.state, self.entries, self.now = State(), [], 1_800_000_000.0
        self.history = _History(self.entries)
        self.catalog = Catalog(self.state.cluster)
        self.do(Configure(parse(config).config), SYSTEM)
        self.given(NodesChanged(",".join(self.state.cluster.node_status), NodeStatus(True)))

    def do(self, command, caller=ALICE):
        result = execute(self.state, command, Context(caller, self.now, self.history, self.catalog))
        self.entries += filter(None, [result.entry])
        return result.reply

    def given(self, *events):
        self.do(Given(events), SYSTEM)

    def ask(self, op, caller=ALICE, **fields):
        """As a client would, through the checks on the wire."""
        fields = codec.unpack(codec.encode(fields))
        return self.do(codec.check(CLIENT_COMMANDS[op], fields), caller)

    def errors(self, op, *refs, caller=ALICE, **fields):
        reply = self.ask(op, caller, jobs=[str(ref) for ref in refs], **fields)
        return [message for _, _, message in reply["errors"]]

    def act(self, op, *refs, **fields):
        assert self.errors(op, *refs, **fields) == []

    def update(self, ref, caller=ALICE, **changes):
        pairs = [(key, str(value)) for key, value in changes.items()]
        return "\n".join(self.errors("update_job", ref, caller=caller, changes=pairs))

    def offer(self, caller=ALICE, blobs=(SCRIPT,), **job):
        return self.ask("submit", caller, blobs=blobs, jobs=[{"script": 0, **job}])[0]

    def submit(self, caller=ALICE, **job):
        answer = self.offer(caller, **job)
        assert isinstance(answer, int), answer
        return answer

    def refusal(self, caller=ALICE, **job):
        before = self.state.seq
        _, message = self.offer(caller, **job)
        assert self.state.seq == before
        return message

    def enrol(self, user, account, qos=None, limits=(), **fields):
        self.given(
            AccountsChanged(
                (
                    Association(account, parent="root"),
                    Association(account, user, qos=qos, limits=limits),
                ),
                (User(user, account, **fields),),
            )
        )

    def job(self, ref):
        """Living or finished."""
        ref = parse_ref(str(ref))
        if jobs := live_jobs(self.state, ref):
            return jobs[0]
        if ref.tasks:
            return self.history.finished_task(ref.job_id, ref.tasks[0][0])
        return self.history.finished_job(ref.job_id)

    def labels(self):
        return sorted(map(job_label, self.state.jobs.values()))

    def is_queued(self, ref):
        return self.job(ref).id in self.state.cluster.queue

    def start(self, ref, node="n1"):
        job = self.job(ref)
        split = (
            [split_task(self.state, job.id, job.waiting_tasks[0][0])] if job.waiting_tasks else []
        )
        job_id, terms = split[0].job_id if split else job.id, job.spec.terms
        route = Route(terms.user, terms.account, terms.partitions[0], terms.qos[0])
        holds = (Share(node, 1, 1, 0),), (("cpu", 1), ("node", 1))
        self.given(*split, Started(job_id, job.id, route, *holds, 3600, 1, "Main"))
        return self.state.jobs[job_id]

    def end(self, *refs, state=JobState.COMPLETED, ended_at=0.0, **outcome):
        """Starts those that wait, then reports all of their ends in one batch."""
        jobs = [job if (job := self.job(ref)).run else self.start(ref) for ref in refs]
        seen = Outcome(state, **outcome)
        self.do(
            AttemptsEnded(tuple(AttemptEnd(j.id, j.attempt, seen, ended_at) for j in jobs)), SYSTEM
        )

    def fail(self, *refs):
        self.end(*refs, state=JobState.FAILED, exit_code=1)

    def check(self):
        """A replay gives the live state, and a snapshot the live indexes."""
        replayed = State()
        for entry in self.entries:
            apply_entry(replayed, entry)
        parts = list(snapshot.state_parts(self.state))
        assert list(snapshot.state_parts(replayed)) == parts
        assert snapshot.load_state(parts).waits.watchers == self.state.waits.watchers
