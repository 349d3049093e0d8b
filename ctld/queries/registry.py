"""What a query is, and the table that says how each is answered."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import attrs

from ctld.commands.registry import Caller
from ctld.model.history import History
from ctld.model.state import State
from ctld.policy.forecast import Forecast
from ctld.queries.standing import Standings


@attrs.define
class View:
    """One instant of the cluster, live or replayed, as one caller sees it."""

    state: State
    now: float
    caller: Caller
    history: History
    standings: Standings
    forecast: Forecast | None = None  # For a query that was registered with `foresees`.
    diagnostics: dict[str, float] = attrs.field(factory=dict)  # The live controller's counters.


class Pages(NamedTuple):
    """A long answer. The state moves on between pages, so keep each to a few milliseconds."""

    pages: Iterator[Any]


class NotYet(NamedTuple):
    """Ask again when an event concerns one of these jobs, or a task of one of these arrays."""

    job_ids: tuple[int, ...]


type Answer[Q] = Callable[[View, Q], Any]


class QueryKind(NamedTuple):
    kind: type
    answer: Answer[Any]
    foresees: Callable[[Any], tuple[int, ...] | None] | None


QUERIES: dict[str, QueryKind] = {}


def answers[Q](
    kind: type[Q], op: str, foresees: Callable[[Q], tuple[int, ...] | None] | None = None
) -> Callable[[Answer[Q]], Answer[Q]]:
    """Register an answer: plain values, `Pages` or `NotYet`. It may raise `Refusal`.

    If `foresees` gives job ids, even none, the view has a fresh forecast: every planned start,
    and a diagnosis of each of those jobs (or arrays) that is in the queue.
    """

    def register(answer: Answer[Q]) -> Answer[Q]:
        QUERIES[op] = QueryKind(kind, answer, foresees)
        return answer

    return register
