"""Random jobs, as the fields of a submission."""

from typing import Any

from ctld.model.jobs import NO_LIMIT
from ctld.sim.chaos.site import FEATURES, QOS, Site
from ctld.sim.chaos.stage import Stage

Fields = dict[str, Any]

RESERVATIONS = ("course", "repairs")
_DEPENDENCIES = ("after", "afterany", "afterok", "afterok", "afternotok", "aftercorr")
_LIMITS_S = (2, 3, 5, 5, 10, 10, 20, 90, NO_LIMIT)


class JobMaker:
    """The audit reads a job's mark from its WCKey, and its dependency from its comment."""

    def __init__(self, stage: Stage, site: Site) -> None:
        self._stage, self._rng, self._site = stage, stage.dice("jobs"), site
        self._rates: dict[str, float] = {}
        self.job_ids: list[int] = []  # Those that have been acknowledged.

    def _wants(self, feature: str, usual: float) -> bool:
        """In one seed a feature is absent, in another it is twice as common as usual."""
        if feature not in self._rates:
            self._rates[feature] = usual * self._rng.choice((0, 0, 1, 2, 3))
        return self._rng.chance(self._rates[feature])

    def job(self, mark: str) -> Fields:
        rng, now = self._rng, self._stage.now()
        options: Fields = {"wckey": mark}
        job: Fields = {"name": rng.choice("xy"), "shape": self._shape(), "terms": self._terms()}
        if self._wants("array", 0.15):
            job["array"] = rng.choice(("0-1", "0-2", "1-3%1", "0-3%2", "1,4", "0-4:2"))
        if self._wants("dependency", 0.2):
            job["dependency"] = options["comment"] = self.dependency()
        if self._wants("hold", 0.07):
            job["hold"] = True
        if self._wants("begin", 0.07):
            job["begin_at"] = int(now) + rng.randint(0, 6)
        if self._wants("deadline", 0.05):
            options["deadline"] = int(now) + rng.randint(5, 20)
        if self._wants("no requeue", 0.1):
            job["requeue"] = False
        if self._wants("warning", 0.05):
            options |= {"warning_signal": 10, "warning_lead_s": 1, "warning_to_shell": True}
        return job | {"options": options}

    def dependency(self) -> str:
        rng = self._rng
        if not self.job_ids or self._rng.chance(0.15):
            return "singleton"
        recent = self.job_ids[-4:]
        targets = rng.sample(recent, min(len(recent), rng.choice((1, 1, 2))))
        return rng.choice(",?").join(f"{rng.choice(_DEPENDENCIES)}:{each}" for each in targets)

    def _shape(self) -> Fields:
        rng, nodes = self._rng, self._site.nodes
        shape: Fields = {"cpus_per_task": rng.choice((1, 1, 2, 2))}
        if self._wants("loose", 0.1):
            shape |= rng.choice(_LOOSE_SHAPES)
        elif self._rng.chance(0.35):
            shape["min_nodes"] = shape["max_nodes"] = rng.randint(2, min(3, len(nodes)))
        elif self._wants("pinned", 0.15):
            shape[rng.choice(("nodelist", "exclude"))] = rng.choice(nodes)
        if self._wants("memory", 0.2):
            shape[rng.choice(("mem_per_node", "mem_per_cpu"))] = rng.choice((500, 1000, 1500))
        if self._wants("gpu", 0.1):
            shape["gres_per_node"] = ((rng.choice(("gpu", "gpu", "gpu:a100")), 1),)
        if self._wants("feature", 0.1):
            shape["constraint"] = rng.choice((*FEATURES, "|".join(FEATURES), "&".join(FEATURES)))
        if self._wants("exclusive", 0.07):
            shape["exclusive"] = True
        if self._wants("licence", 0.15):
            shape["licenses"] = (("solver", rng.randint(1, 2)),)
        return shape

    def _terms(self) -> Fields:
        rng, site = self._rng, self._site
        terms: Fields = {"partitions": self.some_of(site.partitions)}
        if site.has_accounts:
            terms["qos"] = self.some_of(QOS)
        if self._rng.chance(0.9):
            terms["limit_s"] = rng.choice(_LIMITS_S)
        if self._wants("time-min", 0.07):
            terms["min_limit_s"] = 2
        if self._wants("nice", 0.2):
            terms["nice"] = rng.choice((10, 500, 3000))
        if self._wants("reservation", 0.1):
            terms["reservations"] = (RESERVATIONS[0],)
        return terms

    def some_of(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(self._rng.sample(names, min(len(names), self._rng.choice((1, 1, 2)))))


# Those for which the scheduler has a choice of how many nodes to take, or of how much of each.
_LOOSE_SHAPES: tuple[Fields, ...] = (
    {"tasks": 3, "cpus_per_task": 1},
    {"tasks": 2},
    {"min_nodes": 1, "max_nodes": 3},
    {"min_nodes": 2, "max_nodes": 2, "tasks": 3, "cpus_per_task": 1},
    {"tasks_per_node": 2, "cpus_per_task": 1},
    {"gres_per_job": (("gpu", 2),)},
    {"tasks": 2, "gres_per_task": (("gpu", 1),)},
    {"prefer": FEATURES[0]},
)
