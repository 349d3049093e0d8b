"""What a shape needs of one partition: which nodes, how many, and how much of each."""

import functools
from typing import NamedTuple

import attrs
import numpy as np

from ctld.model.config import Partition
from ctld.model.jobs import Amounts, Shape
from ctld.model.layout import CPU, MEMORY, Ints, Layout, Mask, partition_cpus
from ctld.model.limits import counts_of
from ctld.policy import constraint
from ctld.policy.sizing import Rate, Sizing, ceil_div, size
from ctld.policy.tres import partition_totals, totals
from protocol import hostlist

NEEDS_KEPT = 1 << 18


@attrs.frozen(eq=False)
class Reach:
    """A set of nodes, in placement order. Needs that can use the same ones share it."""

    nodes: Ints
    kind_counts: tuple[int, ...]
    # The same nodes, in a form that is quicker to search, unless it would take more memory.
    mask: Mask | None = None

    def among(self, marked: Mask) -> Ints:
        """Those of its nodes that are marked."""
        if self.mask is None:
            return self.nodes[marked[self.nodes]]
        return (self.mask & marked).nonzero()[0]

    def lies_within(self, marked: Mask) -> bool:
        both = marked[self.nodes] if self.mask is None else self.mask & marked
        return bool(np.count_nonzero(both) == len(self.nodes))

    def first_among(self, marked: Mask) -> int | None:
        if len(self.nodes) and marked.item(node := self.nodes.item(0)):
            return node
        if self.mask is None:
            found = self.among(marked)
            return found.item(0) if len(found) else None
        both = self.mask & marked
        return node if both.item(node := int(both.argmax())) else None


class Choice(NamedTuple):
    """One way to meet the features asked for."""

    reach: Reach
    quotas: tuple[tuple[Mask, int], ...]  # By kind of node.
    disjoint: bool
    min_nodes: int
    prefers_one_node: bool = False  # Most do, and the first node with room is then the answer.


@attrs.frozen(eq=False)
class Need:
    shape: Shape
    partition: Partition
    sizing: Sizing
    reach: Reach
    choices: tuple[Choice, ...] = ()  # In the order in which they are tried.
    required: tuple[int, ...] = ()
    max_nodes: int = 1
    gres_per_node: Amounts = ()
    least: Amounts = ()  # The smallest TRES that it could get.
    least_nodes: int = 0
    least_cpus: int = 0
    impossible: str = ""


class Pool(NamedTuple):
    """The nodes to choose from, before features and size are considered."""

    partition: str
    reserved: str | None
    only: str = ""
    exclude: str = ""


class _Impossible(Exception):
    pass


_NOWHERE = Reach(np.zeros(0, np.int64), ())
_NO_SIZE = Sizing((Rate(CPU, 1), Rate(MEMORY)), (), 1, 1, 0)


@functools.lru_cache(maxsize=NEEDS_KEPT)
def need_of(layout: Layout, shape: Shape, partition_name: str, reserved: str | None) -> Need:
    """`reserved` is the host list of the reservation that the job would run in."""
    partition = layout.partitions.get(partition_name) or Partition(partition_name)
    try:
        _check_names(layout, shape, partition)
        if not shape.gres_per_job:
            return _need(layout, shape, partition, reserved, shape.gres_per_node)
        return _need_with_job_gres(layout, shape, partition, reserved)
    except _Impossible as cause:
        return Need(shape, partition, _NO_SIZE, _NOWHERE, impossible=str(cause))


def _check_names(layout: Layout, shape: Shape, partition: Partition) -> None:
    if partition.name not in layout.partitions:
        raise _Impossible(f"there is no partition {partition.name}")
    for name, _ in shape.gres_per_node + shape.gres_per_task + shape.gres_per_job:
        if name not in layout.gres_names:
            raise _Impossible(f"no node has the generic resource {name}")
    for name, count in shape.licenses:
        if count > (owned := dict(layout.config.licenses).get(name, 0)):
            raise _Impossible(f"it asks for {count} of the licence {name}, and there are {owned}")


def _need_with_job_gres(
    layout: Layout, shape: Shape, partition: Partition, reserved: str | None
) -> Need:
    """A total for the whole job is spread evenly over the fewest nodes that can hold it."""
    for name, count in shape.gres_per_job:
        if count > (owned := partition_totals(layout, partition.name)[f"gres/{name}"]):
            raise _Impossible(
                f"it needs {count} {name}, and partition {partition.name} has {owned}"
            )
    most = min(count for _, count in shape.gres_per_job)
    most = min(most, shape.max_nodes or shape.min_nodes or most, shape.tasks or most)
    cause = _Impossible("it asks for more nodes than it has generic resources to put on them")
    for nodes in range(shape.min_nodes or 1, min(most, len(layout.names)) + 1):
        each = tuple((name, ceil_div(count, nodes)) for name, count in shape.gres_per_job)
        fixed = shape._replace(min_nodes=nodes, max_nodes=nodes)
        try:
            return _need(layout, fixed, partition, reserved, shape.gres_per_node + each)
        except _Impossible as error:
            cause = error
    raise cause


def _need(
    layout: Layout, shape: Shape, partition: Partition, reserved: str | None, gres: Amounts
) -> Need:
    sizing = size(layout, shape, partition, gres)
    most_memory = partition.max_mem_per_node or layout.config.max_mem_per_node
    if most_memory and sizing.rates[MEMORY].amount(sizing.fewest_tasks) > most_memory:
        raise _Impossible(f"a job may have {most_memory}M on a node at most (MaxMemPerNode)")
    room = sizing.task_room(layout.kind_capacity, layout.kind_capacity, slice(None)).tolist()
    pool, required = _pool(layout, shape, Pool(partition.name, reserved, "", shape.exclude), room)
    min_nodes = shape.min_nodes or partition.min_nodes
    asked_nodes = max(min(min_nodes, shape.tasks or min_nodes), len(required), 1)

    ways = constraint.parse(shape.prefer).alternatives if shape.prefer else ()
    choices, causes = [], []
    for way in ways + constraint.parse(shape.constraint).alternatives:
        try:
            choices.append(_choice(layout, shape, pool, way, room, asked_nodes, required))
        except _Impossible as error:
            causes.append(error)
    if not choices:
        raise _Impossible(_why_none(layout, pool, shape, sizing) or causes[-1])

    fewest = min(choice.min_nodes for choice in choices)
    most = _max_nodes(shape) or max(choice.min_nodes for choice in choices)
    reach = choices[0].reach
    if len(choices) > 1:
        counts = zip(*(choice.reach.kind_counts for choice in choices), strict=True)
        reach = _reach(layout, pool, tuple(any(each) for each in counts))
    if not layout.config.counts_memory:
        sizing = sizing._replace(
            rates=(sizing.rates[CPU], Rate(MEMORY), *sizing.rates[2:]),
            whole=tuple(column for column in sizing.whole if column != MEMORY),
            memory_per_cpu=0,
        )
    if not (required or sizing.whole or is_ranged(shape)) and shape.tasks <= sizing.most_tasks:
        choices = [c._replace(prefers_one_node=c.min_nodes == 1 and not c.quotas) for c in choices]
    most = max(fewest, min(most, partition.max_nodes))
    least = _least(layout, shape, partition, sizing, reach, fewest)
    smallest = least, fewest, counts_of(least)["cpu"]
    return Need(shape, partition, sizing, reach, tuple(choices), required, most, gres, *smallest)


def is_ranged(shape: Shape) -> bool:
    """A range of node counts gets as many as can be had."""
    return shape.max_nodes > shape.min_nodes > 0


def _max_nodes(shape: Shape) -> int:
    """0 if nothing says."""
    asked = shape.max_nodes or shape.min_nodes
    return min(asked, shape.tasks) if asked and shape.tasks else asked or shape.tasks


def _pool(
    layout: Layout, shape: Shape, pool: Pool, room: list[int]
) -> tuple[Pool, tuple[int, ...]]:
    """Apply -w. Nodes that can serve the job by themselves are all that it may wait for."""
    if not shape.nodelist:
        return pool, ()
    names = list(dict.fromkeys(hostlist.expand(shape.nodelist)))
    members = pool_mask(layout, pool)
    for name in names:
        if name not in layout.index or not members[layout.index[name]]:
            raise _Impossible(f"node {name} is excluded, or is not in {_described(pool)}")
    named = pool._replace(only=shape.nodelist)
    if len(names) > (_max_nodes(shape) or len(names)):
        return named, ()
    required = tuple(layout.index[name] for name in names)
    tasks = sum(room[layout.kind[node]] for node in required)
    return named if tasks >= shape.tasks and len(names) >= shape.min_nodes else pool, required


def _choice(
    layout: Layout,
    shape: Shape,
    pool: Pool,
    way: constraint.Alternative,
    room: list[int],
    asked_nodes: int,
    required: tuple[int, ...],
) -> Choice:
    featured = kinds_with(layout, way.every_node).tolist()
    reach = _reach(
        layout, pool, tuple(has and fits > 0 for has, fits in zip(featured, room, strict=True))
    )
    for node in required:
        if not reach.kind_counts[layout.kind[node]]:
            raise _Impossible(f"node {layout.names[node]} lacks the features or the size asked for")
    quotas = tuple((kinds_with(layout, each), count) for each, count in way.quotas)
    for kinds, count in quotas:
        if count > (have := int(np.dot(kinds, reach.kind_counts))):
            raise _Impossible(
                f"the constraint wants {count} of its nodes to have a feature, and only {have} can"
            )
    counts = [count for _, count in quotas]
    nodes = max(asked_nodes, sum(counts) if way.disjoint else max(counts, default=0))
    nodes = max(nodes, _nodes_for_tasks(shape.tasks, room, reach, pool))
    if nodes > len(reach.nodes):
        raise _Impossible(
            f"it needs {nodes} nodes, and {len(reach.nodes)} in {_described(pool)} can serve it"
        )
    if nodes > (_max_nodes(shape) or nodes):
        raise _Impossible(
            f"it would take {nodes} nodes, and it asks for {_max_nodes(shape)} at most"
        )
    return Choice(reach, quotas, way.disjoint, nodes)


def _nodes_for_tasks(tasks: int, room: list[int], reach: Reach, pool: Pool) -> int:
    nodes, left = 0, tasks
    for fits, count in sorted(zip(room, reach.kind_counts, strict=True), reverse=True):
        if left > 0 and count:
            taken = min(count, ceil_div(left, fits))
            nodes, left = nodes + taken, left - taken * fits
    if left > 0:
        raise _Impossible(
            f"it has {tasks} tasks, and all of {_described(pool)} can hold {tasks - left}"
        )
    return nodes


def _least(
    layout: Layout, shape: Shape, partition: Partition, sizing: Sizing, reach: Reach, nodes: int
) -> Amounts:
    tasks = shape.tasks or nodes * sizing.fewest_tasks
    amounts = [
        max(nodes * rate.floor, nodes * rate.per_node + tasks * rate.per_task)
        for rate in sizing.rates[:2]
    ]
    for column in sizing.whole:
        smallest = layout.kind_capacity[column, np.flatnonzero(reach.kind_counts)].min()
        amounts[column] = max(amounts[column], nodes * int(smallest))
    gres = [(name, count * nodes) for name, count in shape.gres_per_node]
    gres += [(name, count * tasks) for name, count in shape.gres_per_task]
    cpus, memory_mb = amounts
    return totals(
        layout, partition.name, nodes, cpus, memory_mb, (*gres, *shape.gres_per_job), shape.licenses
    )


def _why_none(layout: Layout, pool: Pool, shape: Shape, sizing: Sizing) -> str:
    """The one requirement that no node meets, if it is that simple."""
    kinds = np.unique(layout.kind[pool_mask(layout, pool)])
    if not len(kinds):
        return f"{_described(pool)} has no nodes that it may use"
    where = f"in {_described(pool)}" + (f" among {pool.only}" if pool.only else "")
    for rate in sizing.rates:
        wanted, most = (
            rate.amount(sizing.fewest_tasks),
            layout.kind_capacity[rate.column, kinds].max(),
        )
        if wanted > most and layout.resources[rate.column] == partition_cpus(pool.partition):
            return f"it needs {wanted} CPUs on a node, and MaxCPUsPerNode {where} is {most}"
        if wanted > most:
            unit = {CPU: " CPUs", MEMORY: "M of memory"}.get(rate.column)
            unit = unit or f" {layout.resources[rate.column]}"
            owned = f"{most}M" if rate.column == MEMORY else most
            return f"it needs {wanted}{unit} on a node, and the most {where} is {owned}"
    ways = constraint.parse(shape.constraint).alternatives
    if not any(kinds_with(layout, way.every_node)[kinds].any() for way in ways):
        return f"no node {where} has the features {shape.constraint}"
    return ""


def _described(pool: Pool) -> str:
    return f"partition {pool.partition}" + ("" if pool.reserved is None else " and the reservation")


@functools.lru_cache(maxsize=4096)
def kinds_with(layout: Layout, expression: constraint.Expression) -> Mask:
    none = np.zeros(layout.kind_capacity.shape[1], bool)
    found: Mask = none | constraint.holds(expression, lambda f: layout.kind_features.get(f, none))
    return found


@functools.lru_cache(maxsize=256)
def pool_mask(layout: Layout, pool: Pool) -> Mask:
    mask = layout.members[pool.partition] & ~layout.mask(pool.exclude)
    if pool.reserved is not None:
        mask &= layout.mask(pool.reserved)
    return mask & layout.mask(pool.only) if pool.only else mask


@functools.lru_cache(maxsize=1 << 15)
def _reach(layout: Layout, pool: Pool, kinds: tuple[bool, ...]) -> Reach:
    mask = pool_mask(layout, pool) & np.array(kinds, bool)[layout.kind]
    nodes = np.flatnonzero(mask)
    counts = np.bincount(layout.kind[nodes], minlength=len(kinds)).tolist()
    return Reach(nodes, tuple(counts), mask if nodes.nbytes >= mask.nbytes else None)
