"""The priority factors. Each gives its weighted term for many candidates at once."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ctld.model.config import PrioritySettings
from ctld.model.jobs import NO_LIMIT, Route
from ctld.model.layout import CPU, MEMORY, Floats
from ctld.model.queue import Ask, Demand, Rows
from ctld.policy import constraint, prediction
from ctld.policy.catalog import NO_VALUES, Catalog
from ctld.policy.fair_share import Key, key_of
from ctld.policy.need import Need
from ctld.policy.tres import partition_totals
from protocol.codec import record

MAX_PRIORITY = 2**32 - 1
BASIC_PRIORITY = 4294901759  # Where Slurm's first-come priorities begin.


@record
class Basis:
    """What changes with time, fixed at one moment so that all priorities are comparable."""

    as_of: float
    fair_share: dict[Key, float]
    predicted_run_s: dict[str, float]  # By user.


class Scoring:
    """What the factors read: one queue, under one basis."""

    def __init__(self, catalog: Catalog, basis: Basis) -> None:
        self.catalog = catalog
        self.basis = basis
        self.cluster = catalog.cluster
        self.settings = self.cluster.config.priority
        self.factors = _in_use(self.settings)
        self.drifts = any(factor.drifts for factor in self.factors)
        self._route_columns: dict[str, Floats] = {}

    def by_route(
        self, rows: Rows, name: str, value: Callable[[Route], float], of_basis: bool = False
    ) -> Floats:
        """Each route's value is kept until the rules change, or if it is `of_basis`, that does."""
        columns = self._route_columns if of_basis else self.catalog.route_columns
        routes, column = self.catalog.queue.routes.values, columns.get(name, NO_VALUES)
        if len(column) < len(routes):
            new = list(map(value, routes[len(column) :]))
            column = columns[name] = np.concatenate([column, new])
        values: Floats = column.take(rows["route"])
        return values

    def by_demand(self, rows: Rows, name: str, value: Callable[[Demand, Need], float]) -> Floats:
        values: Floats = self.catalog.column(("factor", name), value).take(rows["demand"])
        return values

    def scale(self, flag: str, values: Iterable[int]) -> int:
        """What a kind of priority is divided by: the largest of its kind."""
        raw = flag in self.settings.flags or "NO_NORMAL_ALL" in self.settings.flags
        return 1 if raw else max(values, default=0) or 1

    def terms(self, rows: Rows) -> dict[str, Floats]:
        return {factor.name: factor.term(self, rows) for factor in self.factors}

    def priorities(self, rows: Rows, terms: dict[str, Floats]) -> Floats:
        if not terms:
            return self.by_demand(rows, "unweighted", lambda demand, _: self.unweighted(demand.ask))
        total = self.by_demand(rows, "nice", lambda demand, _: -demand.ask.nice)
        for term in terms.values():
            total += term
        total = np.minimum(np.maximum(np.floor(total + 1e-6), 1), MAX_PRIORITY)
        fixed = self.by_demand(rows, "fixed", lambda demand, _: demand.ask.priority)
        return np.where(fixed > 0, fixed, total)

    def unweighted(self, ask: Ask) -> int:
        """The priority where no factor is in use."""
        start = 0 if self.settings.multifactor else BASIC_PRIORITY
        return ask.priority if ask.priority > 0 else min(max(start - ask.nice, 1), MAX_PRIORITY)


def _age(scoring: Scoring, rows: Rows) -> Floats:
    settings = scoring.settings
    waited_s = np.maximum(scoring.basis.as_of - rows["accrues_at"].astype(float), 0)
    term: Floats = settings.weight_age * np.minimum(waited_s / (settings.max_age_s or 1), 1)
    return term


def _association(scoring: Scoring, rows: Rows) -> Floats:
    accounts = scoring.cluster.accounts

    def own(route: Route) -> float:
        lineage = accounts.lineage(route.user, route.account, route.partition)
        return next((each.priority for each in lineage if each.priority is not None), 0)

    scale = scoring.scale(
        "NO_NORMAL_ASSOC", (a.priority or 0 for a in accounts.associations.values())
    )
    return scoring.settings.weight_assoc / scale * scoring.by_route(rows, "assoc", own)


def _fair_share(scoring: Scoring, rows: Rows) -> Floats:
    def own(route: Route) -> float:
        return scoring.basis.fair_share.get(key_of(scoring.cluster.accounts, route), 1.0)

    factors = scoring.by_route(rows, "fairshare", own, of_basis=True)
    return scoring.settings.weight_fair_share * factors


def _job_size(scoring: Scoring, rows: Rows) -> Floats:
    layout, settings = scoring.cluster.layout, scoring.settings
    nodes: Floats = scoring.catalog.least("node").take(rows["demand"])
    cpus: Floats = scoring.catalog.least("cpu").take(rows["demand"])
    cpu_share = cpus / max(1, int(layout.capacity[CPU].sum()))
    if "SMALL_RELATIVE_TO_TIME" in settings.flags:
        minutes: Floats = rows["limit_s"] / 60
        size: Floats = np.minimum(cpu_share / np.maximum(minutes, 1), 1)
    else:
        count = max(1, len(layout.names))
        size = (np.maximum(nodes, 1) / count + cpu_share) / 2
    term: Floats = settings.weight_job_size * (1 - size if settings.favor_small else size)
    return term


def _partition(scoring: Scoring, rows: Rows) -> Floats:
    factors = {each.name: each.job_factor for each in scoring.cluster.config.partitions}
    own = scoring.by_route(rows, "partition", lambda route: factors.get(route.partition, 0))
    return (
        scoring.settings.weight_partition * own / scoring.scale("NO_NORMAL_PART", factors.values())
    )


def _qos(scoring: Scoring, rows: Rows) -> Floats:
    priorities = {name: qos.priority for name, qos in scoring.cluster.accounts.qos.items()}
    own = scoring.by_route(rows, "qos", lambda route: priorities.get(route.qos, 0))
    return scoring.settings.weight_qos * own / scoring.scale("NO_NORMAL_QOS", priorities.values())


def tres_terms(scoring: Scoring, need: Need) -> dict[str, float]:
    if need.impossible:
        return {}
    asked, totals = dict(need.least), partition_totals(scoring.cluster.layout, need.partition.name)
    return {
        name: weight * asked.get(name, 0) / scoring.scale("NO_NORMAL_TRES", [totals.get(name, 0)])
        for name, weight in scoring.settings.weight_tres
    }


def _tres(scoring: Scoring, rows: Rows) -> Floats:
    return scoring.by_demand(rows, "tres", lambda _, need: sum(tres_terms(scoring, need).values()))


def _features(scoring: Scoring, rows: Rows) -> Floats:
    def own(demand: Demand, need: Need) -> float:
        asked = constraint.parse(need.shape.constraint)
        # A preference stands in for the constraint, so the job could run on either.
        ways = [asked, constraint.parse(need.shape.prefer)] if need.shape.prefer else [asked]
        weights = scoring.settings.weight_features
        return sum(weight for name, weight in weights if all(way.needs(name) for way in ways))

    return scoring.by_demand(rows, "features", own)


def _memory_per_cpu(scoring: Scoring, rows: Rows) -> Floats:
    layout = scoring.cluster.layout
    richest: dict[str, float] = {}

    def own(demand: Demand, need: Need) -> float:
        if need.impossible:
            return 0
        if demand.partition not in richest:
            nodes = layout.capacity[:, layout.members[demand.partition]]
            richest[demand.partition] = (nodes[MEMORY] / nodes[CPU]).max()
        asked = dict(need.least)
        return min(1.0, asked.get("mem", 0) / asked["cpu"] / (richest[demand.partition] or 1))

    return scoring.settings.weight_mem_per_cpu * scoring.by_demand(rows, "mem_per_cpu", own)


def _scarcity(scoring: Scoring, rows: Rows) -> Floats:
    def own(demand: Demand, need: Need) -> float:
        if need.impossible:
            return 0
        unpinned = need.shape._replace(nodelist="", exclude="")
        serving = len(scoring.catalog.need(unpinned, demand.partition).reach.nodes)
        return 1 - serving / partition_totals(scoring.cluster.layout, demand.partition)["node"]

    return scoring.settings.weight_scarcity * scoring.by_demand(rows, "scarcity", own)


def _small_job(scoring: Scoring, rows: Rows) -> Floats:
    def own(route: Route) -> float:
        return scoring.basis.predicted_run_s.get(route.user, math.inf)

    predicted_s = scoring.by_route(rows, "run", own, of_basis=True)
    cpus = scoring.catalog.least("cpu").take(rows["demand"])
    return scoring.settings.weight_small_job * prediction.smallness(
        cpus, predicted_s, rows["limit_s"]
    )


def _overdue(scoring: Scoring, rows: Rows) -> Floats:
    """Lifts a job to the highest priority, where the oldest goes first."""
    overdue_before = math.ceil(scoring.basis.as_of - scoring.settings.max_overtaken_s)
    return np.where(rows["accrues_at"] < overdue_before, MAX_PRIORITY, 0.0)


class Factor(NamedTuple):
    name: str
    in_use: Callable[[PrioritySettings], object]
    term: Callable[[Scoring, Rows], Floats]
    drifts: bool = False  # It changes with time or usage, and so needs a fresh basis.


FACTORS = (
    Factor("age", lambda s: s.weight_age, _age, drifts=True),
    Factor("assoc", lambda s: s.weight_assoc, _association),
    Factor("fairshare", lambda s: s.weight_fair_share, _fair_share, drifts=True),
    Factor("jobsize", lambda s: s.weight_job_size, _job_size),
    Factor("partition", lambda s: s.weight_partition, _partition),
    Factor("qos", lambda s: s.weight_qos, _qos),
    Factor("tres", lambda s: s.weight_tres, _tres),
    Factor("features", lambda s: s.weight_features, _features),
    Factor("mem_per_cpu", lambda s: s.weight_mem_per_cpu, _memory_per_cpu),
    Factor("scarcity", lambda s: s.weight_scarcity, _scarcity),
    Factor("small_job", lambda s: s.weight_small_job, _small_job, drifts=True),
    Factor("overdue", lambda s: s.max_overtaken_s != NO_LIMIT, _overdue, drifts=True),
)


def _in_use(settings: PrioritySettings) -> list[Factor]:
    return [factor for factor in FACTORS if settings.multifactor and factor.in_use(settings)]
