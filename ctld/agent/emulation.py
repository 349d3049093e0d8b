"""A launcher that runs nothing, for emulated nodes and for runs under a virtual clock."""

import math
import re
import signal
from collections.abc import Callable
from typing import NamedTuple

import attrs
import trio

from ctld.agent.deadlines import Deadlines
from ctld.agent.launcher import orders
from ctld.agent.launcher.orders import Exited, RunId, Spawn

_SECONDS = re.compile(rb"\0CTLD_EMULATE_SECONDS=(\d+\.?\d*)(?:\0|$)")
_HARMLESS = (signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH)
_STOPPING = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


class Fate(NamedTuple):
    """What a task does if it is left alone."""

    exited: Exited
    after_s: float = 0.0
    ignores: tuple[int, ...] = ()
    """Signals. With SIGKILL among them it is unkillable."""


def fate_from_environment(spawn: Spawn) -> Fate:
    """A job runs for its CTLD_EMULATE_SECONDS, or until it is stopped. A prolog takes no time."""
    seconds = 0.0
    if spawn.payload:
        named = _SECONDS.search(b"\0" + spawn.environment)
        seconds = float(named[1]) if named else math.inf
    return Fate(Exited(spawn.run, spawn.task), seconds)


@attrs.define
class _Held:
    memo: bytes = b""
    tasks: dict[str, Fate] = attrs.Factory(dict)
    exits: dict[str, Exited] = attrs.Factory(dict)
    frozen_at: float | None = None
    ends_at: dict[str, float] = attrs.Factory(dict)


class EmulatedLauncher:
    """Any number of agents may use one in turn, as they would a real launcher.

    With nothing real to run twice, an emulated node keeps one incarnation: a job that it has lost
    is simply launched again, with the time that it has used.
    """

    def __init__(
        self, fate: Callable[[Spawn], Fate] = fate_from_environment, incarnation: str = "emulated"
    ) -> None:
        self._fate, self._incarnation = fate, incarnation
        self._held: dict[RunId, _Held] = {}
        self._endings: Deadlines[tuple[RunId, str]] = Deadlines()
        self._sleep = trio.CancelScope()

    def now(self) -> float:
        return trio.current_time()

    async def take_inventory(self) -> tuple[orders.Inventory, list[orders.Notice]]:
        await trio.lowlevel.checkpoint()
        held = self._held.values()
        inventory = orders.Inventory(self._incarnation, tuple(kept.memo for kept in held))
        return inventory, [exited for kept in held for exited in kept.exits.values()]

    async def send(self, batch: list[orders.Order]) -> None:
        await trio.lowlevel.checkpoint()
        for order in batch:
            self._obey(
                order, self._held.get(order.run) or self._held.setdefault(order.run, _Held())
            )
        self._sleep.deadline = self._endings.soonest

    async def receive(self) -> list[orders.Notice]:
        with trio.move_on_at(self._endings.soonest) as self._sleep:
            await trio.sleep_forever()
        return [self._end(*key) for key in self._endings.take_due(self.now())]

    def _obey(self, order: orders.Order, held: _Held) -> None:
        match order:
            case orders.Keep():
                held.memo = order.memo
                if held.exits:
                    held.exits = {t: e for t, e in held.exits.items() if t in order.awaited}
            case Spawn():
                self._settle(held, self._fate(order))
            case orders.Signal() if order.task in held.tasks:
                fate = held.tasks[order.task]
                if order.number not in (*fate.ignores, *_HARMLESS, *_STOPPING):
                    self._settle(held, Fate(Exited(order.run, order.task, signal=order.number)))
            case orders.Freeze():
                self._freeze(order, held)
            case orders.Forget():
                for task in self._held.pop(order.run).tasks:
                    self._endings.clear((order.run, task))

    def _settle(self, held: _Held, fate: Fate) -> None:
        run, task = fate.exited[:2]
        held.tasks[task], held.ends_at[task] = fate, self.now() + fate.after_s
        self._endings.set((run, task), held.ends_at[task])

    def _freeze(self, order: orders.Freeze, held: _Held) -> None:
        paused_s = 0 if held.frozen_at is None else self.now() - held.frozen_at
        held.frozen_at = self.now() if order.frozen else None
        for task in held.tasks:
            held.ends_at[task] += paused_s
            self._endings.set((order.run, task), math.inf if order.frozen else held.ends_at[task])

    def _end(self, run: RunId, task: str) -> Exited:
        held = self._held[run]
        del held.ends_at[task]
        exited = held.exits[task] = held.tasks.pop(task).exited
        return exited
