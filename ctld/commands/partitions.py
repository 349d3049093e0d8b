"""`scontrol create|update|delete partition`."""

from collections.abc import Iterable

import attrs

from ctld.commands.configure import require_partitions_unused
from ctld.commands.permissions import Action, require
from ctld.commands.registry import Context, Decision, Refusal, decides
from ctld.model.cluster import Cluster
from ctld.model.config import Configured, Partition
from ctld.model.keys.kinds import parse_name
from ctld.model.keys.lists import edit_nodes
from ctld.model.keys.partition import (
    PARTITION_KEYS,
    check_partition,
    with_one_default,
)
from ctld.model.keys.table import override
from ctld.model.state import State
from protocol import codec


@codec.record
class SetPartition:
    name: str
    settings: tuple[tuple[str, str], ...]  # Keys and values as typed; `Nodes+` is for `Nodes+=`.
    create: bool = False


@codec.record
class DeletePartition:
    name: str


@decides(SetPartition, op="set_partition")
def _set(state: State, command: SetPartition, context: Context) -> Decision:
    require(state, context.caller, Action.MANAGE_PARTITIONS)
    cluster = state.cluster
    if command.create and command.name in cluster.layout.partitions:
        raise Refusal(f"Invalid partition name specified: {command.name} exists already")
    try:
        old = (
            Partition(parse_name(command.name)) if command.create else _find(cluster, command.name)
        )
        new = _changed(cluster, old, command.settings)
    except ValueError as error:
        raise Refusal(str(error)) from None
    partitions = (cluster.layout.partitions | {new.name: new}).values()
    return _put(cluster, with_one_default(partitions, new.name) if new.default else partitions)


@decides(DeletePartition, op="delete_partition")
def _delete(state: State, command: DeletePartition, context: Context) -> Decision:
    require(state, context.caller, Action.MANAGE_PARTITIONS)
    doomed = _find(state.cluster, command.name)
    require_partitions_unused(state, {doomed.name})
    return _put(state.cluster, (p for p in state.cluster.config.partitions if p != doomed))


def _find(cluster: Cluster, name: str) -> Partition:
    if name not in cluster.layout.partitions:
        raise Refusal(f"Invalid partition name specified: there is no {name[:80]}")
    return cluster.layout.partitions[name]


def _changed(cluster: Cluster, old: Partition, settings: Iterable[tuple[str, str]]) -> Partition:
    fields = attrs.asdict(old, recurse=False)
    for key, text in settings:
        if key.lower() in ("nodes", "nodes+", "nodes-"):
            fields["nodes"] = edit_nodes(fields["nodes"], key[5:], text, cluster.layout.position)
        else:
            fields = override(fields, PARTITION_KEYS.read_strictly(key, text))
    new = check_partition(Partition(**fields))
    if new.qos not in ("", old.qos, *cluster.accounts.qos):
        raise ValueError(f"Invalid qos specification: there is no QOS {new.qos}")
    return new


def _put(cluster: Cluster, partitions: Iterable[Partition]) -> Decision:
    config = attrs.evolve(cluster.config, partitions=tuple(partitions))
    return Decision([Configured(config, cluster.config_on_file)] * (config != cluster.config))
