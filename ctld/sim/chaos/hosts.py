"""Compute hosts: the real agent, over a launcher whose processes are make-believe."""

import signal
from functools import partial

import trio

from ctld.agent import service
from ctld.agent.emulation import EmulatedLauncher, Fate
from ctld.agent.launcher import orders
from ctld.agent.runs import NOTICE
from ctld.sim.chaos.audit.processes import Processes
from ctld.sim.chaos.controllers import Controllers
from ctld.sim.chaos.network import End, Machine
from ctld.sim.chaos.stage import Dice, Stage

_RUN_TIMES_S = (0, 0.01, 1, 2, 2, 3, 3, 5, 8)


class Host:
    def __init__(
        self, stage: Stage, controllers: Controllers, processes: Processes, nodes: tuple[str, ...]
    ) -> None:
        self.nodes = nodes
        self.machine = Machine()
        self.is_ailing = False  # Its hooks and launches may fail, and its processes hang.
        self._stage, self._controllers, self._processes = stage, controllers, processes
        self._boots = 0
        self._fence = service.Fence()
        self._agent = trio.CancelScope()
        self._down_s = 0.0
        self._boot()

    async def run(self) -> None:
        while True:
            rng = self._stage.dice("agent", self.nodes, trio.current_time())
            settings = service.Settings(self._dial, fence=self._fence, rng=rng, longest_retry_s=1)
            with trio.CancelScope() as self._agent:
                await service.serve(self.launcher, settings)
            await trio.sleep(self._down_s)

    def kill_agent(self, down_s: float) -> None:
        self._down_s = down_s
        self._agent.cancel()
        self.machine.drop_connections()

    def lose(self, down_s: float) -> None:
        """The power fails: every process is gone, and the controller hears nothing of it."""
        self.machine.cut_until = max(self.machine.cut_until, trio.current_time() + down_s)
        self.kill_agent(down_s)
        self._boot()

    def _boot(self) -> None:
        self._boots += 1
        self.launcher = _Launcher(self._stage, self, self._processes, self._boots)

    async def _dial(self) -> End:
        await trio.sleep_until(max(self.machine.cut_until, 0))
        near, far, life = self._controllers.dial(self.machine, numbered=True)
        life.admit_agent(far, frozenset(self.nodes))
        return near


class _Launcher(EmulatedLauncher):
    """It tells the audit what really runs."""

    def __init__(self, stage: Stage, host: Host, processes: Processes, boot: int) -> None:
        super().__init__(partial(_spawn, stage, host, processes), f"boot {boot}")
        self._stage, self._processes = stage, processes

    async def receive(self) -> list[orders.Notice]:
        notices = await super().receive()
        for notice in notices:
            if isinstance(notice, orders.Exited):
                self._processes.exited(notice)
                self._stage.stir()
        return notices


def _spawn(stage: Stage, host: Host, processes: Processes, spawn: orders.Spawn) -> Fate:
    exited, rng = orders.Exited(spawn.run, spawn.task), stage.dice(spawn.run, spawn.task)
    if spawn.task == NOTICE:
        return Fate(exited)
    if spawn.payload:
        stage.report(processes.spawned(spawn, host.nodes))
    if host.is_ailing and rng.chance(0.3):
        stage.faults["fail a process through its node's fault"] += 1
        processes.excuse(host.nodes)
        return _ailment(rng, exited, spawn.payload)
    if spawn.payload:
        return _job(rng, exited)
    return Fate(exited, rng.choice((0, 0, 0.3)))


def _ailment(rng: Dice, exited: orders.Exited, is_payload: bool) -> Fate:
    if not is_payload:
        return Fate(exited._replace(code=1))
    if rng.chance(0.5):
        return Fate(exited._replace(failure="fork: out of memory", node_at_fault=True))
    return Fate(exited, 15, (signal.SIGTERM, signal.SIGKILL))


def _job(rng: Dice, exited: orders.Exited) -> Fate:
    if rng.chance(0.03):
        return Fate(exited._replace(failure="the working directory is missing"))
    if rng.chance(0.03):
        exited = exited._replace(signal=signal.SIGKILL, run_usage=(0.0, 0.0, 1 << 20, 1))
    elif rng.chance(0.3):
        exited = exited._replace(code=rng.randint(1, 99))
    run_s = rng.choice(_RUN_TIMES_S) * rng.choice((1, 1, rng.random()))
    return Fate(exited, run_s, (signal.SIGTERM, signal.SIGUSR1) if rng.chance(0.3) else ())
