"""Running totals for the scopes on which a limit is set."""

from collections.abc import Callable, Iterable

from ctld.model.jobs import Route
from ctld.model.limits import Scope

Routes = tuple[Route, ...]
Counts = dict[str, int]

ONE_JOB = (("jobs", 1),)


class Tally:
    """Totals are also kept by route, so new limits are counted without walking the jobs."""

    def __init__(self, scopes_of: Callable[[Routes], Iterable[Scope]]) -> None:
        self._scopes_of = scopes_of
        self._by_routes: dict[Routes, Counts] = {}
        self._by_scope: dict[Scope, Counts] | None = None

    def add(self, routes: Routes, amounts: Iterable[tuple[str, int]], times: int = 1) -> None:
        """Count `amounts`, which must be reusable and include "jobs", once in each scope."""
        own = self._by_routes.get(routes)
        if own is None:
            own = self._by_routes[routes] = {}
        _add(own, amounts, times)
        if not own["jobs"]:
            del self._by_routes[routes]
        if self._by_scope is not None:
            for scope in self._scopes_of(routes):
                _add(self._by_scope.setdefault(scope, {}), amounts, times)

    def total(self, scope: Scope, name: str) -> int:
        if self._by_scope is None:
            self._by_scope = {}
            for routes, counts in self._by_routes.items():
                for each in self._scopes_of(routes):
                    _add(self._by_scope.setdefault(each, {}), counts.items(), 1)
        found = self._by_scope.get(scope)
        return found.get(name, 0) if found else 0

    def routes(self) -> Iterable[Routes]:
        return self._by_routes

    def rescope(self) -> None:
        self._by_scope = None


def _add(counts: Counts, amounts: Iterable[tuple[str, int]], times: int) -> None:
    for name, amount in amounts:
        counts[name] = counts.get(name, 0) + amount * times
