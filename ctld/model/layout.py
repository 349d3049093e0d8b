"""The configured nodes as arrays. Their index order is the order in which jobs take them."""

import functools

import numpy as np
from numpy.typing import NDArray

from ctld.model.config import Config, NodeGroup
from ctld.model.jobs import NO_LIMIT, Amounts
from protocol import hostlist

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

CPU, MEMORY = 0, 1


def gres_totals(gres: Amounts) -> dict[str, int]:
    """Counts under every name that they answer to: a "gpu:a100" is a "gpu" too."""
    totals: dict[str, int] = {}
    for name, count in gres:
        for alias in dict.fromkeys((name.partition(":")[0], name)):
            totals[alias] = totals.get(alias, 0) + count
    return totals


def _preference(group: NodeGroup) -> tuple[int, ...]:
    """The lightest first, then the least capable, so that scarce nodes stay free longest."""
    gpus = gres_totals(group.gres).get("gpu", 0)
    return group.weight, gpus, len(group.gres), group.memory_mb, len(group.features), group.cpus


def partition_cpus(partition: str) -> str:
    """The resource that stands for a partition's MaxCPUsPerNode."""
    return f"cpu in {partition}"


class Layout:
    """Never changed once built."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.groups = {
            name: group for group in config.nodes for name in hostlist.expand(group.names)
        }
        self.position = {name: at for at, name in enumerate(self.groups)}  # In the configuration.
        self.names = sorted(self.groups, key=lambda name: _preference(self.groups[name]))
        self.index = {name: at for at, name in enumerate(self.names)}
        self.partitions = {partition.name: partition for partition in config.partitions}
        self.members = {each.name: self.mask(each.nodes) for each in config.partitions}

        # Nodes that are alike form a kind, and what a job can use is worked out for each kind.
        kinds: dict[tuple[int, int, Amounts, tuple[str, ...]], int] = {}
        tiers: dict[tuple[int, ...], int] = {}
        ordered = [self.groups[name] for name in self.names]
        keys = [(each.cpus, each.memory_mb, each.gres, each.features) for each in ordered]
        self.kind = np.array([kinds.setdefault(key, len(kinds)) for key in keys], np.int64)
        self.tier = np.array([tiers.setdefault(_preference(g), len(tiers)) for g in ordered])

        gres = [gres_totals(key[2]) for key in kinds]
        self.gres_names = sorted({name for each in gres for name in each})
        cpu_limits = {
            partition_cpus(each.name): each.max_cpus_per_node
            for each in config.partitions
            if each.max_cpus_per_node != NO_LIMIT
        }
        self.resources = ["cpu", "mem", *self.gres_names, *cpu_limits]
        self.column = {name: at for at, name in enumerate(self.resources)}
        self.kind_capacity: Ints = np.zeros((len(self.resources), len(kinds)), np.int64)
        self.kind_features: dict[str, Mask] = {}
        for at, (cpus, memory_mb, _, features) in enumerate(kinds):
            counts = [gres[at].get(name, 0) for name in self.gres_names]
            self.kind_capacity[:, at] = cpus, memory_mb, *counts, *cpu_limits.values()
            for feature in features:
                self.kind_features.setdefault(feature, np.zeros(len(kinds), bool))[at] = True
        self.capacity: Ints = np.ascontiguousarray(self.kind_capacity[:, self.kind])
        self.capacity.flags.writeable = False

    def mask(self, nodes: str) -> Mask:
        """The nodes of a host list, less any that are not configured."""
        mask = np.zeros(len(self.names), bool)
        if nodes:
            mask[[self.index[name] for name in hostlist.expand(nodes) if name in self.index]] = True
        return mask


@functools.lru_cache(maxsize=2)
def layout_of(config: Config) -> Layout:
    return Layout(config)
