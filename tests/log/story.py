"""Histories to store, written straight from events."""

import random

from ctld.commands.registry import blob_digest
from ctld.log.interface import Commit
from ctld.log.writer import write_snapshot
from ctld.model import job_events as ev
from ctld.model import snapshot
from ctld.model.config import Config, Configured, NodeGroup, Partition
from ctld.model.events import Entry, encode_entries
from ctld.model.fold import apply_entry
from ctld.model.jobs import Array, Job, JobState, Origin, Outcome, Route, Share, Spec, Terms
from ctld.model.steps import StepEnded, StepStarted

CONFIG = Config(nodes=(NodeGroup("n[1-2]", 64, 64000),), partitions=(Partition("main", "n[1-2]"),))
SCRIPT = b"#!/bin/sh\necho secret\n"
SHARES = (Share("n1", 1, 1, 100),)
DONE = Outcome(JobState.COMPLETED, max_rss_kb=2048)


def digest(state):
    return snapshot.digest(snapshot.state_parts(state))


def submitted(job_id, name="job", uid=1000, **fields):
    terms = Terms(f"user{uid}", "root", ("main",), ("normal",))
    spec = Spec(name, terms=terms, origin=Origin(uid), script=blob_digest(SCRIPT))
    return ev.Submitted(job_id, spec, **fields)


def started(job_id, uid=1000):
    route, tres = (
        Route(f"user{uid}", "root", "main", "normal"),
        (("cpu", 1), ("mem", 100), ("node", 1)),
    )
    return ev.Started(job_id, job_id, route, SHARES, tres, 60, 1, "Main")


class Story:
    """Plays the job store's part, and remembers what the log should give back."""

    def __init__(self, log):
        self.log = log
        self.state = log.recover()
        self.now = max(self.state.time, 1000.0)
        self.departed = []
        if not self.state.seq:
            self.commit(Configured(CONFIG, CONFIG))

    def commit(self, *events):
        entry = Entry(self.state.seq + 1, self.now, 0, b"", None, events)
        apply_entry(self.state, entry)
        departed, self.state.departed = self.state.departed, []
        blobs = {blob_digest(SCRIPT): SCRIPT}
        self.log.append(
            Commit(entry.seq, entry.last_seq, self.now, encode_entries([entry]), blobs, departed)
        )
        self.departed += departed

    def submit(self, **fields):
        self.commit(submitted(self.state.next_job_id, **fields))
        return self.state.last_job_id

    def run_job(self, **fields):
        job_id = self.submit(**fields)
        step = StepStarted(job_id, 0, "step", SHARES), StepEnded(job_id, 0, DONE)
        self.commit(started(job_id), *step, ev.Ended(job_id, DONE))
        return job_id

    def snapshot(self):
        write_snapshot(self.log, self.state)

    def wander(self, seed, commits):
        """Jobs and arrays that live from seconds to years, some of them more than once."""
        rng = random.Random(seed)
        for _ in range(commits):
            self.now += rng.choice((0, 1, 300, 10**4, 10**7))
            fields = {"name": rng.choice("abc"), "uid": rng.choice((1000, 1001))}
            job = rng.choice([None, *list(self.state.jobs.values())[-3:]])
            if job is None and rng.random() < 0.2:
                self.submit(array=Array(3, 0, 2, 1), tasks=((0, 3, 1),), **fields)
            elif job is None:
                self.submit(**fields)
            elif job.is_array_record and rng.random() < 0.7:
                task_id = self.state.next_job_id if job.task_count > 1 else job.id
                self.commit(ev.TaskSplit(task_id, job.id, job.waiting_tasks[0][0]))
            else:
                self.commit(ev.Ended(job.id, DONE, requeue=rng.random() < 0.2))

    @property
    def attempts(self):
        jobs = (record for _, record in self.departed if isinstance(record, Job))
        return sorted(jobs, key=lambda job: (job.id, job.attempt))
