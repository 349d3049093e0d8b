"""Forgets all usage as each day, week, month, quarter or year begins, where that is configured."""

import time
from collections.abc import Iterator

from ctld.commands.registry import ALARMS, Alarm, Context, follows
from ctld.model.config import Configured
from ctld.model.events import Event
from ctld.model.state import State
from ctld.model.usage import UsageReset
from ctld.model.usage_period import USAGE_PERIOD, UsagePeriodBegan


def period_end(kind: str, now: float) -> float | None:
    """Local midnight. Weeks begin on Sunday, as in Slurm."""
    year, month, day, _, _, _, weekday, _, _ = time.localtime(now)
    date = {
        "DAILY": (year, month, day + 1),
        "WEEKLY": (year, month, day + 7 - (weekday + 1) % 7),
        "MONTHLY": (year, month + 1, 1),
        "QUARTERLY": (year, month + 3 - (month - 1) % 3, 1),
        "YEARLY": (year + 1, 1, 1),
    }.get(kind)
    return time.mktime((*date, 0, 0, 0, 0, 0, -1)) if date else None


def _period(state: State) -> tuple[str, float | None]:
    kind, ends_at = state.facts.get(USAGE_PERIOD, ("NONE", None))
    return kind, ends_at


@follows(Configured)
def _follow_setting(state: State, event: Configured, context: Context) -> Iterator[Event]:
    kind = state.cluster.config.priority.reset_period
    if kind != _period(state)[0]:
        if kind == "NOW":
            yield UsageReset(tuple(state.cluster.usage))
        yield UsagePeriodBegan(kind, period_end(kind, context.now))


def _ring(state: State, context: Context) -> Iterator[Event]:
    kind = _period(state)[0]
    yield UsageReset(tuple(state.cluster.usage))
    yield UsagePeriodBegan(kind, period_end(kind, context.now))


ALARMS.append(Alarm(lambda state: _period(state)[1], _ring))
