"""What has been consumed, with decay. It is exact at any instant, so no timer has to add it up."""

import math
from typing import NamedTuple

import attrs

from ctld.model.events import Event, changes_cluster
from ctld.model.jobs import Amounts, Route
from ctld.model.limits import JOBS
from protocol.codec import record
lazy from ctld.model.cluster import Cluster

# Beside the TRES: billing times the QOS's UsageFactor, which is what fair share weighs.
CHARGED = "charged"
_LOG_OF_2 = math.log(2)


class Meter(NamedTuple):
    """A `Usage` as a snapshot keeps it."""

    at: float
    used: dict[str, float]
    rate: dict[str, float]


@attrs.define
class Usage:
    """Seconds of each TRES used on one route up to `at`, and the rate since then."""

    at: float
    used: dict[str, float]
    rate: dict[str, float]

    def read(self, name: str, now: float, half_life_s: int) -> float:
        kept, accrued_s = _decay(now - self.at, half_life_s)
        return self.used.get(name, 0.0) * kept + self.rate.get(name, 0.0) * accrued_s

    def meter(self) -> Meter:
        return Meter(self.at, self.used.copy(), self.rate.copy())

    def advance(self, now: float, half_life_s: int) -> None:
        if now == self.at:
            return
        kept, accrued_s = _decay(now - self.at, half_life_s)
        self.at, used = now, self.used
        if len(used) < len(self.rate):
            used = self.used = dict.fromkeys(self.rate, 0.0) | used
        for name, rate in self.rate.items():
            used[name] = used[name] * kept + rate * accrued_s

    def count(self, tres: Amounts, usage_factor: float, sign: int) -> None:
        """Add a job to the rate, or take it away."""
        rate = self.rate
        rate[JOBS] = rate.get(JOBS, 0) + sign
        for name, amount in tres:
            rate[name] = rate.get(name, 0) + sign * amount
        rate[CHARGED] = rate.get("billing", 0.0) * usage_factor


def _decay(elapsed_s: float, half_life_s: int) -> tuple[float, float]:
    """What is left of old usage, and of a steady rate of one, after `elapsed_s`."""
    if elapsed_s <= 0.0:
        return 1.0, 0.0
    if not half_life_s:
        return 1.0, elapsed_s
    mean_life_s = half_life_s / _LOG_OF_2
    lost = -math.expm1(-elapsed_s / mean_life_s)
    return 1.0 - lost, lost * mean_life_s


@record
class UsageReset(Event):
    routes: tuple[Route, ...]


@changes_cluster(UsageReset)
def _reset(cluster: Cluster, event: UsageReset, at: float) -> None:
    for route in event.routes:
        cluster.usage[route] = Usage(at, {}, cluster.usage[route].rate)
    cluster.rules_changed()
