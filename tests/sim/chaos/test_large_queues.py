"""Chaos with the thresholds brought down, so that its short queues take the paths of long ones."""

import pytest

from ctld.sim.chaos.run import run_seed

THRESHOLDS = {
    "actors.job_store.intray.MAX_BATCH": 2,
    "actors.job_store.intray._ROOM_FOR_BULK": 1,
    "actors.main_scheduler.STARTS_A_COMMAND": 1,
    "actors.node_manager.actor.MAX_ENDS_A_COMMAND": 1,
    "actors.priority._LARGE_QUEUE_ROWS": 2,
    "commands.queueing._ALARMS_IN_ONE_ENTRY": 1,
    "model.queue._GONE_ROWS_TOLERATED": 1,
    "model.snapshot._ITEMS_IN_A_PART": 2,
    "model.snapshot._ROWS_IN_A_PART": 3,
    "policy.backfill.MAX_STARTS": 2,
    "policy.backfill._VISITS_PER_LESSON": 0,
    "policy.catalog._NEEDS_IN_A_SLICE": 1,
    "policy.main_pass.MAX_STARTS": 2,
    "policy.news._LONG_QUEUE_ROWS": 1,
    "policy.placement._FIRST_LOOK": 1,
    "policy.ranking._FRESH_S_PER_ROW": 0.1,
    "policy.ranking._ROWS_IN_A_SLICE": 2,
    "policy.sieve._FEW_ROWS": 1,
    "policy.sieve._LARGEST_CHUNK": 4,
    "policy.sieve._VISITS_IN_A_SLICE": 1,
    "queries.jobs._MAX_JOBS_IN_A_PAGE": 2,
    "queries.standing._SMALL_QUEUE_ROWS": 1,
}


@pytest.mark.parametrize("seed", range(1, 41))
def test_no_rule_is_broken(monkeypatch, seed):
    for name, value in THRESHOLDS.items():
        monkeypatch.setattr(f"ctld.{name}", value)
    assert run_seed(seed).violations == []
