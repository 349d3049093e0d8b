"""What has been consumed, with decay. It is exact at any instant, so no timer has to add it up."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from ctld.model.events import Event, changes_cluster
from ctld.model.jobs import Route
from protocol.codec import record

if TYPE_CHECKING:
    from ctld.model.cluster import Cluster

# Beside the TRES: billing times the QOS's UsageFactor, which is what fair share weighs.
CHARGED = "charged"


class Meter(NamedTuple):
    """Seconds of each TRES used on one route up to `at`, and the rate since then."""

    at: float
    used: dict[str, float]
    rate: dict[str, float]

    def read(self, name: str, now: float, half_life_s: int) -> float:
        kept, accrued_s = _decay(now - self.at, half_life_s)
        return self.used.get(name, 0.0) * kept + self.rate.get(name, 0.0) * accrued_s

    def changed(
        self, now: float, half_life_s: int, counts: Mapping[str, int], sign: int
    ) -> "Meter":
        """As of now, with one job's counts added to the rate or taken from it."""
        at, used, rate = self
        if now != at:
            kept, accrued_s = _decay(now - at, half_life_s)
            used = {
                name: used.get(name, 0.0) * kept + each * accrued_s for name, each in rate.items()
            }
        rate = rate.copy()
        for name, amount in counts.items():
            rate[name] = rate.get(name, 0) + sign * amount
        return Meter(now, used, rate)


def _decay(elapsed_s: float, half_life_s: int) -> tuple[float, float]:
    """What is left of old usage, and of a steady rate of one, after `elapsed_s`."""
    elapsed_s = max(0.0, elapsed_s)
    if not half_life_s:
        return 1.0, elapsed_s
    mean_life_s = half_life_s / math.log(2)
    lost = -math.expm1(-elapsed_s / mean_life_s)
    return 1.0 - lost, lost * mean_life_s


@record
class UsageReset(Event):
    routes: tuple[Route, ...]


@changes_cluster(UsageReset)
def _reset(cluster: "Cluster", event: UsageReset, at: float) -> None:
    for route in event.routes:
        cluster.usage[route] = Meter(at, {}, cluster.usage[route].rate)
    cluster.rules_changed()
