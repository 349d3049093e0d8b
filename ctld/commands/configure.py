"""Puts the file's configuration in force, at every start and on `scontrol reconfigure`.

What an administrator has changed since the file was last read stays, unless the file's own
value for it has changed too.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import attrs

from ctld.commands.nodes import change_nodes, without
from ctld.commands.registry import Context, Decision, Refusal, decides
from ctld.model.cluster import Cluster
from ctld.model.config import Config, Configured, Partition
from ctld.model.events import Event
from ctld.model.keys.partition import with_one_default
from ctld.model.nodes import NodeStatus
from ctld.model.state import State
from protocol import codec, hostlist


@codec.record
class Configure:
    config: Config


@decides(Configure)
def _configure(state: State, command: Configure, context: Context) -> Decision:
    cluster, on_file = state.cluster, command.config
    if on_file == cluster.config_on_file:
        return Decision()
    nodes = {name for group in on_file.nodes for name in hostlist.expand(group.names)}
    config = attrs.evolve(
        _merge(cluster.config_on_file, cluster.config, on_file),
        partitions=_merge_partitions(cluster, on_file, nodes),
    )
    _require_nodes_unused(cluster, cluster.layout.groups.keys() - nodes)
    kept = {partition.name for partition in config.partitions}
    require_partitions_unused(state, cluster.layout.partitions.keys() - kept)
    changes = _follow_service_lines(state, cluster.config_on_file, on_file, context)
    return Decision(itertools.chain([Configured(config, on_file)], changes))


def _merge[T: (Config, Partition)](was_on_file: T, in_force: T, on_file: T) -> T:
    changes: dict[str, Any] = {
        name: value
        for name, value in attrs.asdict(on_file, recurse=False).items()
        if value != getattr(was_on_file, name)
    }
    return attrs.evolve(in_force, **changes)


def _merge_partitions(cluster: Cluster, on_file: Config, nodes: set[str]) -> tuple[Partition, ...]:
    were_on_file = {each.name: each for each in cluster.config_on_file.partitions}
    in_force = cluster.layout.partitions
    merged = {}
    for partition in on_file.partitions:
        was = were_on_file.get(partition.name)
        if was and partition.name in in_force:
            merged[partition.name] = _merge(was, in_force[partition.name], partition)
        elif was != partition:  # One that scontrol has deleted returns only if its line changes.
            merged[partition.name] = partition
    for name, created in in_force.items():
        if name not in were_on_file:
            merged.setdefault(name, created)
    default = _default(on_file)
    if default == _default(cluster.config_on_file) and _default(cluster.config) in merged:
        default = _default(cluster.config)
    return with_one_default((_within(each, nodes) for each in merged.values()), default)


def _default(config: Config) -> str:
    return next((each.name for each in config.partitions if each.default), "")


def _within(partition: Partition, nodes: set[str]) -> Partition:
    members = filter(nodes.__contains__, hostlist.expand(partition.nodes))
    return attrs.evolve(partition, nodes=hostlist.fold(members))


def _require_nodes_unused(cluster: Cluster, removed: set[str]) -> None:
    if not removed:
        return
    for job_id, run in cluster.runs.items():
        for share in run.shares:
            if share.node in removed:
                raise Refusal(f"node {share.node} cannot be removed while job {job_id} runs on it")
    for name, reservation in cluster.reservations.items():
        if held := removed.intersection(hostlist.expand(reservation.nodes)):
            raise Refusal(f"node {min(held)} cannot be removed while it is in reservation {name}")


def require_partitions_unused(state: State, removed: set[str]) -> None:
    if not removed:
        return
    for job in state.jobs.values():
        if used := removed.intersection(job.spec.terms.partitions):
            raise Refusal(f"Partition is in use: {min(used)} has job {job.id}, so it must stay")
    for name, reservation in state.cluster.reservations.items():
        if reservation.partition in removed:
            raise Refusal(f"Partition is in use: {reservation.partition} has reservation {name}")


def _follow_service_lines(
    state: State, was_on_file: Config, on_file: Config, context: Context
) -> Iterator[Event]:
    """Acts on the lines that take nodes out of service, where those have changed."""
    before, after = _out_of_service(was_on_file), _out_of_service(on_file)

    def change(name: str, status: NodeStatus) -> NodeStatus:
        if name not in after:
            is_ours = status.reason == before[name][1]  # Nobody has given another reason since.
            return without(status, drain=is_ours, down=is_ours)
        kind, reason = after[name]
        status = status._replace(drain=kind == "DRAIN", down=kind == "DOWN", down_for_silence=False)
        return status._replace(reason=reason, reason_uid=context.caller.uid, reason_at=context.now)

    changed = [name for name in before | after if before.get(name) != after.get(name)]
    yield from change_nodes(state, changed, change)


def _out_of_service(config: Config) -> dict[str, tuple[str, str]]:
    lines = config.out_of_service
    return {name: (kind, why) for nodes, kind, why in lines for name in hostlist.expand(nodes)}
