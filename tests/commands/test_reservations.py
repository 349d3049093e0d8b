import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctld.commands.engine import Tick, next_alarm
from ctld.commands.registry import SYSTEM, Refusal
from ctld.commands.reservations.nodes import coincide
from ctld.commands.reservations.turns import at_present_turn
from ctld.model.job_events import Started
from ctld.model.jobs import JobState, Route, Share
from ctld.model.reservations import Reservation
from tests.commands.desk import ALICE, ROOT

HOUR_S = 3600


def change(desk, name, text, create=False, caller=ROOT):
    """StartTime and EndTime are in hours from now."""
    pairs = dict(word.split("=") for word in text.split())
    for key in pairs.keys() & {"StartTime", "EndTime"}:
        pairs[key] = str(int(desk.now + float(pairs[key]) * HOUR_S))
    name = desk.ask("set_reservation", caller, name=name, settings=[*pairs.items()], create=create)
    return desk.state.cluster.reservations[name]


def create(desk, text, name="r"):
    return change(desk, name, f"StartTime=0 Duration=60 Users=alice {text}", create=True)


def ring(desk):
    desk.now = next_alarm(desk.state)
    desk.do(Tick(), SYSTEM)


def start_inside(desk):
    job_id = desk.submit(terms={"reservations": ["r"]})
    route = Route("alice", desk.job(job_id).spec.terms.account, "main", "normal", "r")
    desk.given(Started(job_id, job_id, route, (Share("n1", 1, 1, 0),), (), 9000, 1, "main"))
    return job_id


def test_a_count_takes_working_nodes_that_nothing_else_will_hold(desk):
    desk.start(desk.submit(), "n1")
    desk.ask("update_node", ROOT, nodes="n2", state="DRAIN", reason="fan")
    assert create(desk, "NodeCnt=1", name="").name == "alice_1"
    assert create(desk, "NodeCnt=1 Features=ib").nodes == "n4"
    assert create(desk, "NodeCnt=3 StartTime=2 PartitionName=main", "later").nodes == "n[1,3-4]"
    assert change(desk, "later", "NodeCnt=2").nodes == "n[1,3]"
    assert create(desk, "PartitionName=gpu", "whole").nodes == "g1"


def test_an_update_edits_lists_and_times(desk):
    create(desk, "Nodes=n1 StartTime=1 Flags=flex")
    new = change(desk, "r", "Users+=bob Nodes+=n2 Flags=magnetic Duration+=30 StartTime=2")
    assert (new.users, new.nodes, new.flags) == (("alice", "bob"), "n[1-2]", ("FLEX", "MAGNETIC"))
    assert (new.starts_at - desk.now, new.length_s, new.active) == (2 * HOUR_S, 5400, False)
    new = change(desk, "r", "Users-=alice Flags-=FLEX StartTime=0")
    assert (new.users, new.flags, new.length_s, new.active) == (("bob",), ("MAGNETIC",), 5400, True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Nodes=n[1-2]", "overlaps with another reservation: first has n2"),
        ("Nodes=n2 StartTime=48.5", "overlaps with another reservation"),
        ("Nodes=n3", "busy: job 1 may still run on n3"),
        ("Nodes=ALL Flags=MAINT", "busy: job 1"),
        ("NodeCnt=4", "Only 3 of the 4 nodes"),
        ("Nodes=n9", "no node named n9"),
        ("Nodes=n1 NodeCnt=2", "NodeCnt is 2, but Nodes names 1"),
        ("Nodes=n1 PartitionName=gpu", "outside its partition"),
        ("", "no nodes"),
        ("Nodes=n1 Users=", "Either Users or Accounts"),
        ("Nodes=n1 Users=alice,-bob", "not both"),
        ("Nodes=n1 Accounts=nope", "no account nope"),
        ("Nodes=n1 StartTime=-1", "StartTime has passed"),
        ("Nodes=n1 Duration=0", "must end after it starts"),
        ("Nodes=n1 EndTime=3", "Duration or EndTime"),
        ("Nodes=n1 Duration=2-0 Flags=DAILY", "longer than its period"),
        ("Nodes=n1 Flags=DAILY,WEEKLY", "only one of"),
        ("Nodes=n1 Flags=FLEXX", "did you mean FLEX"),
        ("CoreCnt=4", "unsupported key 'CoreCnt'"),
    ],
)
def test_a_bad_reservation_names_its_cause_and_changes_nothing(desk, text, cause):
    create(desk, "Nodes=n2 Flags=DAILY", "first")
    desk.start(desk.submit(), "n3")
    seq = desk.state.seq
    with pytest.raises(Refusal, match=cause):
        create(desk, text)
    assert desk.state.seq == seq


def test_flags_let_it_cover_jobs_and_other_reservations(desk):
    create(desk, "Nodes=n2", "first")
    desk.start(desk.submit(), "n3")
    assert create(desk, "Nodes=ALL Flags=MAINT,IGNORE_JOBS").nodes == "n[1-4],g1"


def test_only_an_operator_reserves_and_none_is_deleted_in_use(desk):
    create(desk, "Nodes=n1")
    with pytest.raises(Refusal, match="only an operator"):
        change(desk, "r", "Duration=600", caller=ALICE)
    job_id = start_inside(desk)
    with pytest.raises(Refusal, match=f"in use: job {job_id}"):
        desk.ask("delete_reservation", ROOT, name="r")
    desk.end(job_id)
    desk.ask("delete_reservation", ROOT, name="r")
    assert not desk.state.cluster.reservations


@pytest.mark.parametrize(
    ("flags", "is_stopped", "hold"),
    [("", True, "user"), ("NO_HOLD_JOBS_AFTER", True, ""), ("FLEX", False, "")],
)
def test_its_end_stops_its_jobs_and_holds_those_that_wait(desk, flags, is_stopped, hold):
    create(desk, f"Nodes=n1 StartTime=1 Flags={flags}")
    ring(desk)
    assert desk.state.cluster.reservations["r"].active
    running, waiting = start_inside(desk), desk.submit(terms={"reservations": ["r"]})
    ring(desk)
    stop = desk.job(running).run.stop
    assert (stop and stop.outcome) == (JobState.TIMEOUT if is_stopped else None)
    assert (desk.job(waiting).hold, desk.is_queued(waiting)) == (hold, not hold)
    assert desk.job(waiting).spec.terms.reservations == ()
    assert next_alarm(desk.state) is None


def test_a_recurring_one_comes_round_and_its_jobs_wait_for_it(desk):
    first = create(desk, "Nodes=n1 Duration=10 Flags=HOURLY")
    waiting = desk.submit(terms={"reservations": ["r"]})
    ring(desk)
    assert next_alarm(desk.state) == first.starts_at + HOUR_S
    assert desk.is_queued(waiting)
    desk.now += 100 * HOUR_S - 60  # The controller was down.
    desk.do(Tick(), SYSTEM)
    turn = desk.state.cluster.reservations["r"]
    assert (turn.starts_at, turn.active) == (first.starts_at + 100 * HOUR_S, True)


def test_a_daily_one_keeps_its_hour_when_the_clocks_change(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        nine = time.mktime((2030, 3, 30, 9, 0, 0, 0, 0, -1))
        daily = Reservation("r", "n1", nine, nine + HOUR_S, flags=("DAILY",))
        begins = time.localtime(at_present_turn(daily, daily.ends_at).starts_at)
    time.tzset()
    assert begins[:5] == (2030, 3, 31, 9, 0)


HOURS = {(): 0, ("DAILY",): 24, ("WEEKLY",): 168}
SPANS = st.tuples(st.integers(0, 200), st.integers(1, 24), st.sampled_from(list(HOURS)))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(SPANS, SPANS)
def test_overlap_agrees_with_counting_the_hours(one, other):
    def hours(start, length, flags):
        turns = range(start, 1000, HOURS[flags] or 1000)
        return {hour for turn in turns for hour in range(turn, turn + length)}

    def made(start, length, flags):
        return Reservation("r", "n1", start * HOUR_S, (start + length) * HOUR_S, flags=flags)

    assert coincide(made(*one), made(*other)) == bool(hours(*one) & hours(*other))
