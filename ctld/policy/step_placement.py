"""Where in its job a step runs.

A step holds the CPUs of its tasks, and memory and GPUs only if it names them. So steps run side by
side while the job has room for their tasks, and wait when it has none.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ctld.model.jobs import NO_LIMIT, UNSET, Job, Share, Step
from protocol import hostlist

MAX_TASKS_ON_A_NODE = 512

_NO_CPUS = "More processors requested than permitted"
_NO_NODES = "Requested node configuration is not available"
_NO_MEMORY = "Memory required by task is not available"
_NO_GPUS = "Invalid generic resource (gres) specification"


class StepShape(NamedTuple):
    """A count of 0 means that the user named none."""

    tasks: int = 0
    min_nodes: int = 0
    max_nodes: int = 0
    tasks_per_node: int = 0
    cpus_per_task: int = 0
    mem_per_node: int = 0
    mem_per_cpu: int = 0
    gpus: int = 0
    gpus_per_node: int = 0
    gpus_per_task: int = 0
    nodelist: str = ""
    exclude: str = ""
    relative: int = 0
    overlap: bool = False
    overcommit: bool = False
    whole: bool = False
    within: int = UNSET  # The step whose task asks. Waiting for that one would never end.


class Unplaceable(Exception):
    """The job could not hold the step even if it were idle. The last line is Slurm's text."""


class _Room(NamedTuple):
    node: str
    cpus: int
    memory_mb: int
    gpus: int
    is_idle: bool = True


def gpu_count(share: Share) -> int:
    return sum(count for name, count in share.gres if name.partition(":")[0] == "gpu")


def with_defaults(job: Job, shape: StepShape) -> StepShape:
    """What the step leaves open is as the job asked for it."""
    assert job.run
    asked, job_tasks = job.spec.shape, sum(share.tasks for share in job.run.shares)
    if not shape.cpus_per_task:
        fits = shape.tasks * asked.cpus_per_task <= sum(share.cpus for share in job.run.shares)
        shape = shape._replace(cpus_per_task=(fits and asked.cpus_per_task) or 1)
    if not (shape.tasks or shape.tasks_per_node or _narrows_nodes(shape)):
        shape = shape._replace(tasks=job_tasks)
    if shape.tasks == job_tasks and not (shape.gpus or shape.gpus_per_node or shape.gpus_per_task):
        per_task = gpu_count(Share("", 0, 0, 0, asked.gres_per_task))
        shape = shape._replace(gpus_per_task=per_task)
    return shape


def _narrows_nodes(shape: StepShape) -> bool:
    return bool(shape.min_nodes or shape.nodelist or shape.exclude or shape.relative)


def place(job: Job, shape: StepShape) -> tuple[Share, ...] | None:
    """For a shape `with_defaults`. None if it must wait for other steps to end."""
    assert job.run
    shares = _eligible(job.run.shares, shape)
    rivals = [s for s in job.steps if not (shape.overlap or s.overlaps or s.id == shape.within)]
    try:
        return _fit(shares, _rooms(shares, rivals), shape)
    except Unplaceable:
        _fit(shares, _rooms(shares, ()), shape)
        return None


def _eligible(shares: Sequence[Share], shape: StepShape) -> list[Share]:
    try:
        named, excluded = set(hostlist.expand(shape.nodelist)), set(hostlist.expand(shape.exclude))
    except ValueError as error:
        raise Unplaceable(f"{error}\nInvalid node name specified") from None
    usable = [share for share in shares[shape.relative :] if share.node not in excluded]
    if missing := named - {share.node for share in usable}:
        names = hostlist.fold(sorted(missing, key=hostlist.natural_key))
        raise Unplaceable(f"the step cannot have {names:.200} of this job\n{_NO_NODES}")
    if named and shape.min_nodes <= len(named):
        return [share for share in usable if share.node in named]
    if len(usable) < max(shape.min_nodes, 1):
        wanted = max(shape.min_nodes, 1)
        raise Unplaceable(f"Only allocated {len(usable)} nodes asked for {wanted}\n{_NO_NODES}")
    return usable


def _rooms(shares: Sequence[Share], rivals: Iterable[Step]) -> list[_Room]:
    rooms = {s.node: _Room(s.node, s.cpus, s.memory_mb, gpu_count(s)) for s in shares}
    for held in (share for step in rivals for share in step.shares if share.node in rooms):
        node, cpus, memory_mb, gpus, _ = rooms[held.node]
        left = cpus - held.cpus, memory_mb - held.memory_mb, gpus - gpu_count(held)
        rooms[node] = _Room(node, *left, is_idle=False)
    return list(rooms.values())


def _limits(room: _Room, shape: StepShape) -> dict[str, int]:
    """How many tasks each resource of the node allows, by what to say if that is too few."""
    by_cpus = NO_LIMIT if shape.overcommit and room.cpus > 0 else room.cpus // shape.cpus_per_task
    limits = {_NO_CPUS: min(by_cpus, shape.tasks_per_node or NO_LIMIT, MAX_TASKS_ON_A_NODE)}
    if shape.whole and not room.is_idle:
        limits[_NO_CPUS] = 0
    if shape.mem_per_cpu:
        limits[_NO_MEMORY] = room.memory_mb // (shape.mem_per_cpu * shape.cpus_per_task)
    if shape.mem_per_node > max(room.memory_mb, 0):
        limits[_NO_MEMORY] = 0
    if shape.gpus_per_task:
        limits[_NO_GPUS] = room.gpus // shape.gpus_per_task
    if max(shape.gpus_per_node, shape.gpus > 0) > max(room.gpus, 0):
        limits[_NO_GPUS] = 0
    return limits


def _fit(shares: Sequence[Share], rooms: list[_Room], shape: StepShape) -> tuple[Share, ...]:
    limits = {room.node: _limits(room, shape) for room in rooms}
    capacity = {node: max(0, min(each.values())) for node, each in limits.items()}
    named = set(hostlist.expand(shape.nodelist))
    fewest, most = _node_range(shape, len(rooms), len(named))
    usable = [room for room in rooms if capacity[room.node]]
    # The first nodes that are free, or else the roomiest. Named nodes come before either.
    for order in (usable, sorted(usable, key=lambda r: (-capacity[r.node], -r.gpus))):
        picked = {r.node for r in sorted(order, key=lambda r: r.node not in named)[:most]}
        chosen = [room for room in rooms if room.node in picked]
        tasks = shape.tasks or len(chosen) * (shape.tasks_per_node or 1)
        capacities = [capacity[room.node] for room in chosen]
        has_nodes = len(chosen) >= fewest and len(picked & named) >= min(len(named), most)
        if has_nodes and sum(capacities) >= tasks and sum(r.gpus for r in chosen) >= shape.gpus:
            return _shares(chosen, _layout(shares, capacities, tasks), shape)
    if shape.gpus > sum(room.gpus for room in rooms[:most]):
        raise Unplaceable(f"the job has too few GPUs on the step's nodes\n{_NO_GPUS}")
    tightest = limits[min(capacity, key=capacity.__getitem__)]
    fitting = sum(sorted(capacity.values(), reverse=True)[:most])
    cause = f"the job has room for {fitting} such tasks on {most} of its nodes"
    raise Unplaceable(f"{cause}\n{min(tightest, key=tightest.__getitem__)}")


def _node_range(shape: StepShape, eligible: int, named: int) -> tuple[int, int]:
    most = min(shape.max_nodes or eligible, eligible, shape.tasks or eligible)
    most = min(most, shape.gpus or most)
    if shape.tasks and shape.tasks_per_node and not (shape.min_nodes or named):
        most = min(most, -(-shape.tasks // shape.tasks_per_node))
    fewest = shape.min_nodes or named or (1 if shape.tasks else most)
    return min(fewest, most), most


def _layout(shares: Sequence[Share], capacities: list[int], tasks: int) -> list[int]:
    """A step as large as its job is laid out like it, which SLURM_TASKS_PER_NODE has promised."""
    own = [share.tasks for share in shares]
    is_alike = len(own) == len(capacities) and sum(own) == tasks
    if is_alike and all(0 < count <= most for count, most in zip(own, capacities, strict=True)):
        return own
    return _deal(tasks, capacities)


def _deal(count: int, capacities: Sequence[int]) -> list[int]:
    """As evenly as the capacities allow, with the first nodes taking what is left over."""
    dealt = [0] * len(capacities)
    while count:
        unfilled = [at for at, most in enumerate(capacities) if dealt[at] < most]
        each = max(1, count // len(unfilled))
        for at in unfilled:
            given = min(each, capacities[at] - dealt[at], count)
            dealt[at] += given
            count -= given
    return dealt


def _shares(rooms: list[_Room], layout: list[int], shape: StepShape) -> tuple[Share, ...]:
    shares = []
    spread_gpus = _deal(shape.gpus, [room.gpus for room in rooms])
    for room, tasks, spread in zip(rooms, layout, spread_gpus, strict=True):
        cpus = room.cpus if shape.whole else min(room.cpus, tasks * shape.cpus_per_task)
        gpus = max(spread, shape.gpus_per_node, tasks * shape.gpus_per_task)
        memory_mb = shape.mem_per_node or tasks * shape.cpus_per_task * shape.mem_per_cpu
        shares.append(Share(room.node, tasks, cpus, memory_mb, (("gpu", gpus),) if gpus else ()))
    return tuple(shares)
