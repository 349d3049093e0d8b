"""From what a job asks for to how much of each resource a node must have free."""

from typing import NamedTuple

import numpy as np

from ctld.model.config import Partition
from ctld.model.jobs import UNSET, Amounts, Shape
from ctld.model.layout import CPU, MEMORY, Ints, Layout, gres_totals, partition_cpus


class Rate(NamedTuple):
    """One resource, by its column in the layout."""

    column: int
    per_task: int = 0
    per_node: int = 0
    floor: int = 0

    def amount(self, tasks: int) -> int:
        amount = self.per_node + tasks * self.per_task
        return amount if amount > self.floor else self.floor


class Sizing(NamedTuple):
    rates: tuple[Rate, ...]  # CPU first, then memory.
    whole: tuple[int, ...]  # The resources of which it takes all that a node has.
    fewest_tasks: int  # On one node, like the next.
    most_tasks: int
    memory_per_cpu: int

    def holds(self, free: Ints, node: int, tasks: int) -> bool:
        """For a job that takes no whole resource: whether this one node has room for the tasks."""
        for rate in self.rates:
            amount = rate.amount(tasks)
            if amount and free.item(rate.column, node) < amount:
                return False
        return True

    def task_room(self, free: Ints, capacity: Ints, nodes: Ints | slice) -> Ints:
        """How many tasks each of the nodes can take. Both tables are by resource, then node."""
        room: Ints = free[CPU, nodes]
        for rate in self.rates:
            column, per_task, per_node, floor = rate
            if column == CPU:
                too_little = room < floor if floor else None
                room = np.minimum(room // per_task if per_task > 1 else room, self.most_tasks)
                if too_little is not None:
                    room[too_little] = 0
            elif per_task or per_node or floor:
                have = free[column, nodes]
                if per_task:
                    np.minimum(room, (have - per_node) // per_task, out=room)
                room[have < rate.amount(1)] = 0
        for column in self.whole:
            room[free[column, nodes] < capacity[column, nodes]] = 0
        if self.fewest_tasks > 1:
            room[room < self.fewest_tasks] = 0
        return room


def size(layout: Layout, shape: Shape, partition: Partition, gres_per_node: Amounts) -> Sizing:
    """Every generic resource named must be one of the layout's."""
    on_node, on_task = gres_totals(gres_per_node), gres_totals(shape.gres_per_task)
    node_gpus, task_gpus = on_node.get("gpu", 0), on_task.get("gpu", 0)
    task_cpus = shape.cpus_per_task or shape.cpus_per_gpu * task_gpus or 1
    floor_cpus = max(shape.min_cpus_per_node, shape.cpus_per_gpu * node_gpus)

    per_node, per_cpu = memory_asked(layout, shape, partition)
    per_gpu = max(0, shape.mem_per_gpu)
    if most := partition.max_mem_per_cpu or layout.config.max_mem_per_cpu:
        # More memory than a CPU may have is paid for in CPUs.
        times = max(1, ceil_div(per_cpu, most))
        task_cpus, per_cpu = task_cpus * times, ceil_div(per_cpu, times)
        floor_cpus = max(floor_cpus, ceil_div(per_node, most))

    rates = [
        Rate(CPU, task_cpus, 0, floor_cpus),
        Rate(
            MEMORY,
            per_cpu * task_cpus + per_gpu * task_gpus,
            per_node + per_gpu * node_gpus,
            per_cpu * floor_cpus,
        ),
    ]
    for name in on_node | on_task:
        rates.append(Rate(layout.column[name], on_task.get(name, 0), on_node.get(name, 0)))
    if column := layout.column.get(partition_cpus(partition.name)):
        rates.append(Rate(column, task_cpus, 0, floor_cpus))

    exclusive = shape.exclusive or partition.exclusive or layout.config.whole_nodes
    whole = (CPU,) * exclusive + (MEMORY,) * (shape.mem_per_node == 0 or shape.mem_per_cpu == 0)
    if shape.tasks:
        return Sizing(tuple(rates), whole, 1, shape.tasks_per_node or shape.tasks, per_cpu)
    each = shape.tasks_per_node or 1
    return Sizing(tuple(rates), whole, each, each, per_cpu)


def names_memory(shape: Shape) -> bool:
    return (shape.mem_per_node, shape.mem_per_cpu, shape.mem_per_gpu) != (UNSET, UNSET, UNSET)


def memory_asked(layout: Layout, shape: Shape, partition: Partition) -> tuple[int, int]:
    """For each node and for each CPU. With no default set, a job that names none reserves none."""
    if names_memory(shape):
        return max(0, shape.mem_per_node), max(0, shape.mem_per_cpu)
    setter = partition if partition.def_mem_per_node or partition.def_mem_per_cpu else layout.config
    return (0, setter.def_mem_per_cpu) if setter.def_mem_per_cpu else (setter.def_mem_per_node, 0)


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
