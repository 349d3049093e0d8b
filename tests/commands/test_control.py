import pytest

from ctld.commands.registry import Refusal
from ctld.model.job_events import Signalled
from ctld.model.jobs import JobState
from tests.commands.desk import ALICE, BOB, ROOT, SCRIPT, Desk


def test_tasks_are_cancelled_without_being_split(desk):
    array = desk.submit(array="1-4000000")
    desk.act("cancel", f"{array}_[5-3999990,2]")
    assert desk.labels() == [f"{array}_[1,3-4,3999991-4000000]"]
    assert desk.job(f"{array}_77").state is JobState.CANCELLED
    assert desk.errors("cancel", f"{array}_77", f"{array}_0", 99, "x") == [
        "Job/step already completing or completed",
        *["Invalid job id specified"] * 3,
    ]


def test_a_filter_is_worked_through_in_slices_and_spares_later_jobs():
    desk = Desk()
    for _ in range(3):
        jobs = [{"script": 0, "hold": True, "name": "ab"[n % 4 == 0]} for n in range(4000)]
        desk.ask("submit", blobs=[SCRIPT], jobs=jobs)
    others = desk.submit(BOB, name="a")
    before, late = 0, []
    while before := desk.ask("cancel", filter={"names": ["a"]}, before=before)["before"]:
        late.append(desk.submit(name="a"))
    assert len(late) >= 9000 // 500
    assert [job.id for job in desk.state.jobs.values() if job.spec.name == "a"] == [others, *late]
    assert len(desk.state.jobs) == 3001 + len(late)


@pytest.mark.parametrize(
    ("flags", "to_shell", "to_steps"),
    [({}, False, True), ({"batch": True}, True, False), ({"full": True}, True, True)],
)
def test_signals_reach_whom_the_flags_say(desk, flags, to_shell, to_steps):
    job = desk.submit()
    assert desk.errors("cancel", job, signal=10) == ["Job is pending execution"]
    desk.start(job)
    desk.act("cancel", job, signal=10, **flags)
    assert desk.entries[-1].events == (Signalled(job, 10, to_shell, to_steps),)


def test_an_owner_can_neither_lift_nor_soften_an_administrators_hold(desk):
    job = desk.submit()
    desk.act("hold", job, caller=ROOT)
    desk.act("hold", job)
    desk.act("requeue", job, hold=True)
    assert "permission denied" in desk.errors("release", job)[0]
    desk.act("hold", job, caller=ROOT, as_user=True)
    desk.act("release", job)
    assert desk.is_queued(job)


def test_holding_some_tasks_splits_only_those(desk):
    array = desk.submit(array="1-100000", name="sweep")
    desk.act("release", f"{array}_[1-5]")
    assert desk.errors("hold", f"{array}_[1-5]", caller=BOB)
    assert "At most 20000 tasks" in desk.errors("hold", f"{array}_[1-50000]")[0]
    desk.act("hold", f"{array}_[2-3]")
    assert desk.labels() == [f"{array}_2", f"{array}_3", f"{array}_[1,4-100000]"]
    assert [desk.is_queued(f"{array}_{task}") for task in (1, 2, 3)] == [True, False, False]
    desk.act("release", "name=sweep")
    assert desk.is_queued(f"{array}_2")


def test_requeueing_does_not_lift_a_suspension(desk):
    job = desk.start(desk.submit()).id
    desk.act("suspend", job, job, caller=ROOT)
    desk.act("requeue", job)
    desk.end(job)
    assert desk.job(job).hold == "admin"


def test_finished_jobs_and_arrays_can_be_requeued(desk):
    job, once, array = desk.submit(), desk.submit(requeue=False), desk.submit(array="1-3%2")
    assert desk.errors("requeue", job) == ["Job is pending execution"]
    desk.fail(job, once, f"{array}_1", f"{array}_2")
    desk.fail(f"{array}_3")
    assert "Requeue=0" in desk.errors("requeue", once)[0]
    desk.act("requeue", job, f"{array}_2", hold=True)
    assert (desk.job(job).attempt, desk.job(job).hold) == (1, "user")
    assert desk.state.arrays[array] == (3, 1, 3, 1, 2)
    desk.act("requeue", array)
    assert desk.labels() == ["1", "3_1", "3_2", "3_3"]


def test_an_update_holds_whole_or_not_at_all(desk):
    job = desk.submit(terms={"limit_s": 3600}, shape={"mem_per_cpu": 5})
    before = desk.job(job).spec
    assert "not available" in desk.update(job, JobName="new", NumNodes=9)
    assert "never been a job" in desk.update(job, JobName="new", Dependency="after:9")
    assert desk.job(job).spec == before
    changes = {"Part": "gpu", "gres": "gpu:a100:2", "MinMemoryNode": "2G", "TimeLimit-": 15}
    assert desk.update(job, **changes) == ""
    shape, terms = desk.job(job).spec[1:3]
    assert (shape.gres_per_node, shape.mem_per_node, shape.mem_per_cpu) == (
        (("gpu:a100", 2),),
        2048,
        -1,
    )
    assert (terms.limit_s, desk.state.cluster.queue.lanes(job)[0].route.partition) == (2700, "gpu")


def test_a_running_job_keeps_its_shape(desk):
    job = desk.start(desk.submit()).id
    assert "no longer pending" in desk.update(job, NumNodes=2)
    assert "permission denied" in desk.update(job, TimeLimit="+1")
    assert desk.update(job, ROOT, TimeLimit="+30") == ""
    assert desk.job(job).run.limit_s == 5400
    assert desk.update(job, EndTime=int(desk.now) + 120) == ""
    assert desk.job(job).run.limit_s == 120


@pytest.mark.parametrize("change", [{"Nice": -5}, {"Priority": 100}, {"TimeLimit": "UNLIMITED"}])
def test_only_operators_favour_a_job(desk, change):
    job = desk.submit()
    assert "permission denied" in desk.update(job, ALICE, **change)
    assert desk.update(job, ROOT, **change) == ""


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"TimeLimt": 5}, "did you mean TimeLimit"),
        ({"Time": 5}, "TimeLimit or TimeMin"),
        ({"UserId": 0}, "not supported"),
        ({"NumNodes": "few"}, "Invalid NumNodes value"),
    ],
)
def test_a_malformed_update_names_the_cause(desk, change, cause):
    with pytest.raises(Refusal, match=cause):
        desk.update(desk.submit(), **change)
