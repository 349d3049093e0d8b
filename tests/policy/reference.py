"""The scheduling rules again, as plainly as they can be put: no arrays, caches or shortcuts.

It covers jobs that want so many CPUs and so much memory on each of so many nodes, with one
feature or a list of nodes, under limits on a QOS's CPUs and on a user's jobs.
"""

import math
from typing import NamedTuple

from protocol import hostlist


class Want(NamedTuple):
    job_id: int
    user: str
    qos: str
    partition: str
    shape: object
    limit_s: int
    priority: int
    ticket: int


class Booking(NamedTuple):
    want: Want
    nodes: tuple
    start: float
    end: float


def ranked(state, now):
    cluster, weights = state.cluster, state.cluster.config.priority
    partitions = {each.name: each for each in cluster.config.partitions}
    qos = cluster.accounts.qos
    wants = []
    for job in state.jobs.values():
        terms = job.spec.terms
        for partition in sorted(terms.partitions) if not job.run else ():
            for name in terms.qos:
                total = weights.weight_age * min(1, (now - job.submitted_at) / weights.max_age_s)
                total += (
                    weights.weight_qos * qos[name].priority / max(q.priority for q in qos.values())
                )
                total += weights.weight_partition * partitions[partition].job_factor / 10
                priority = max(1, math.floor(total - terms.nice + 1e-6))
                wants.append(
                    Want(
                        job.id,
                        terms.user,
                        name,
                        partition,
                        job.spec.shape,
                        terms.limit_s,
                        priority,
                        job.id,
                    )
                )
    return sorted(
        wants,
        key=lambda w: (-partitions[w.partition].tier, -w.priority, w.ticket, -qos[w.qos].priority),
    )


class Plain:
    def __init__(self, state, now):
        self.state, self.now = state, now
        config = state.cluster.config
        self.groups = {name: each for each in config.nodes for name in hostlist.expand(each.names)}
        self.members = {each.name: hostlist.expand(each.nodes) for each in config.partitions}
        self.bookings = []
        for job_id, run in state.cluster.runs.items():
            shape, route = state.jobs[job_id].spec.shape, run.route
            want = Want(job_id, route.user, route.qos, route.partition, shape, run.limit_s, 0, 0)
            nodes = tuple(share.node for share in run.shares)
            self.bookings.append(Booking(want, nodes, now, run.started_at + run.limit_s))

    def could_use(self, want):
        shape = want.shape
        able = [
            name
            for name, node in self.groups.items()
            if name in self.members[want.partition]
            and self.state.cluster.node_status[name].takes_work
            and node.cpus >= shape.cpus_per_task
            and node.memory_mb >= shape.mem_per_node
            and shape.constraint in ("", *node.features)
            and (not shape.nodelist or name in hostlist.expand(shape.nodelist))
        ]
        return sorted(able, key=lambda name: self.preference(self.groups[name]))

    @staticmethod
    def preference(node):
        return node.weight, node.memory_mb, len(node.features), node.cpus

    def has_room(self, name, want, start, end):
        here = [each for each in self.bookings if name in each.nodes]
        for moment in [start, *(each.start for each in here if start < each.start < end)]:
            shapes = [want.shape, *(b.want.shape for b in here if b.start <= moment < b.end)]
            if sum(shape.cpus_per_task for shape in shapes) > self.groups[name].cpus:
                return False
            if sum(shape.mem_per_node for shape in shapes) > self.groups[name].memory_mb:
                return False
        return True

    def within_limits(self, want):
        """Beside the jobs that run, or are planned to start."""
        rivals = [want, *(b.want for b in self.bookings if b.want.qos == want.qos)]
        used = {
            "GrpTRES": sum(each.shape.cpus_per_task * each.shape.min_nodes for each in rivals),
            "MaxJobsPerUser": sum(each.user == want.user for each in rivals),
        }
        limits = self.state.cluster.accounts.qos[want.qos].limits
        return all(used[name] <= most for name, _, most in limits)

    def book(self, want, nodes, start):
        end = start + want.limit_s
        roomy = [name for name in nodes if self.has_room(name, want, start, end)]
        if len(roomy) < want.shape.min_nodes:
            return False
        chosen = sorted(roomy[: want.shape.min_nodes], key=list(self.groups).index)
        self.bookings.append(Booking(want, tuple(chosen), start, end))
        return True

    def is_booked(self, want):
        return any(each.want.job_id == want.job_id for each in self.bookings)

    def main_pass(self):
        known, kept = len(self.bookings), set()
        for want in ranked(self.state, self.now):
            nodes = self.could_use(want)
            if self.is_booked(want) or len(nodes) < want.shape.min_nodes:
                continue
            free = [name for name in nodes if name not in kept]
            if self.within_limits(want) and not self.book(want, free, self.now):
                kept.update(nodes)
        return self.bookings[known:]

    def backfill_pass(self):
        known = len(self.bookings)
        depth = dict.fromkeys(self.members, self.state.cluster.config.reserve_depth)
        for want in ranked(self.state, self.now):
            nodes = self.could_use(want)
            if self.is_booked(want) or len(nodes) < want.shape.min_nodes:
                continue
            if self.within_limits(want) and self.book(want, nodes, self.now):
                continue
            if depth[want.partition] and self.within_limits(want):
                depth[want.partition] -= 1
                assert any(
                    self.book(want, nodes, end) for end in sorted({b.end for b in self.bookings})
                )
        return self.bookings[known:]
