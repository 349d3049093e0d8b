"""The five actors in one process, on a log in memory, with no agents."""

import contextlib
import gc

import pytest
import structlog
import trio
import trio.testing

from ctld.actors import post
from ctld.actors.messages import Request
from ctld.actors.replica import perform
from ctld.actors.supervisor import Supervisor, all_actors
from ctld.actors.world import World
from ctld.commands.configure import Configure
from ctld.commands.engine import DECIDERS
from ctld.commands.nodes import NodesHeard, Registration
from ctld.commands.submit import Submit
from ctld.config.load import parse
from ctld.log.memory import MemoryDisk
from ctld.model.cluster import Cluster
from ctld.policy import admission, catalog
from protocol import codec
from tests.commands.desk import ALICE, SCRIPT

CONFIG = "NodeName=n[1-4] CPUs=4\nPartitionName=main Nodes=ALL Default=YES"
POISON = 3  # CPUs per task.


async def inline(call, *arguments):
    await trio.lowlevel.checkpoint()
    return call(*arguments)


class Actors:
    def __init__(self):
        self.world = World(run_blocking=inline)
        self._arrive, arrivals = trio.open_memory_channel(0)
        actors = all_actors(self.world, MemoryDisk().open_log(), arrivals)
        self.supervisor = Supervisor(self.world, actors)

    async def ask(self, op, **fields):
        request = Request(ALICE, op, codec.encode({"op": op, **fields}))
        return codec.unpack(codec.decode(await self.world.post.ask(post.JOB_STORE, request)).frame)

    async def submit(self, **shape):
        reply = await self.ask("submit", blobs=[SCRIPT], jobs=[{"script": 0, "shape": shape}])
        return reply["ok"][0]

    async def wait_for(self, job_id, *expected):
        columns = ["job_state", "state_reason"]
        with trio.fail_after(60):
            while True:
                reply = await self.ask("jobs", columns=columns, jobs=[str(job_id)])
                if reply.get("ok") == tuple(zip(expected)):
                    return
                await trio.sleep(0.01)


@pytest.fixture(autouse=True)
def _quiet():
    with structlog.testing.capture_logs():
        yield


@contextlib.asynccontextmanager
async def running():
    actors = Actors()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(actors.supervisor.run)
        await perform(actors.world, Configure(parse(CONFIG).config))
        await perform(actors.world, NodesHeard((Registration(("n1", "n2", "n3", "n4"), "a"),)))
        yield actors
        nursery.cancel_scope.cancel()


async def test_a_job_that_keeps_crashing_a_scheduler_is_held_and_the_rest_go_on(
    autojump_clock, monkeypatch
):
    place = admission.place

    def brittle(layout, need, *rest):
        assert need.shape.cpus_per_task != POISON
        return place(layout, need, *rest)

    async with running() as actors:
        monkeypatch.setattr(admission, "place", brittle)
        poison, behind = await actors.submit(cpus_per_task=POISON), await actors.submit()
        await trio.sleep(5)
        await actors.wait_for(poison, "PENDING", "JobHeldAdmin")
        await actors.wait_for(behind, "RUNNING", "None")


async def test_a_held_jobs_shape_does_not_go_on_crashing_the_priority_actor(
    autojump_clock, monkeypatch
):
    need_of_demand = catalog.Catalog._need_of_demand

    def brittle(self, number):
        with monkeypatch.context() as patch:
            if self.queue.demands.values[number].ask.shape.cpus_per_task == POISON:
                need_of = catalog.need_of
                patch.setattr(
                    catalog, "need_of", lambda *a: 1 / 0 if a[1].cpus_per_task else need_of(*a)
                )
            return need_of_demand(self, number)

    async with running() as actors:
        monkeypatch.setattr(catalog.Catalog, "_need_of_demand", brittle)
        await actors.submit(cpus_per_task=POISON)
        await actors.wait_for(await actors.submit(), "RUNNING", "None")


async def test_a_command_that_crashes_the_job_store_is_refused_and_changes_nothing(
    autojump_clock, monkeypatch
):
    decide = DECIDERS[Submit]

    def brittle(state, command, context):
        decision = decide(state, command, context)
        events = decision.events
        decision.events = (event for step in (events, None) for event in step)
        return decision

    async with running() as actors:
        with monkeypatch.context() as patch:
            patch.setitem(DECIDERS, Submit, brittle)
            reply = await actors.ask("submit", blobs=[SCRIPT], jobs=[{"script": 0}])
        assert reply["code"] == "internal"
        assert await actors.submit() == 1


async def test_a_single_submission_passes_bulk_work_that_came_before_it(autojump_clock):
    async def submit_many():
        frame = codec.encode({"op": "submit", "blobs": [SCRIPT], "jobs": [{"script": 0}] * 100})
        await actors.world.post.ask(post.JOB_STORE, Request(ALICE, "submit", frame, is_bulk=True))

    async with running() as actors:
        async with trio.open_nursery() as nursery:
            for _ in range(10):
                nursery.start_soon(submit_many)
            await trio.lowlevel.checkpoint()
            assert await actors.submit() < 500
        assert await actors.submit() == 1002


async def test_an_actor_whose_mailbox_overflows_catches_up(autojump_clock, monkeypatch):
    monkeypatch.setattr(post, "MAILBOX_SIZE", 2)
    async with running() as actors:
        for _ in range(6):
            actors.world.post.tell(post.PRIORITY, NodesHeard())
        await actors.wait_for(await actors.submit(), "RUNNING", "None")
        assert actors.world.counters["restarts_priority"] >= 1


@pytest.mark.parametrize("name", post.ACTORS)
async def test_a_killed_actor_leaves_no_copy_of_the_cluster_to_the_collector(name, autojump_clock):
    """The controller freezes what survives a collection, so a cycle would leak it for good."""

    async def copies():
        await trio.testing.wait_all_tasks_blocked()  # A restarted actor may not have its copy yet.
        return sum(type(each) is Cluster for each in gc.get_objects())

    gc.freeze()  # What other tests have left would make counting slow.
    gc.disable()
    try:
        async with running() as actors:
            await actors.wait_for(await actors.submit(), "RUNNING", "None")
            before = await copies()
            actors.supervisor.kill(name)
            await actors.wait_for(await actors.submit(), "RUNNING", "None")
            assert await copies() == before
    finally:
        gc.enable()
        gc.unfreeze()
