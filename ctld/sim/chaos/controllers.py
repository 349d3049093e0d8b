"""The controllers that lead one log in turn, each a life of the real supervisor and its actors."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import trio

from ctld.actors.node_manager import Arrival
from ctld.actors.replica import perform
from ctld.actors.supervisor import Supervisor, all_actors
from ctld.actors.world import World
from ctld.commands.configure import Configure
from ctld.commands.registry import Caller
from ctld.log.database import Row, Statement
from ctld.log.interface import DiskFull, LogFailed
from ctld.log.memory import MemoryDisk
from ctld.log.writer import Writer
from ctld.model.config import Config
from ctld.server.operations import operations
from ctld.server.session import Session
from ctld.sim.chaos.network import End, Machine, Network
from ctld.sim.chaos.stage import Stage

BEFORE, DURING, AFTER = "before", "during", "after"
_LONGEST_WRITE_S = 0.01


class Gone(LogFailed):
    """What a controller gets from the log once it has been crashed or succeeded."""


class Controllers:
    def __init__(
        self, stage: Stage, network: Network, disk: MemoryDisk, nursery: trio.Nursery
    ) -> None:
        self.stage, self.network, self.disk = stage, network, disk
        self.rng = stage.dice("controllers")
        self.config = Config()  # What the file says.
        self.lives: list[Life] = []  # The leader comes last.
        self.epoch = 0
        self.full_until = -math.inf
        self.crash_at_write = ""
        self.slow_disk = self.rng.chance(0.5)
        self.snapshot_events = self.rng.choice((20, 60, 100_000))
        self._nursery = nursery

    @property
    def leader(self) -> Life | None:
        return self.lives[-1] if self.lives and self.lives[-1].epoch == self.epoch else None

    def start(self) -> None:
        if self.leader is None:
            self.lives.append(Life(self))
            self._nursery.start_soon(self.lives[-1].run)

    def crash(self, life: Life) -> None:
        """As `kill -9` would. The leader is started again after a while."""
        if life is self.leader:
            down_s = self.rng.choice((0, 0, 0.1, 1, 3))
            self.stage.hinder(down_s)
            self._nursery.start_soon(self._start_after, down_s)
        if life in self.lives:
            self.lives.remove(life)
            life.die()

    async def _start_after(self, seconds: float) -> None:
        await trio.sleep(seconds)
        self.start()

    def dial(self, machine: Machine, *, numbered: bool) -> tuple[End, End, Life]:
        """Any controller that listens may be the one reached, even one that has been succeeded."""
        listening = [life for life in self.lives if life.is_listening]
        if not listening:
            raise ConnectionRefusedError("no controller is listening")
        awake = [life for life in listening if life.machine.cut_until <= trio.current_time()]
        life = self.rng.choice(listening + 3 * awake)
        return *self.network.join(machine, life.machine, numbered=numbered), life


class Life:
    """One controller's process. To its log, it is also the connection to the database."""

    where = "memory"

    def __init__(self, controllers: Controllers) -> None:
        self._all, self._stage = controllers, controllers.stage
        self.epoch = controllers.epoch
        self.machine = Machine()
        self.is_listening = False
        self._scope = trio.CancelScope()
        self._world = World(
            now=self._stage.now,
            run_blocking=self._run_blocking,
            rng=self._stage.dice("world", controllers.rng.random()),
            slice_s=0,
            snapshot_events=controllers.snapshot_events,
        )
        self._arrive, arrivals = trio.open_memory_channel[Arrival](math.inf)
        log = Writer(self, controllers.disk.open_reader())
        log.epoch = self.epoch
        self.supervisor = Supervisor(self._world, all_actors(self._world, log, arrivals))
        self._handlers = operations(self.supervisor, None)

    async def run(self) -> None:
        self._stage.hinder()
        self._stage.stir()
        with self._scope:
            async with trio.open_nursery() as self._nursery:
                self._nursery.start_soon(self._supervise)
                await self._configure()
                self.is_listening = True

    async def _supervise(self) -> None:
        try:
            await self.supervisor.run()
        except* Gone:
            self._all.crash(self)

    def die(self) -> None:
        self._scope.cancel()
        self.machine.drop_connections()

    def reconfigure(self) -> None:
        if self.is_listening:
            self._nursery.start_soon(self._configure)

    async def _configure(self) -> None:
        await perform(self._world, Configure(self._all.config))

    def admit_agent(self, stream: End, nodes: frozenset[str]) -> None:
        self._arrive.send_nowait(Arrival(stream, nodes, real=False))

    def admit_client(self, stream: End, caller: Caller) -> None:
        self._nursery.start_soon(self._serve, stream, caller)

    async def _serve(self, stream: End, caller: Caller) -> None:
        await Session(self._world, stream, caller, self._handlers).serve()
        stream.close()

    async def _run_blocking(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """Like a thread: it takes time, others run meanwhile, and cancelling does not stop it."""
        await trio.lowlevel.checkpoint_if_cancelled()
        self._stage.stir()
        await self._take_time()
        result = call(*arguments)
        await self._take_time()
        return result

    async def _take_time(self) -> None:
        until = self.machine.cut_until
        if self._all.slow_disk and self._all.rng.chance(0.3):
            until = max(until, trio.current_time() + self._all.rng.uniform(0, _LONGEST_WRITE_S))
        if until <= trio.current_time():
            await trio.lowlevel.cancel_shielded_checkpoint()
            return
        with trio.CancelScope(shield=True):
            await trio.sleep_until(until)

    def rows(self, sql: str, *values: Any) -> list[Row]:
        if self.epoch != self._all.epoch:
            raise Gone("the connection that held the lock has been ended")
        return self._all.disk.rows(sql, *values)

    def commit(self, statements: Sequence[Statement]) -> None:
        """The test of the epoch stands in for the one that PostgreSQL makes in each transaction."""
        controllers, stage = self._all, self._stage
        if self is not controllers.leader:
            raise Gone("this controller no longer leads")
        if trio.current_time() < controllers.full_until:
            stage.faults["refuse a write"] += 1
            stage.hinder(1)
            raise DiskFull("there is no room for the log")
        moment, controllers.crash_at_write = controllers.crash_at_write, ""
        if not moment or moment == AFTER or (moment == DURING and controllers.rng.chance(0.5)):
            controllers.disk.commit(statements)
        if moment:
            stage.faults[f"crash the controller {moment} a commit"] += 1
            # In the middle of one, the controller learns of the failure, and must end itself.
            if moment != DURING:
                controllers.crash(self)
            raise Gone("the commit was cut short")

    def close(self) -> None:
        """The disk outlives this."""
