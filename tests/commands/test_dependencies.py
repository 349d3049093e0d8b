import random

import pytest

from ctld.commands.engine import Tick
from ctld.model.jobs import JobState
from tests.commands.desk import BOB, SCRIPT, Desk


def standing(desk, ref):
    dependency = desk.job(ref).dependency
    if dependency is None:
        assert desk.is_queued(ref)
        return "met"
    assert not desk.is_queued(ref)
    return "never" if dependency.is_doomed else "waits"


@pytest.mark.parametrize("submitted_first", [True, False])
@pytest.mark.parametrize(
    ("state", "ok", "notok"),
    [
        (JobState.COMPLETED, "met", "never"),
        (JobState.FAILED, "never", "met"),
        (JobState.TIMEOUT, "never", "met"),
        (JobState.OUT_OF_MEMORY, "never", "met"),
    ],
)
def test_a_term_is_judged_by_how_the_job_ended(desk, state, ok, notok, submitted_first):
    parent = desk.submit()
    if not submitted_first:
        desk.end(parent, state=state)
    kinds = ("afterok", "afternotok", "afterany", "after", "aftercorr")
    children = [desk.submit(dependency=f"{kind}:{parent}") for kind in kinds]
    if submitted_first:
        assert {standing(desk, child) for child in children} == {"waits"}
        desk.end(parent, state=state)
    assert [standing(desk, child) for child in children] == [ok, notok, "met", "met", ok]


def test_all_terms_or_any_one(desk):
    one, two = desk.submit(), desk.submit()
    both = desk.submit(dependency=f"afterok:{one}:{two}")
    either = desk.submit(dependency=f"afterok:{one}?afterok:{two}")
    bare = desk.submit(dependency=f"{one},{two}")
    desk.fail(one)
    assert [standing(desk, each) for each in (both, either, bare)] == ["never", "waits", "waits"]
    desk.end(two)
    assert [standing(desk, each) for each in (both, either, bare)] == ["never", "met", "met"]


def test_after_counts_its_delay_from_the_start(desk):
    parent = desk.submit()
    at_once, later = (desk.submit(dependency=f"after:{parent}{delay}") for delay in ("", "+10"))
    desk.now += 50
    desk.start(parent)
    desk.now += 50
    latecomer = desk.submit(dependency=f"after:{parent}+10")
    assert standing(desk, at_once) == "met"
    assert desk.job(later).begin_at == desk.job(latecomer).begin_at == desk.now + 550
    desk.now += 550
    desk.do(Tick())
    assert standing(desk, later) == "met"


def test_a_requeued_attempt_settles_nothing(desk):
    parent = desk.submit()
    child = desk.submit(dependency=f"afterany:{parent}")
    desk.end(parent, state=JobState.NODE_FAIL)
    assert standing(desk, child) == "waits"


def test_a_whole_array_is_judged_when_its_last_task_ends(desk):
    array = desk.submit(array="1-3")
    terms = [f"{kind}:{array}" for kind in ("afterok", "afternotok", "after")]
    children = [desk.submit(dependency=term) for term in (*terms, f"afterok:{array}_3")]
    desk.start(f"{array}_1")
    desk.fail(f"{array}_2")
    assert [standing(desk, each) for each in children] == ["waits"] * 4
    desk.end(f"{array}_3")  # It has the array's own id.
    assert [standing(desk, each) for each in children] == ["waits", "waits", "met", "met"]
    desk.end(f"{array}_1")
    assert [standing(desk, each) for each in children] == ["never", "met", "met", "met"]


def test_a_task_that_is_cancelled_unstarted_has_failed(desk):
    array = desk.submit(array="1-9")
    children = [desk.submit(dependency=f"afterok:{array}_{task}") for task in (2, 8)]
    desk.act("cancel", f"{array}_[1-3]")
    assert [standing(desk, each) for each in children] == ["never", "waits"]
    desk.act("cancel", array)
    assert standing(desk, children[1]) == "never"


def test_aftercorr_pairs_tasks(desk):
    first = desk.submit(array="1-5")
    desk.end(f"{first}_1")
    second = desk.submit(array="1-5", dependency=f"aftercorr:{first}")
    desk.act("hold", f"{second}_2")
    desk.act("release", f"{second}_2")
    desk.end(f"{first}_2")
    tasks = [f"{second}_{task}" for task in range(1, 6)]
    assert [standing(desk, each) for each in tasks] == ["met", "met", "waits", "waits", "waits"]
    desk.fail(f"{first}_3")
    desk.end(f"{first}_4", f"{first}_5")
    assert [standing(desk, each) for each in tasks] == ["met", "met", "never", "met", "met"]


def test_aftercorr_on_an_array_that_partly_failed_lets_the_good_tasks_go(desk):
    first = desk.submit(array="1-2")
    desk.end(f"{first}_1")
    desk.fail(f"{first}_2")
    second = desk.submit(array="1-2", dependency=f"aftercorr:{first}")
    assert [standing(desk, f"{second}_{task}") for task in (1, 2)] == ["met", "never"]


def test_singleton_waits_for_every_earlier_namesake_of_the_user(desk):
    desk.submit(BOB, name="db")
    jobs = [desk.submit(name="db", dependency="singleton") for _ in range(4)]
    assert [standing(desk, each) for each in jobs] == ["met", "waits", "waits", "waits"]
    desk.act("cancel", jobs[1])
    assert standing(desk, jobs[2]) == "waits"
    desk.fail(jobs[0])
    assert [standing(desk, each) for each in jobs[2:]] == ["met", "waits"]
    assert desk.update(jobs[2], JobName="other") == ""
    assert standing(desk, jobs[3]) == "met"


def test_a_long_chain_is_cancelled_link_by_link_and_searched_for_cycles():
    desk, length = Desk(), 3000
    links = [
        {"script": 0, "dependency": f"afterok:{n}", "kill_on_invalid_dependency": True}
        for n in range(1, length)
    ]
    desk.ask("submit", blobs=[SCRIPT], jobs=[{"script": 0}, *links])
    assert "would make job 1 wait for itself" in desk.update(1, Dependency=f"afterany:{length}")
    desk.fail(1)
    assert not desk.state.jobs
    assert not desk.state.waits.watchers
    assert desk.job(length).outcome.reason == "DependencyNeverSatisfied"


def test_a_dependency_can_be_replaced_or_dropped(desk):
    one, two = desk.submit(), desk.submit()
    child = desk.submit(dependency=f"afterok:{one}")
    desk.fail(one)
    assert desk.update(child, Dependency=f"afterok:{two}") == ""
    assert standing(desk, child) == "waits"
    assert desk.update(child, Dependency="") == ""
    assert standing(desk, child) == "met"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("afterok:9", "never been a job 9"),
        ("afterany:2", "never been a job 2"),
        ("afterok:1_4", "no record of job 1_4"),
        ("whenever:1", "not a kind of dependency"),
        ("afterok:", "needs a job id"),
        ("afterok", "needs a job id"),
        ("afterok:1+5", "only 'after' takes a delay"),
        ("after:1,afterok:1?singleton", "not both"),
        ("afterok" + ":1" * 50_000, "at most 20000 jobs"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_dependencies_are_refused(desk, text, cause):
    desk.submit()
    message = desk.refusal(dependency=text)
    assert cause in message
    assert message.endswith("\nJob dependency problem")


@pytest.mark.parametrize("seed", range(12))
def test_no_job_is_left_waiting_for_one_that_has_gone(desk, seed):
    """Random jobs, arrays and terms, with holds, cancels and requeues on the way."""
    rng, refs = random.Random(seed), []
    kinds = ("after", "afterany", "afterok", "afternotok", "aftercorr")
    for _ in range(80):
        live = [label for label in desk.labels() if desk.is_queued(label) or desk.job(label).run]
        roll = rng.random()
        if roll < 0.4 or not refs:
            terms = [f"{rng.choice(kinds)}:{ref}" for ref in rng.sample(refs, min(len(refs), 2))]
            terms = rng.sample([*terms, "singleton"], rng.randint(0, len(terms)))
            array = rng.choice(["", "1-3"])
            job = {"name": rng.choice("ab"), "kill_on_invalid_dependency": rng.random() < 0.3}
            job_id = desk.submit(dependency=rng.choice(",?").join(terms), array=array, **job)
            refs += [job_id, f"{job_id}_2"] if array else [job_id]
        elif roll < 0.6:
            desk.errors(rng.choice(["cancel", "hold", "release", "requeue"]), rng.choice(refs))
        elif live:
            rng.choice([desk.end, desk.end, desk.fail])(rng.choice(live))
        state = desk.state
        assert all(each in state.jobs or each in state.arrays for each in state.waits.watchers)
