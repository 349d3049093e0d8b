"""Counts of jobs, for the scopes on which a limit is set."""

from collections.abc import Callable, Iterable

from ctld.model.jobs import Route
from ctld.model.limits import Scope

Routes = tuple[Route, ...]


class Tally:
    """Jobs are also counted by their routes, so a new limit needs no walk over them."""

    def __init__(self, scopes_of: Callable[[Routes], Iterable[Scope]]) -> None:
        self._scopes_of = scopes_of
        self._by_routes: dict[Routes, int] = {}
        self._by_scope: dict[Scope, int] | None = None

    def add(self, routes: Routes, jobs: int) -> None:
        """They count once in each scope, however many of their routes it holds."""
        if total := self._by_routes.pop(routes, 0) + jobs:
            self._by_routes[routes] = total
        if self._by_scope is not None:
            self._add_to_scopes(self._by_scope, routes, jobs)

    def total(self, scope: Scope) -> int:
        if self._by_scope is None:
            self._by_scope = {}
            for routes, jobs in self._by_routes.items():
                self._add_to_scopes(self._by_scope, routes, jobs)
        return self._by_scope.get(scope, 0)

    def rescope(self) -> None:
        self._by_scope = None

    def _add_to_scopes(self, totals: dict[Scope, int], routes: Routes, jobs: int) -> None:
        for scope in self._scopes_of(routes):
            totals[scope] = totals.get(scope, 0) + jobs
