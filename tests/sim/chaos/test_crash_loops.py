"""An actor that crashes by itself, which no seed provokes."""

from ctld.policy.main_pass import MainPass


async def test_a_job_that_keeps_crashing_an_actor_is_held_and_the_rest_go_on(
    rig, autojump_clock, monkeypatch
):
    def consider(main, candidate, *rest):
        if candidate.job_id == 1:
            raise ZeroDivisionError
        return sound(main, candidate, *rest)

    sound = MainPass._consider
    monkeypatch.setattr(MainPass, "_consider", consider)
    await rig.start("NodeName=n1 CPUs=2")
    poison, other = await rig.allocate(), await rig.allocate()
    await rig.until(lambda: rig.ledger.jobs[other].run)
    assert rig.ledger.jobs[poison].hold == "admin"
