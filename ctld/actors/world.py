"""All that an actor takes from outside, so that a chaos run can supply its own."""

import bisect
import contextlib
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar, cast

import attrs
import trio

from ctld.actors.post import Post
from ctld.policy.slices import Sliced

T = TypeVar("T")

TIME_BOUNDS_S = tuple(m * 10.0**e for e in range(-4, 6) for m in (1, 3))


@attrs.define
class World:
    post: Post = attrs.field(factory=Post)
    now: Callable[[], float] = time.time
    # Runs a blocking call to its end, even if the caller is cancelled meanwhile.
    run_blocking: Callable[..., Awaitable[Any]] = trio.to_thread.run_sync
    rng: random.Random = attrs.field(factory=random.Random)
    # A request crosses the loop about eight times, and may wait this long for each busy actor.
    slice_s: float = 0.001
    snapshot_events: int = 100_000  # The fewest between two snapshots.
    # For sdiag and metrics. Actors only add to these, and decide nothing by them.
    counters: dict[str, float] = attrs.field(factory=dict)
    histograms: dict[str, list[int]] = attrs.field(factory=dict)  # By `TIME_BOUNDS_S`.

    def count(self, name: str, amount: float = 1) -> None:
        self.counters[name] = self.counters.get(name, 0) + amount

    def observe(self, name: str, seconds: float) -> None:
        if name not in self.histograms:
            self.histograms[name] = [0] * (len(TIME_BOUNDS_S) + 1)
        self.histograms[name][bisect.bisect_left(TIME_BOUNDS_S, seconds)] += 1
        self.count(f"{name}_cycles")
        self.count(f"{name}_total_s", seconds)

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        began = trio.current_time()
        yield
        taken_s = self.counters[f"{name}_last_s"] = trio.current_time() - began
        self.counters[f"{name}_max_s"] = max(taken_s, self.counters.get(f"{name}_max_s", 0))
        self.observe(name, taken_s)

    async def run_sliced(self, work: Sliced[T]) -> T:
        """Run a pass, letting the other actors run whenever it has had its slice."""
        until = trio.current_time() + self.slice_s
        try:
            while True:
                next(work)
                if trio.current_time() >= until:
                    await trio.lowlevel.checkpoint()
                    until = trio.current_time() + self.slice_s
        except StopIteration as done:
            return cast(T, done.value)
