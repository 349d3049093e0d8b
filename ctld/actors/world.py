"""All that an actor takes from outside, so that a chaos run can supply its own."""

import bisect
import contextlib
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any, cast

import attrs
import trio

from ctld.actors.post import Post
from ctld.policy.slices import Sliced

TIME_BOUNDS_S = tuple(m * 10.0**e for e in range(-4, 6) for m in (1, 3))
ANSWER_BOUNDS_S = tuple(ms / 1000 for ms in (1, 3, 10, 20, 30, 40, 50, 70, 100, 300, 1000, 10_000))


class Histogram:
    def __init__(self, bounds_s: tuple[float, ...]) -> None:
        self.bounds_s = bounds_s
        self.counts = [0] * (len(bounds_s) + 1)
        self.total_s = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect.bisect_left(self.bounds_s, seconds)] += 1
        self.total_s += seconds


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
    queue_is_long: trio.Event = attrs.field(factory=trio.Event)  # The job store sets it.
    # For sdiag and metrics. Actors only add to these, and decide nothing by them.
    counters: dict[str, float] = attrs.field(factory=dict)
    histograms: dict[str, Histogram] = attrs.field(
        factory=lambda: defaultdict(partial(Histogram, TIME_BOUNDS_S))
    )
    answer_times: dict[str, Histogram] = attrs.field(  # By op.
        factory=lambda: defaultdict(partial(Histogram, ANSWER_BOUNDS_S))
    )

    def count(self, name: str, amount: float = 1) -> None:
        self.counters[name] = self.counters.get(name, 0) + amount

    def count_request(self, op: str, seconds: float, is_bulk: bool) -> None:
        self.count(f"rpc_count_{op}")
        self.count(f"rpc_s_{op}", seconds)
        if not is_bulk:
            self.answer_times[op].add(seconds)

    def count_pass(self, name: str, seconds: float) -> None:
        self.counters[f"{name}_last_s"] = seconds
        self.counters[f"{name}_max_s"] = max(seconds, self.counters.get(f"{name}_max_s", 0))
        self.count(f"{name}_cycles")
        self.count(f"{name}_total_s", seconds)
        self.histograms[name].add(seconds)

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        began = trio.current_time()
        yield
        self.count_pass(name, trio.current_time() - began)

    async def run_sliced[T](self, work: Sliced[T]) -> T:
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
