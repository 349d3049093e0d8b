"""The job store's part in a simulation: it carries out commands, and keeps no log."""

from collections.abc import Iterable

from ctld.commands.engine import Result, execute
from ctld.commands.registry import SYSTEM, Caller, Context, Decision, decides
from ctld.model.events import Event
from ctld.model.state import State
from ctld.policy.catalog import Catalog
from ctld.sim.finished import Finished


class Impose:
    """A command that is simply its events, for what a workload takes as given."""

    def __init__(self, events: Iterable[Event]) -> None:
        self.events = events


@decides(Impose)
def _impose(state: State, command: Impose, context: Context) -> Decision:
    return Decision(command.events)


class Store:
    def __init__(self, now: float) -> None:
        self.state = State()
        self.context = Context(SYSTEM, now, Finished(), Catalog(self.state.cluster))

    def execute(self, command: object, caller: Caller = SYSTEM) -> Result:
        self.context.caller = caller
        return execute(self.state, command, self.context)
