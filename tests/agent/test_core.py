"""The agent's logic under a virtual clock, with a launcher that runs nothing."""

import functools
import math
import signal

import pytest
import trio

from ctld.agent import messages, service, spool
from ctld.agent.emulation import EmulatedLauncher, Fate, fate_from_environment
from ctld.agent.host import Host
from ctld.agent.indexes import Indexes
from ctld.agent.launcher import orders
from ctld.agent.messages import Adjust, Cause, EarlySignal, Hardware, Share, Stop, Target
from ctld.agent.runs import kind_of
from tests.agent import stand


class Recorder(EmulatedLauncher):
    def __init__(self):
        super().__init__(self._fate_of)
        self.fates, self.spawns, self.signals = {}, [], []

    def _fate_of(self, spawn):
        self.spawns.append(spawn)
        if kind_of(spawn.task) not in self.fates:
            return fate_from_environment(spawn)
        after_s, code, ignores = self.fates[kind_of(spawn.task)]
        return Fate(orders.Exited(spawn.run, spawn.task, code), after_s, ignores)

    async def send(self, batch):
        sent = (order.number for order in batch if isinstance(order, orders.Signal))
        self.signals += [(round(self.now()), each) for each in sent if each != signal.SIGCONT]
        await super().send(batch)


@pytest.fixture
def launcher():
    return Recorder()


@pytest.fixture
async def node(launcher):
    async with stand.opened(functools.partial(service.serve, launcher)) as opened:
        yield opened


def now():
    return round(trio.current_time())


async def test_the_limit_brings_term_then_kill_and_then_the_node_is_blamed(
    autojump_clock, node, launcher
):
    launcher.fates["batch"] = (math.inf, 0, (signal.SIGTERM, signal.SIGKILL))
    ended = await node.run(time_limit_s=100)
    assert launcher.signals == [(100, signal.SIGTERM), (130, signal.SIGKILL)]
    assert (now(), ended.cause) == (190, Cause.TIME_LIMIT)
    assert ended.unwell[0].reason.startswith("Kill task failed")


async def test_the_clock_stops_while_suspended_even_across_a_restart(autojump_clock, node):
    job = node.launch(time_limit_s=100, used_s=10).job
    await trio.sleep(40)
    node.send(Adjust(job, 0, 100, suspended=True))
    await trio.sleep(500)
    await node.kill()
    await node.start()
    await trio.sleep(500)
    node.send(Adjust(job, 0, 120, suspended=False))
    assert (await node.report()).cause is Cause.TIME_LIMIT
    assert now() == 1040 + 70


@pytest.mark.parametrize(("before_s", "at"), [(60, 540), (590, 10), (900, 3)])
async def test_the_early_signal_comes_once_and_never_at_the_very_start(
    autojump_clock, node, launcher, before_s, at
):
    launcher.fates["batch"] = (math.inf, 0, (signal.SIGUSR1,))
    await node.run(
        time_limit_s=600, early_signal=EarlySignal(signal.SIGUSR1, before_s, Target.SHELL)
    )
    assert launcher.signals == [(at, signal.SIGUSR1), (600, signal.SIGTERM)]


@pytest.mark.parametrize(("hurried_at", "second_term"), [(None, 300), (50, 50)])
async def test_a_grace_time_can_be_cut_short(
    autojump_clock, node, launcher, hurried_at, second_term
):
    launcher.fates["batch"] = (math.inf, 0, (signal.SIGTERM,))
    job = node.launch().job
    node.send(Stop(job, 0, grace_s=300))
    if hurried_at:
        await trio.sleep(hurried_at)
        node.send(Stop(job, 0))
        await trio.sleep(1)
        node.send(Stop(job, 0))
    assert (await node.report()).cause is Cause.STOPPED
    terms = [(0, signal.SIGTERM), (second_term, signal.SIGTERM)]
    assert launcher.signals == [*terms, (second_term + 30, signal.SIGKILL)]


async def test_an_attempt_runs_once_and_is_reported_until_forgotten(autojump_clock, node, launcher):
    launch = node.launch(environment=b"CTLD_EMULATE_SECONDS=5")
    node.send(launch)
    node.send(messages.Forget(launch.job, 0))  # Too early to count.
    await node.report()
    await trio.sleep(20)
    await node.kill()
    assert (await node.start()).held == ((launch.job, 0),)
    node.send(launch)
    assert round((await node.report()).ago_s) == 20
    node.send(messages.Forget(launch.job, 0))
    await trio.sleep(1)
    await node.kill()
    assert (await node.start()).held == ()
    assert len(launcher.spawns) == 1


@pytest.mark.parametrize(
    ("fate", "reason"),
    [((1, 2, ()), "exit code 2"), ((math.inf, 0, ()), "timed out or was killed")],
)
async def test_a_failed_hook_blames_the_node(autojump_clock, node, launcher, fate, reason):
    node.rules = node.rules._replace(prolog="/p", epilog="/e")
    launcher.fates = {"prolog": fate}
    ended = await node.run()
    assert (ended.cause, ended.ran) == (Cause.NODE_FAULT, False)
    assert ended.unwell == (("n1", f"Prolog error: {reason}"),)
    assert [spawn.task for spawn in launcher.spawns] == ["prolog:n1", "epilog:n1"]
    launcher.fates = {"epilog": fate, "batch": (1, 0, ())}
    ended = await node.run()
    assert (ended.cause, ended.unwell) == (Cause.EXITED, (("n1", f"Epilog error: {reason}"),))


async def test_a_script_waits_for_every_prolog_across_a_restart(autojump_clock, node, launcher):
    launcher.fates = {"prolog": (50, 0, ()), "batch": (1, 0, ())}
    node.launch(shares=(Share("a", 1), Share("b", 1)), rules=messages.Rules(prolog="/p"))
    await trio.sleep(10)
    await node.kill()
    await node.start()
    assert (await node.report()).cause is Cause.EXITED
    assert (now(), [spawn.task for spawn in launcher.spawns]) == (
        51,
        ["prolog:a", "prolog:b", "batch"],
    )


async def test_a_job_stopped_in_its_prolog_never_runs_and_blames_nobody(
    autojump_clock, node, launcher
):
    launcher.fates = {"prolog": (50, 0, ())}
    node.send(Stop(node.launch(rules=messages.Rules(prolog="/p")).job, 0))
    ended = await node.report()
    assert (ended.cause, ended.ran, ended.unwell) == (Cause.STOPPED, False, ())
    assert [spawn.task for spawn in launcher.spawns] == ["prolog:n1"]


async def test_an_allocation_with_no_script_lasts_until_its_limit(autojump_clock, node, launcher):
    assert (await node.run(None, time_limit_s=60)).cause is Cause.TIME_LIMIT
    assert (now(), launcher.spawns) == (60, [])


async def test_an_older_leader_is_refused_even_after_a_restart(autojump_clock, launcher, tmp_path):
    serve = functools.partial(service.serve, launcher)
    async with stand.opened(serve, fence=spool.StoredFence(tmp_path)) as node:
        node.line.close("a takeover")
        await node.accept(epoch=2)
        await node.run(None, time_limit_s=1)
    async with stand.opened(serve, fence=spool.StoredFence(tmp_path)) as node:
        node.launch()
        await node.link_down()
        assert launcher.spawns == []


async def test_gpus_are_handed_out_by_type_and_index_and_taken_back(autojump_clock, launcher):
    def visible(spawn):
        return spawn.environment.split(b"CUDA_VISIBLE_DEVICES=")[-1].split(b"\0")[0].decode()

    def launch(*gpus):
        share = Share("n1", 1, 0, gpus, node_gpus=(("a100", 2), ("t4", 2)))
        return node.launch(environment=b"CUDA_VISIBLE_DEVICES=0,1,2,3", shares=(share,)).job

    host = Host(
        Hardware(gpu_models=("Tesla T4", "NVIDIA A100-SXM4", "Tesla T4", "NVIDIA A100-SXM4"))
    )
    async with stand.opened(functools.partial(service.serve, launcher), host=host) as node:
        first = launch(("a100", 1))
        launch()
        await trio.sleep(1)
        await node.kill()
        await node.start()
        launch(("a100", 1), ("t4", 2))
        node.send(Stop(first, 0))
        await node.report()
        launch(("a100", 1))
        await trio.sleep(1)
    assert [visible(spawn) for spawn in launcher.spawns if spawn.payload] == ["1", "", "0,2,3", "1"]


def test_with_no_gpus_detected_types_follow_the_configurations_order():
    share = Share("n1", 1, 0, (("", 1), ("v100", 1)), node_gpus=(("a100", 2), ("v100", 1)))
    assert Indexes(Hardware()).pick_gpus(share) == (0, 2)
