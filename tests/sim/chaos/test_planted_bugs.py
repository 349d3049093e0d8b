"""Proof that chaos can fail: each test breaks the product in one way, and a seed must say so."""

import pytest

from ctld.actors.job_store.actor import JobStore
from ctld.actors.node_manager import launches
from ctld.agent.core import Agent
from ctld.agent.service import Fence
from ctld.commands import dependencies
from ctld.model import snapshot
from ctld.model.state import State
from ctld.policy.limits import Room
from ctld.policy.main_pass import MainPass
from ctld.policy.timeline import Timeline
from ctld.sim.chaos.run import run_seed

MOST_SEEDS = 1000


def wrap(monkeypatch, owner, name, wrapper):
    sound = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **named: wrapper(sound, *args, **named))


def reply_before_the_commit(monkeypatch):
    def commit(sound, store, batch):
        for held in batch.replies:
            store._reply(held)
        return sound(store, batch)

    wrap(monkeypatch, JobStore, "_commit", commit)


def launch_without_its_attempt_number(monkeypatch):
    wrap(monkeypatch, launches, "launch", lambda sound, *args: sound(*args)._replace(attempt=0))


def skip_the_check_of_limits(monkeypatch):
    monkeypatch.setattr(Room, "block", lambda *args: None)


def forget_request_ids(monkeypatch):
    monkeypatch.setattr(State, "remember", lambda *args: None)


def keep_no_nodes_for_a_waiting_job(monkeypatch):
    monkeypatch.setattr(MainPass, "_wait", lambda *args: None)


def keep_every_node_for_a_waiting_job(monkeypatch):
    monkeypatch.setattr(MainPass, "_wait", lambda main, *args: main._open.fill(False))


def backfill_over_planned_starts(monkeypatch):
    def book(sound, timeline, start, *args, **named):
        if start <= timeline.now:
            sound(timeline, start, *args, **named)

    wrap(monkeypatch, Timeline, "book", book)


def restart_an_agent_with_no_memory(monkeypatch):
    monkeypatch.setattr(Agent, "restore", lambda *args: None)


def obey_a_succeeded_leader(monkeypatch):
    monkeypatch.setattr(Fence, "raise_to", lambda *args: None)


def take_any_end_for_a_success(monkeypatch):
    def verdict(sound, judge, condition, job):
        return sound(judge, condition._replace(kind="afterany"), job)

    wrap(monkeypatch, dependencies.Judge, "verdict", verdict)


def lose_the_last_id_in_a_snapshot(monkeypatch):
    def load(sound, parts):
        state = sound(parts)
        state.last_job_id = max(state.jobs, default=0)
        return state

    wrap(monkeypatch, snapshot, "load_state", load)


def lose_the_exit_code(monkeypatch):
    def end(sound, *args):
        found = sound(*args)
        return found._replace(outcome=found.outcome._replace(exit_code=0))

    wrap(monkeypatch, launches, "attempt_end", end)


# The search begins at a seed that has been seen to find the bug, to save time.
BUGS = [
    (reply_before_the_commit, "what is acknowledged is in the log", 2),
    (launch_without_its_attempt_number, "no attempt runs twice", 1),
    (skip_the_check_of_limits, "limits hold", 3),
    (forget_request_ids, "a request is carried out once", 1),
    (keep_no_nodes_for_a_waiting_job, "jobs start in order", 4),
    (keep_every_node_for_a_waiting_job, "no job waits for nothing", 33),
    (backfill_over_planned_starts, "backfill delays no first job", 56),
    (restart_an_agent_with_no_memory, "no attempt runs twice", 33),
    (obey_a_succeeded_leader, "no attempt runs twice", 188),
    (take_any_end_for_a_success, "dependencies hold", 5),
    (lose_the_last_id_in_a_snapshot, "no id is used twice", 266),
    (lose_the_exit_code, "a job keeps its exit status", 1),
]


@pytest.mark.parametrize(("plant", "rule", "first"), BUGS, ids=[bug[0].__name__ for bug in BUGS])
def test_chaos_finds(monkeypatch, plant, rule, first):
    def finds(seed):
        return any(each.rule == rule for each in run_seed(seed).violations)

    with monkeypatch.context() as planted:
        plant(planted)
        seed = next(filter(finds, range(first, first + MOST_SEEDS)), None)
    assert seed, f"{MOST_SEEDS} seeds did not find it"
    assert run_seed(seed).violations == []
