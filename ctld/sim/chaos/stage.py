"""What all parts of one run share: its dice, its clock and its findings."""

import random
from collections import Counter
from collections.abc import Iterable

import trio

from ctld.sim.chaos.audit.violation import Violation

BEGINNING = 1_800_000_000.0


class Dice(random.Random):
    def chance(self, probability: float) -> bool:
        return self.random() < probability


class Stage:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._timing = self.dice("timing")
        self.faults: Counter[str] = Counter()
        self.violations: list[Violation] = []
        self.scope = trio.CancelScope()
        self.clock_error_s = 0.0
        # Until then, on Trio's clock, the controller has an excuse for being behind.
        self.hindered_until = 0.0
        self._stirred = trio.Event()

    def now(self) -> float:
        """The controller's wall clock."""
        return BEGINNING + trio.current_time() + self.clock_error_s

    def dice(self, *purpose: object) -> Dice:
        """Each part has its own, so a seed tells much the same story after the product changes."""
        return Dice(f"{self._seed} {purpose}")

    def report(self, violations: Iterable[Violation]) -> None:
        """The first finding ends the run, since all that follows it would be suspect."""
        if not self.violations:
            self.violations.extend(violations)
        if self.violations:
            self.scope.cancel()

    def require(self, holds: object, rule: str, detail: str) -> None:
        if not holds:
            self.report([Violation(rule, detail)])

    def hinder(self, seconds: float = 0) -> None:
        self.hindered_until = max(self.hindered_until, trio.current_time() + seconds)

    def stir(self) -> None:
        """Something has begun that a fault would do well to interrupt."""
        self._stirred.set()
        self._stirred = trio.Event()

    async def busy_moment(self) -> None:
        """Returns at some checkpoint in the thick of the next spell of work."""
        with trio.move_on_after(2):
            await self._stirred.wait()
        await self.few_checkpoints()

    async def few_checkpoints(self) -> None:
        for _ in range(int(self._timing.expovariate(1 / 5))):
            await trio.lowlevel.checkpoint()
