"""Each bug that a seed has found, told as a story of its own, since seeds drift with the code."""

import math

import pytest
import trio

from ctld.commands.registry import SYSTEM
from ctld.commands.starts import Propose
from ctld.model.jobs import Share
from ctld.model.queue import OUTSIDE
from ctld.policy.admission import Start
from ctld.policy.main_pass import MainPass
from ctld.policy.slices import finish
from ctld.sim.chaos import steps
from ctld.sim.chaos.users import ROOT
from protocol.framing import pack_frame
from tests.commands.desk import Desk
from tests.policy.site import Site

ONE_NODE = "NodeName=n1 CPUs=2\nPartitionName=main Nodes=ALL Default=YES\n"
TWO_NODES = "NodeName=n[1-2] CPUs=1\nPartitionName=main Nodes=ALL Default=YES\n"


async def test_a_retry_on_a_full_disk_gets_the_job_that_it_has_made_already(rig, autojump_clock):
    async def submit(request_id):
        frame = pack_frame({"op": "submit", "id": request_id, "jobs": [{"hold": True}]})
        answer, _ = await rig.clients._try(ROOT, frame, is_stream=False)
        answers.add((request_id, answer.get("ok") or answer["code"]))

    answers = set()
    await rig.start(ONE_NODE)
    await submit(b"old")
    rig.controllers.full_until = math.inf
    async with trio.open_nursery() as nursery:
        for request_id in [b"new", b"old"] * 10:
            nursery.start_soon(submit, request_id)
    assert answers == {(b"old", (1,)), (b"new", "disk_full")}


async def test_the_schedulers_do_not_pass_a_declined_start_back_and_forth(
    rig, autojump_clock, monkeypatch
):
    def decline(main, start):
        declined.append(start.job_id)
        return len(declined) > 50  # Or a busy loop would stop the virtual clock for ever.

    declined = []
    monkeypatch.setattr(MainPass, "adopt", decline)
    await rig.start(TWO_NODES)
    await rig.allocate(terms={"limit_s": 600})
    await rig.allocate(terms={"limit_s": 600}, shape={"min_nodes": 2})
    short = await rig.allocate(terms={"limit_s": 60})
    await trio.sleep(1)
    assert declined in ([short], [short, short])


@pytest.mark.parametrize(
    ("change", "starts"),
    [(("Duration", "90"), True), (("Duration", "5"), False), (("Nodes", "n2"), False)],
)
def test_a_proposed_start_must_still_fit_its_reservation(change, starts):
    desk = Desk(TWO_NODES)
    when = [("StartTime", str(int(desk.now))), ("Duration", "60")]
    settings = [*when, ("Users", "alice"), ("Nodes", "n1")]
    desk.ask("set_reservation", ROOT, name="course", settings=settings, create=True)
    job_id = desk.submit(terms={"reservations": ("course",), "limit_s": 600})
    queue = desk.state.cluster.queue
    route, shares = queue.lanes(job_id)[0].route, (Share("n1", 1, 1, 0),)
    proposal = Propose((Start(job_id, route, queue.ask(job_id), shares, 600),))
    desk.ask("set_reservation", ROOT, name="course", settings=[change])
    desk.do(proposal, SYSTEM)
    assert bool(desk.state.jobs[job_id].run) == starts


async def test_an_agent_with_no_spool_takes_up_a_running_step(rig, autojump_clock, nursery):
    await rig.start(ONE_NODE)
    job_id = await rig.allocate()
    await rig.until(lambda: rig.ledger.jobs[job_id].run)
    await rig.call("suspend", jobs=[str(job_id)])
    nursery.start_soon(steps.run_step, rig.stage, rig.clients, ROOT, job_id)
    await rig.until(lambda: rig.auditor.events["StepStarted"])
    await trio.sleep(1)
    rig.host.kill_agent(0)
    await rig.call("resume", jobs=[str(job_id)])
    await rig.until(lambda: rig.auditor.events["StepEnded"])
    await trio.sleep(1)
    assert rig.ledger.jobs[job_id].run


async def test_an_allocation_is_freed_when_its_client_dies_after_repeating_its_request(
    rig, autojump_clock
):
    await rig.start(ONE_NODE)
    job_id = await rig.allocate(command=(b"shell",))
    near, far, life = rig.controllers.dial(rig.clients.machine, numbered=False)
    life.admit_client(far, ROOT)
    for _ in range(2):
        await near.send_all(pack_frame({"op": "hold_allocation", "job_id": job_id}))
        await trio.sleep(1)
    near.close()
    await rig.until(lambda: not rig.ledger.jobs)


def test_backfill_leaves_alone_what_a_preempting_job_has_cleared():
    site = Site(
        TWO_NODES + "PartitionName=urgent Nodes=ALL PriorityTier=2\n"
        "PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE\n"
    )
    site.add(limit_s=600)
    site.schedule()
    site.add(limit_s=600, min_nodes=2, terms={"partitions": ["urgent"]})
    site.add(limit_s=5)
    site.run_main()
    ((_, start),) = site.backfill_pass().starts
    main = MainPass(site.queue.catalog, site.now)
    finish(main.run(site.ranked().order.rows))
    assert not main.adopt(start)


def test_an_array_loses_its_place_when_its_user_is_given_a_limit():
    site = Site(TWO_NODES + "PriorityFlags=OVER_LIMIT_LAST")
    site.add("cy", 100, min_nodes=2)
    site.schedule()
    array = site.add("al", 100, array="1-4")
    site.sacctmgr("modify qos normal set MaxJobsPerUser=1")
    assert site.cluster.queue.lanes(array)[0].standing == OUTSIDE
