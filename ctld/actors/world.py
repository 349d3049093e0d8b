"""All that an actor takes from outside, so that a chaos run can supply its own."""

import random
import time
from collections.abc import Awaitable, Callable
from typing import Any

import attrs
import trio

from ctld.actors.post import Post


@attrs.define
class World:
    post: Post = attrs.field(factory=Post)
    now: Callable[[], float] = time.time
    # Runs a blocking call to its end, even if the caller is cancelled meanwhile.
    run_blocking: Callable[..., Awaitable[Any]] = trio.to_thread.run_sync
    rng: random.Random = attrs.field(factory=random.Random)
    # For sdiag and metrics. Actors only add to these, and decide nothing by them.
    counters: dict[str, float] = attrs.field(factory=dict)

    def count(self, name: str, amount: float = 1) -> None:
        self.counters[name] = self.counters.get(name, 0) + amount
