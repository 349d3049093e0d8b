"""The faults. Each strikes at a busy moment, and has passed when its method returns."""

import trio

from ctld.actors.post import ACTORS
from ctld.sim.chaos.audit.processes import Processes
from ctld.sim.chaos.controllers import AFTER, BEFORE, DURING, Controllers
from ctld.sim.chaos.hosts import Host
from ctld.sim.chaos.network import Machine
from ctld.sim.chaos.stage import Stage
from ctld.sim.chaos.workload import Deed

_SPELLS_S = (0.05, 0.5, 2, 5, 14)
_CLOCK_STEPS_S = (-3600, -20, -2, 2, 20, 3600)


class Faults:
    def __init__(
        self,
        stage: Stage,
        controllers: Controllers,
        hosts: list[Host],
        processes: Processes,
        clients: Machine,
    ) -> None:
        self._stage, self._rng = stage, stage.dice("faults")
        self._controllers, self._hosts, self._processes = controllers, hosts, processes
        self._clients = clients

    def deeds(self, count: int) -> list[Deed]:
        """Of a few kinds only, so that the mild ones are also seen without the harsh."""
        kinds = [
            *(self._kill_actors, self._crash_controller, self._crash_at_commit) * 2,
            *(self._fill_disk, self._take_over, self._garble, self._reset_connection),
            *(self._split, self._kill_agent, self._lose_host, self._ail, self._step_clock),
        ]
        return self._rng.choices(self._rng.sample(kinds, self._rng.randint(1, 6)), k=count)

    async def _strike(self, name: str) -> None:
        await self._stage.busy_moment()
        self._stage.faults[name] += 1

    def _spell_s(self) -> float:
        return self._rng.choice(_SPELLS_S)

    def _unlucky_host(self) -> Host:
        host = self._rng.choice(self._hosts)
        self._processes.excuse(host.nodes)
        return host

    def _excuse_all(self) -> None:
        for host in self._hosts:
            self._processes.excuse(host.nodes)

    async def _kill_actors(self) -> None:
        """Some at once, and the rest while those recover."""
        await self._stage.busy_moment()
        for name in self._rng.choices(ACTORS, k=self._rng.choice((1, 1, 1, 2, 4))):
            if leader := self._controllers.leader:
                self._stage.faults[f"kill {name}"] += 1
                leader.supervisor.kill(name)
            if self._rng.chance(0.5):
                await self._stage.few_checkpoints()

    async def _crash_controller(self) -> None:
        """A second crash waits for the next busy moment, which is the recovery from the first."""
        for _ in range(self._rng.choice((1, 1, 2))):
            await self._stage.busy_moment()
            if leader := self._controllers.leader:
                self._stage.faults["crash the controller"] += 1
                self._controllers.crash(leader)

    async def _crash_at_commit(self) -> None:
        self._controllers.crash_at_write = self._rng.choice((BEFORE, DURING, AFTER))
        await trio.sleep(2)
        self._controllers.crash_at_write = ""

    async def _fill_disk(self) -> None:
        await self._strike("fill the disk")
        until = trio.current_time() + self._rng.choice(_SPELLS_S[:-1])
        self._controllers.full_until = max(self._controllers.full_until, until)
        await trio.sleep_until(until)

    async def _take_over(self) -> None:
        """The leader stalls, a standby takes the log, and the old leader comes back unaware."""
        await self._stage.busy_moment()
        controllers, old = self._controllers, self._controllers.leader
        if old is None:
            return
        self._stage.faults["take over from a stalled leader"] += 1
        self._excuse_all()
        stall_s = self._spell_s()
        old.machine.cut_until = trio.current_time() + stall_s
        noticed_s = self._rng.uniform(0, min(stall_s, 1))
        self._stage.hinder(noticed_s)
        await trio.sleep(noticed_s)
        succeeded = controllers.lives.copy()
        controllers.epoch += 1
        controllers.start()
        self._send_agents_searching()
        await trio.sleep_until(old.machine.cut_until)
        self._send_agents_searching()
        await trio.sleep(self._rng.choice((0.2, 3)))
        for life in succeeded:  # If no write has told it yet, it sees now that its lock is gone.
            controllers.crash(life)

    def _send_agents_searching(self) -> None:
        for host in self._hosts:
            if self._rng.chance(0.6):
                host.machine.drop_connections()

    async def _garble(self) -> None:
        mishaps, kind = (
            self._controllers.network.mishaps,
            self._rng.choice(("drop", "delay", "repeat")),
        )
        self._excuse_all()
        mishaps.append(kind)
        await trio.sleep(self._rng.choice((1, 3, 6)))
        mishaps.remove(kind)

    async def _reset_connection(self) -> None:
        await self._strike("reset connections")
        self._rng.choice([self._clients, *(h.machine for h in self._hosts)]).drop_connections()

    async def _split(self) -> None:
        await self._strike("split the network")
        until = trio.current_time() + self._spell_s()
        for machine in [self._unlucky_host().machine for _ in range(self._rng.randint(1, 2))]:
            machine.cut_until = max(machine.cut_until, until)
        await trio.sleep_until(until)

    async def _kill_agent(self) -> None:
        await self._strike("kill an agent")
        if self._rng.chance(0.7):
            self._rng.choice(self._hosts).kill_agent(0)
            return
        self._unlucky_host().kill_agent(down_s := self._spell_s())
        await trio.sleep(down_s)

    async def _lose_host(self) -> None:
        await self._strike("lose a host")
        self._unlucky_host().lose(down_s := self._spell_s())
        await trio.sleep(down_s)

    async def _ail(self) -> None:
        host = self._rng.choice(self._hosts)
        host.is_ailing = True
        await trio.sleep(5)
        host.is_ailing = False

    async def _step_clock(self) -> None:
        """A clock that is set back by much is put right later, or jobs would wait that long."""
        await self._strike("step the clock")
        self._processes.is_clock_sound = False
        step_s = self._rng.choice(_CLOCK_STEPS_S)
        self._stage.clock_error_s += step_s
        if step_s < -20:
            await trio.sleep(self._spell_s())
            self._stage.clock_error_s -= step_s
