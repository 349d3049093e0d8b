"""Counts of jobs, for the scopes on which a limit is set."""

from ctld.model.jobs import Route
from ctld.model.limits import Scope
lazy from ctld.model.cluster import Cluster

Routes = tuple[Route, ...]


class Tally:
    """Jobs are also counted by their routes, so a new limit needs no walk over them."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_routes: dict[Routes, int] = {}
        self._by_scope: dict[Scope, int] = {}
        self._scoped_under = -1

    def add(self, routes: Routes, jobs: int) -> None:
        """They count once in each scope, however many of their routes it holds."""
        if total := self._by_routes.pop(routes, 0) + jobs:
            self._by_routes[routes] = total
        if self._scoped_under == self._cluster.rules_version:
            self._add_to_scopes(routes, jobs)

    def total(self, scope: Scope) -> int:
        if self._scoped_under != self._cluster.rules_version:
            self._scoped_under, self._by_scope = self._cluster.rules_version, {}
            for routes, jobs in self._by_routes.items():
                self._add_to_scopes(routes, jobs)
        return self._by_scope.get(scope, 0)

    def _add_to_scopes(self, routes: Routes, jobs: int) -> None:
        for scope in self._cluster.scopes(routes):
            self._by_scope[scope] = self._by_scope.get(scope, 0) + jobs
