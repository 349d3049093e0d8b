"""The period over which usage is counted, under PriorityUsageResetPeriod."""

from ctld.model.events import Event, changes_state
from protocol.codec import record
lazy from ctld.model.state import State

USAGE_PERIOD = "usage period"


@record
class UsagePeriodBegan(Event):
    kind: str  # Such as MONTHLY.
    ends_at: float | None


@changes_state(UsagePeriodBegan)
def _begin(state: State, event: UsagePeriodBegan, at: float) -> None:
    state.facts[USAGE_PERIOD] = event.kind, event.ends_at
