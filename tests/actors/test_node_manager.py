"""The real actors and agents under a virtual clock, with links that the tests cut."""

from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing

from ctld.actors.node_manager import Arrival, mail, step_letters
from ctld.actors.post import NODE_MANAGER
from ctld.actors.replica import perform
from ctld.actors.supervisor import Supervisor, all_actors
from ctld.actors.world import World
from ctld.agent import link, messages, service
from ctld.agent.emulation import EmulatedLauncher, Fate, fate_from_environment
from ctld.agent.host import Host
from ctld.agent.launcher.orders import SPOOL_FULL, Exited
from ctld.agent.steps.messages import Program, StepId, Task
from ctld.commands.configure import Configure
from ctld.commands.registry import CLIENT_COMMANDS
from ctld.config.load import parse
from ctld.log.interface import DiskFull
from ctld.log.memory import MemoryDisk
from ctld.model.jobs import JobState
from protocol import codec, framing
from tests.commands.desk import ROOT, SCRIPT

CONFIG = """
NodeName=n[1-2] CPUs=2
PartitionName=main Nodes=ALL Default=YES
SlurmdTimeout=60
ReturnToService=1
"""


class Node:
    """An agent and its launcher, on a host of their own."""

    def __init__(self, site, name):
        self.site, self.name = site, name
        self.started, self.failing, self.is_cut_off = [], set(), False
        self._boots, self._agent = 0, trio.CancelScope()
        self.reboot()

    def reboot(self):
        self._boots += 1
        self.launcher = EmulatedLauncher(self._fate, f"{self.name}.{self._boots}")
        self._agent.cancel()
        self._agent = trio.CancelScope()
        self.site.nursery.start_soon(self._serve, self._agent)

    def _fate(self, spawn):
        if "spool" in self.failing:
            return Fate(Exited(spawn.run, spawn.task, 1, failure=SPOOL_FULL, node_at_fault=True))
        if spawn.task == "batch":
            self.started.append(spawn.run)
        failure = Fate(Exited(spawn.run, spawn.task, code=1), after_s=1)
        return (
            failure
            if spawn.task.partition(":")[0] in self.failing
            else fate_from_environment(spawn)
        )

    async def _serve(self, scope):
        host = Host(
            messages.Hardware((0, 1), 1000), spool_has_room=lambda: "spool" not in self.failing
        )
        with scope:
            await service.serve(self.launcher, service.Settings(self._dial, (self.name,), host))

    async def _dial(self):
        if self.is_cut_off:
            raise OSError("no route to host")
        ours, theirs = trio.testing.memory_stream_pair()
        for stream in (ours, theirs):
            self._lose_while_cut_off(stream.send_stream)
        await self.site.arrive.send(Arrival(theirs, frozenset([self.name])))
        return ours

    def _lose_while_cut_off(self, stream):
        deliver = stream.send_all_hook

        async def lose_or_deliver():
            if self.is_cut_off:
                stream.get_data_nowait()
            else:
                await deliver()

        stream.send_all_hook = lose_or_deliver

    async def held(self):
        inventory, _ = await self.launcher.take_inventory()
        return len(inventory.memos)


class Site:
    def __init__(self, nursery):
        async def inline(function, *arguments):
            await trio.lowlevel.checkpoint()
            return function(*arguments)

        self.nursery, self.disk = nursery, MemoryDisk()
        self.world = World(now=lambda: 1.8e9 + trio.current_time(), run_blocking=inline)
        self.arrive, arrivals = trio.open_memory_channel(0)
        actors = all_actors(self.world, self.disk.open_log(), arrivals)
        self.supervisor = Supervisor(self.world, actors)
        nursery.start_soon(self.supervisor.run)

    async def configure(self, text):
        assert not (await perform(self.world, Configure(parse(text).config))).refusal

    async def ask(self, op, **fields):
        command = codec.check(CLIENT_COMMANDS[op], codec.unpack(codec.encode(fields)))
        performed = await perform(self.world, command, ROOT)
        assert not performed.refusal
        await trio.sleep(0.5)
        return performed.reply

    async def submit(self, seconds, requeue=True, **shape):
        blobs = [SCRIPT, b"CTLD_EMULATE_SECONDS=%d\0" % seconds]
        job = {"script": 0, "environment": 1, "shape": shape, "requeue": requeue}
        return (await self.ask("submit", blobs=blobs, jobs=[job]))[0]

    def job(self, job_id):
        reader = self.disk.open_reader()
        return self.state().jobs.get(job_id) or reader.history().finished_job(job_id)

    def state(self):
        return self.disk.open_reader().state_at(self.disk.open_reader().last_seq())

    def status(self, node):
        return self.state().cluster.node_status[node]

    @asynccontextmanager
    async def impostor(self, allowed):
        """A connection that the test speaks on itself."""
        ours, theirs = trio.testing.memory_stream_pair()
        await self.arrive.send(Arrival(theirs, frozenset([allowed]), real=False))
        async with link.to_controller(ours) as line:
            yield line, ours


@pytest.fixture
async def site():
    async with trio.open_nursery() as nursery:
        made = Site(nursery)
        await made.configure(CONFIG)
        made.n1, made.n2 = Node(made, "n1"), Node(made, "n2")
        await trio.sleep(1)
        yield made
        nursery.cancel_scope.cancel()


async def test_a_job_on_two_hosts_runs_its_script_once_and_ends_on_both(autojump_clock, site):
    job = await site.submit(10, min_nodes=2)
    assert (await site.n1.held(), await site.n2.held()) == (1, 1)
    await trio.sleep(10)
    assert site.job(job).state is JobState.COMPLETED
    assert site.n1.started + site.n2.started == [(job, 0)]
    assert (await site.n1.held(), await site.n2.held()) == (0, 0)


async def test_a_short_split_changes_nothing_and_the_end_keeps_its_time(autojump_clock, site):
    job = await site.submit(10, nodelist="n1")
    site.n1.is_cut_off = True
    await trio.sleep(45)
    assert (site.status("n1").responding, site.job(job).state) == (False, JobState.RUNNING)
    site.n1.is_cut_off = False
    await trio.sleep(10)
    ended = site.job(job)
    assert (ended.state, ended.attempt, site.status("n1").takes_work) == (
        JobState.COMPLETED,
        0,
        True,
    )
    assert round(ended.ended_at - ended.run.started_at) == 10


async def test_after_a_long_split_superseded_attempts_die_and_count_for_nothing(
    autojump_clock, site
):
    ends_unheard, once = await site.submit(200), await site.submit(1000, requeue=False)
    assert site.n1.started == [(ends_unheard, 0), (once, 0)]
    site.n1.is_cut_off = True
    await trio.sleep(210)
    assert (site.status("n1").down, site.status("n1").reason) == (True, "Not responding")
    assert (site.job(once).state, site.n2.started) == (JobState.NODE_FAIL, [(ends_unheard, 1)])
    site.n1.is_cut_off = False
    await trio.sleep(10)
    assert (await site.n1.held(), site.status("n1").takes_work) == (0, True)
    assert site.job(ends_unheard).state is JobState.RUNNING


async def test_a_launch_lost_on_the_way_is_sent_again(autojump_clock, site):
    site.n1.is_cut_off = True
    job = await site.submit(1, nodelist="n1")
    site.supervisor.kill(NODE_MANAGER)
    await trio.sleep(1)
    site.n1.is_cut_off = False
    await trio.sleep(40)
    assert (site.job(job).state, site.n1.started) == (JobState.COMPLETED, [(job, 0)])


async def test_a_reboot_loses_what_was_launched_and_spares_what_was_not(autojump_clock, site):
    lost = await site.submit(100, min_nodes=2)
    site.n1.is_cut_off = True
    site.n1.reboot()
    await trio.sleep(0.5)
    spared = await site.submit(100, requeue=False, nodelist="n1")
    site.n1.is_cut_off = False
    await trio.sleep(10)
    assert sorted(site.n1.started + site.n2.started) == [(lost, 0), (lost, 1), (spared, 0)]
    assert await site.n2.held() == 1


async def test_a_cancel_waits_for_an_absent_node_only_until_it_is_down(autojump_clock, site):
    job = await site.submit(1000, min_nodes=2)
    site.n2.is_cut_off = True
    await site.ask("cancel", jobs=[str(job)])
    await trio.sleep(20)
    assert site.job(job).state is JobState.RUNNING
    await trio.sleep(80)
    assert site.job(job).state is JobState.CANCELLED


async def test_a_prolog_that_fails_on_another_host_drains_that_one(autojump_clock, site):
    await site.configure(f"{CONFIG}Prolog=/bin/true")
    site.n2.failing.add("prolog")
    job = await site.submit(100, requeue=False, min_nodes=2)
    await trio.sleep(5)
    assert (site.status("n1").drain, site.status("n2").reason) == (
        False,
        "Prolog error: exit code 1",
    )
    assert site.job(job).state is JobState.NODE_FAIL  # Its script had begun on n1.


async def test_a_failed_health_check_drains_the_node(autojump_clock, site):
    await site.configure(f"{CONFIG}HealthCheckProgram=/bin/true\nHealthCheckInterval=30")
    await trio.sleep(100)
    site.n2.failing.add("health")
    assert site.status("n2").takes_work
    await trio.sleep(32)
    assert (site.status("n1").drain, site.status("n2").drain) == (False, True)


async def test_a_reconfiguration_is_checked_against_the_hardware(autojump_clock, site):
    job = await site.submit(10)
    await site.configure(CONFIG.replace("CPUs=2", "CPUs=3"))
    await trio.sleep(15)
    assert site.status("n1").reason == "Low CPUs (reported:2 < configured:3)"
    assert (site.job(job).state, site.n1.started) == (JobState.COMPLETED, [(job, 0)])


async def test_an_end_waits_out_a_full_disk(autojump_clock, site):
    def no_room():
        raise DiskFull("no room")

    job = await site.submit(5)
    site.disk.before_write = no_room
    await trio.sleep(20)
    assert await site.n1.held() == 1
    site.disk.before_write = lambda: None
    await trio.sleep(20)
    assert (site.job(job).state, await site.n1.held()) == (JobState.COMPLETED, 0)


async def test_a_node_with_a_full_spool_is_drained_only_until_there_is_room(autojump_clock, site):
    site.n1.failing.add("spool")
    job = await site.submit(1, requeue=False, nodelist="n1")
    await trio.sleep(30)
    assert site.status("n1").reason == "Job launch failed: the spool is full"
    site.supervisor.kill(NODE_MANAGER)
    site.n1.failing.clear()
    await trio.sleep(10)
    assert (site.job(job).state, site.n1.started) == (JobState.COMPLETED, [(job, 1)])


def hello(*nodes, version=messages.VERSION):
    return messages.Hello(version, nodes, "other", messages.Hardware(), ())


@pytest.mark.parametrize(
    ("allowed", "opening", "reason"),
    [
        ("n3", hello("n1"), "may not speak for node 'n1'"),
        ("n3", hello("n3"), "has no node 'n3'"),
        ("n1", hello("n1"), "has another agent"),
        ("n1", hello("n1", version=0), "speaks version 0"),
        ("n1", messages.Unwell("n1", "x"), "must begin with Hello"),
    ],
)
async def test_an_agent_is_turned_away_with_the_cause(
    autojump_clock, site, allowed, opening, reason
):
    async with site.impostor(allowed) as (line, _):
        line.post(opening)
        await line.flush()
        assert reason in (await line.receive())[0].reason
    assert site.status("n1").incarnation == "n1.1"


async def test_an_agent_speaks_only_for_its_own_node_and_in_good_form(autojump_clock, site):
    await site.configure(f"NodeName=n3\n{CONFIG}")
    job = await site.submit(100, nodelist="n1")
    async with site.impostor("n3") as (line, stream):
        line.post(hello("n3"))
        await line.flush()
        await line.receive()
        blame = messages.Unwell("n1", "x")
        line.post(messages.Ended(job, 0, messages.Cause.EXITED, unwell=(blame,)))
        line.post(blame)
        await line.flush()
        assert await line.receive() == [messages.Forget(job, 0)]
        await stream.send_all(framing.pack_frame([3, [["Ended", ["not", "numbers"]]]]))
        with pytest.raises(link.LinkDown, match="closed"):
            await line.receive()
    await trio.sleep(1)
    assert (site.job(job).state, site.status("n1").takes_work) == (JobState.RUNNING, True)
    assert "restarts_node-manager" not in site.world.counters


async def test_an_agent_that_has_obeyed_a_newer_leader_is_not_registered(autojump_clock, site):
    async with site.impostor("n1") as (line, _):
        line.post(messages.Hello(messages.VERSION, ("n1",), "n1.1", messages.Hardware(), (), 1))
        await line.flush()
        assert "has been succeeded" in (await line.receive())[0].reason


async def test_reminders_follow_the_time_used_and_the_limit(autojump_clock, site, monkeypatch):
    sent = []
    monkeypatch.setattr(mail.Postman, "send", lambda *arguments: sent.append(arguments[-1]))
    options = {"mail_types": ["TIME_LIMIT_50", "TIME_LIMIT_80", "TIME_LIMIT_90"]}
    job = {"name": "x", "script": 0, "terms": {"limit_s": 600}, "options": options}
    jobs = [str(each) for each in await site.ask("submit", blobs=[SCRIPT], jobs=[job])]
    await site.ask("suspend", jobs=jobs)
    await trio.sleep(1000)
    await site.ask("resume", jobs=jobs)
    await trio.sleep(400)
    await site.ask("update_job", jobs=jobs, changes=[["TimeLimit", "12"]])
    await trio.sleep(200)
    await site.ask("cancel", jobs=jobs)
    await trio.sleep(200)
    assert sent == [
        "Slurm Job_id=1 Name=x Reached 50% of time limit, Run time 00:05:00",
        "Slurm Job_id=1 Name=x Reached 80% of time limit, Run time 00:09:36",
    ]


@pytest.mark.parametrize("cut_off_after_s", [1, 20])
@pytest.mark.parametrize(("away_s", "is_gone"), [(50, False), (80, True)])
async def test_an_ended_steps_output_waits_for_srun_as_long_as_for_a_node(
    autojump_clock, site, cut_off_after_s, away_s, is_gone
):
    job, post = await site.submit(1000, nodelist="n1"), site.world.post
    await site.ask("start_step", job_id=job)
    step = StepId(ROOT.uid, job, 0, 0)
    program = Program(((b"work",),), b"CTLD_EMULATE_SECONDS=10\0", b"", b"/")
    nodes = (step_letters.NodeTasks("n1", (Task(0),)),)
    await post.ask(NODE_MANAGER, step_letters.OpenStream(step, 1, program, nodes))
    await trio.sleep(cut_off_after_s)
    await post.ask(NODE_MANAGER, step_letters.CloseStream(step, 1, has_died=False))
    await trio.sleep(away_s)
    await post.ask(NODE_MANAGER, step_letters.OpenStream(step, 2, program, nodes))
    frames = codec.unpack(await post.ask(NODE_MANAGER, step_letters.Pull(step, 2)))
    assert framing.unpack_body(frames[4:])["output"][-1] is is_gone
