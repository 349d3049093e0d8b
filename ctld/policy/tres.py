"""Trackable resources: the totals that limits, usage and priorities are stated in."""

import functools

from ctld.model.config import Partition
from ctld.model.jobs import Amounts, Share
from ctld.model.layout import Layout, gres_totals


def tres_of(
    layout: Layout, partition: Partition, shares: tuple[Share, ...], licenses: Amounts
) -> Amounts:
    cpus = memory_mb = 0
    gres: Amounts = ()
    for share in shares:
        cpus += share.cpus
        memory_mb += share.memory_mb
        gres += share.gres
    return totals(layout, partition.name, len(shares), cpus, memory_mb, gres, licenses)


@functools.lru_cache(maxsize=4096)
def totals(
    layout: Layout,
    partition: str,
    nodes: int,
    cpus: int,
    memory_mb: int,
    gres: Amounts,
    licenses: Amounts,
) -> Amounts:
    counts = {"cpu": cpus, "mem": memory_mb, "node": nodes}
    counts |= {f"gres/{name}": count for name, count in gres_totals(gres).items()}
    counts |= {f"license/{name}": count for name, count in licenses}
    counts["billing"] = _billing(layout, layout.partitions[partition], counts)
    return tuple(sorted(item for item in counts.items() if item[1]))


def _billing(layout: Layout, partition: Partition, counts: dict[str, int]) -> int:
    if not partition.billing_weights:
        return counts["cpu"]
    flags = layout.config.priority.flags
    added: tuple[str, ...] = ("",)
    if "MAX_TRES_GRES" in flags:
        added = ("license/", "gres/")
    elif "MAX_TRES" in flags:
        added = ("license/",)
    terms = {name: weight * counts.get(name, 0) for name, weight in partition.billing_weights}
    rivals = [term for name, term in terms.items() if not name.startswith(added)]
    total = sum(terms.values()) - sum(rivals) + max(rivals, default=0)
    return int(total + 1e-9)


@functools.lru_cache(maxsize=1024)
def partition_totals(layout: Layout, partition: str) -> dict[str, int]:
    """All that a partition has, with the cluster's licences."""
    members = layout.members[partition]
    sums = layout.capacity[:, members].sum(axis=1).tolist()
    counts = {"cpu": sums[0], "mem": sums[1], "node": int(members.sum())}
    counts |= {f"gres/{name}": sums[layout.column[name]] for name in layout.gres_names}
    counts |= {f"license/{name}": count for name, count in layout.config.licenses}
    return counts | {"billing": _billing(layout, layout.partitions[partition], counts)}
