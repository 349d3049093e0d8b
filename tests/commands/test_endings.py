import pytest

from ctld.commands.endings import MAX_NODE_FAILURES, MIN_RERUN_INTERVAL_S, AttemptEnd, AttemptsEnded
from ctld.model.jobs import JobState, Outcome
from ctld.model.nodes import NodesChanged, NodeStatus
from tests.commands.desk import ALICE, CONFIG, Desk


def test_a_repeated_or_stale_report_changes_nothing(desk):
    job = desk.submit()
    desk.start(job)
    report = AttemptsEnded((AttemptEnd(job, 0, Outcome(JobState.NODE_FAIL)),) * 2)
    desk.do(report)
    desk.start(job, "n2")
    before = desk.state.seq
    desk.do(report)
    assert desk.state.seq == before
    assert (desk.job(job).attempt, desk.job(job).state) == (1, JobState.RUNNING)


def test_the_order_to_stop_decides_the_outcome(desk):
    job = desk.start(desk.submit()).id
    desk.act("requeue", job)
    desk.act("cancel", job)
    assert "still ending" in desk.errors("requeue", job)[0]
    desk.end(job, state=JobState.FAILED, signal=15)
    assert desk.job(job).outcome == Outcome(JobState.CANCELLED, signal=15, uid=ALICE.uid)


def test_the_jobs_fault_fails_it_and_spares_the_node(desk):
    job = desk.submit()
    desk.end(job, state=JobState.FAILED, reason="JobLaunchFailure", cause="no such directory")
    assert desk.job(job).outcome.cause == "no such directory"
    assert desk.state.cluster.node_status["n1"].takes_work


def test_a_launch_that_the_node_failed_is_repeated_even_if_requeueing_is_off(desk):
    job = desk.submit(requeue=False)
    desk.end(job, state=JobState.NODE_FAIL, reason="JobLaunchFailure")
    assert desk.is_queued(job)


def test_late_news_of_an_end_keeps_the_time_at_which_it_happened(desk):
    started = desk.now
    jobs = [desk.start(desk.submit()).id for _ in range(3)]
    desk.now += 500
    for job, offset_s in zip(jobs, (60, -60, 900), strict=True):
        desk.end(job, ended_at=started + offset_s)
    assert [desk.job(job).ended_at - started for job in jobs] == [60, 0, 500]


@pytest.mark.parametrize("responding", [True, False])
def test_a_node_that_goes_down_loses_its_jobs(desk, responding):
    again, once, allocation = desk.submit(), desk.submit(requeue=False), desk.submit(script=-1)
    for job in again, once, allocation:
        desk.start(job)
    elsewhere = desk.start(desk.submit(), "n2").id
    desk.given(NodesChanged("n1", NodeStatus(responding, down=True, reason="smoke")))
    if responding:
        desk.end(again, once, allocation, state=JobState.FAILED, signal=15)
    states = [desk.job(each).state for each in (again, once, allocation, elsewhere)]
    assert states == ["PENDING", "NODE_FAIL", "NODE_FAIL", "RUNNING"]
    assert desk.job(once).outcome.cause == "node n1 went down (smoke)"


def test_a_job_that_keeps_losing_nodes_is_held_but_not_for_its_own_requeues(desk):
    job = desk.submit()
    for _ in range(MAX_NODE_FAILURES):
        desk.act("requeue", desk.start(job).id)
        desk.end(job)
    for _ in range(MAX_NODE_FAILURES):
        assert desk.is_queued(job)
        desk.end(job, state=JobState.NODE_FAIL)
    assert "a node has failed under it" in desk.job(job).hold_cause


def test_a_script_asks_by_its_exit_code_to_run_again():
    desk = Desk(CONFIG + "RequeueExit=1-3,42\nRequeueExitHold=99\n")
    again, held, failed, refusing = *(desk.submit() for _ in range(3)), desk.submit(requeue=False)
    for job, code in ((again, 42), (held, 99), (failed, 4), (refusing, 2)):
        desk.end(job, state=JobState.FAILED, exit_code=code)
    assert desk.labels() == [str(again), str(held)]
    assert desk.job(again).begin_at == desk.now + MIN_RERUN_INTERVAL_S
    assert (desk.job(held).hold, desk.job(held).attempt) == ("user", 1)
    desk.act("release", held)
    desk.start(held)
    desk.act("cancel", held)
    desk.end(held, state=JobState.FAILED, exit_code=42)
    assert desk.job(held).state is JobState.CANCELLED
    desk.check()
