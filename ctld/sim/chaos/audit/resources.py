"""What nodes have, what jobs ask of them, and whether a start respects both."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ctld.model.job_events import Started
from ctld.model.jobs import Amounts, Shape, Share
from ctld.model.reservations import Reservation
from ctld.sim.chaos.audit.ledger import Job, Ledger
from ctld.sim.chaos.audit.violation import Findings, Violation
from protocol.hostlist import expand

Counts = Counter[str]

_ROUNDING_S = 2


class Footprint(NamedTuple):
    """What a job needs, where its shape leaves the scheduler no choice."""

    node_count: int
    on_each: Counts
    takes_whole_nodes: bool


def counts(cpus: int, memory_mb: int, gres: Amounts) -> Counts:
    """A GPU with a type counts under that, and as a GPU."""
    found = Counter(cpu=cpus, mem=memory_mb)
    for name, count in gres:
        for each in {name, name.partition(":")[0]}:
            found[f"gres/{each}"] += count
    return found


def capacity(ledger: Ledger, node: str) -> Counts:
    group = ledger.nodes[node]
    return counts(group.cpus, group.memory_mb, group.gres)


def held(share: Share) -> Counts:
    return counts(share.cpus, share.memory_mb, share.gres)


def free(ledger: Ledger, node: str, jobs: Iterable[Job]) -> Counts:
    left = capacity(ledger, node)
    for run in (job.run for job in jobs if job.run):
        for share in run.shares:
            if share.node == node:
                left.subtract(held(share._replace(cpus=0) if run.is_suspended else share))
    return left


def covers(have: Counts, wanted: Counts) -> bool:
    return all(have[name] >= count for name, count in wanted.items() if count)


def footprint(ledger: Ledger, shape: Shape, partition_name: str) -> Footprint | None:
    config, partition = ledger.config, ledger.partitions[partition_name]
    node_count = max(1, shape.min_nodes)
    if (
        any((shape.tasks, shape.gres_per_job, shape.gres_per_task, shape.prefer))
        or shape.max_nodes > node_count
        or (shape.nodelist and node_count > 1)
        or config.max_mem_per_cpu
        or not config.counts_memory
        or partition.max_cpus_per_node < max(group.cpus for group in config.nodes)
    ):
        return None
    cpus = max(1, shape.tasks_per_node) * max(1, shape.cpus_per_task)
    memory_mb = max(shape.mem_per_node, shape.mem_per_cpu * cpus)
    if memory_mb < 0:
        memory_mb = config.def_mem_per_cpu * cpus or config.def_mem_per_node
    whole = shape.exclusive or partition.exclusive or config.whole_nodes
    return Footprint(node_count, counts(cpus, memory_mb, shape.gres_per_node), whole)


def has_room(ledger: Ledger, node: str, need: Footprint, jobs: Iterable[Job]) -> bool:
    left = free(ledger, node, jobs)
    is_idle = left["cpu"] == ledger.nodes[node].cpus
    return covers(left, need.on_each) and (is_idle or not need.takes_whole_nodes)


def suits(ledger: Ledger, node: str, shape: Shape) -> bool:
    features = {"", *ledger.nodes[node].features}
    ways = (*shape.constraint.split("|"), *filter(None, [shape.prefer]))
    return any(features.issuperset(way.split("&")) for way in ways) and node != shape.exclude


def servers(ledger: Ledger, shape: Shape, partition: str, need: Footprint) -> set[str]:
    """The nodes in service that could take their part of the job if they were idle."""
    return {
        node
        for node in ledger.members[partition]
        if ledger.is_in_service(node)
        and shape.nodelist in ("", node)
        and suits(ledger, node, shape)
        and covers(capacity(ledger, node), need.on_each)
    }


def check_nodes(ledger: Ledger, job: Job, start: Started) -> Findings:
    shape, nodes = job.spec.shape, [share.node for share in start.shares]
    for share in start.shares:
        where = f"job {job.id} started on {share.node}"
        if not ledger.is_in_service(share.node):
            yield Violation("only nodes in service get work", where)
        if not covers(free(ledger, share.node, ledger.jobs.values()), held(share)):
            yield Violation("no node is overfilled", where)
        is_member = share.node in ledger.members[start.route.partition]
        if not (is_member and suits(ledger, share.node, shape)):
            yield Violation("a job gets what it asked for", where)
    tasks = sum(share.tasks for share in start.shares)
    if not (
        len(set(nodes)) == len(nodes) >= min(shape.min_nodes, shape.tasks or shape.min_nodes)
        and len(nodes) <= (shape.max_nodes or len(nodes))
        and shape.nodelist in ("", *nodes)
        and tasks == (shape.tasks or tasks)
        and all(_is_enough(ledger, shape, share) for share in start.shares)
    ):
        yield Violation("a job gets what it asked for", f"job {job.id} got {start.shares}")


def _is_enough(ledger: Ledger, shape: Shape, share: Share) -> bool:
    """Memory is left out, since the configuration that a scheduler saw may not have counted it."""
    cpus = ledger.nodes[share.node].cpus if shape.exclusive else share.tasks * shape.cpus_per_task
    gres = (*shape.gres_per_node, *((name, n * share.tasks) for name, n in shape.gres_per_task))
    return covers(held(share), counts(max(1, cpus), 0, gres))


def check_reservations(ledger: Ledger, job: Job, start: Started, at: float) -> Findings:
    nodes, route = {share.node for share in start.shares}, start.route
    own = ledger.reservations.get(route.reservation)
    if route.reservation and not (
        own
        and own.active
        and route.user in own.users
        and nodes <= set(expand(own.nodes))
        and ("FLEX" in own.flags or at + start.limit_s <= own.ends_at + _ROUNDING_S)
    ):
        yield Violation("reservations hold", f"job {job.id} does not fit {route.reservation}")
    if not route.reservation:
        for other in ledger.reservations.values():
            if nodes.intersection(expand(other.nodes)) and _meets(other, at, at + start.limit_s):
                yield Violation("reservations hold", f"job {job.id} intrudes on {other.name}")


def _meets(reservation: Reservation, start: float, end: float) -> bool:
    return reservation.starts_at < end and start < reservation.ends_at
