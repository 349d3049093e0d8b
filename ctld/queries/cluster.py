"""Nodes, partitions, licences and settings, for sinfo, `scontrol show` and sdiag."""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import attrs
import numpy as np

from ctld.commands.registry import Refusal
from ctld.model.cluster import Cluster
from ctld.model.config import Partition
from ctld.model.jobs import NO_LIMIT, Amounts
from ctld.model.keys.cluster import describe
from ctld.model.layout import CPU, MEMORY, Ints, Layout, gres_totals
from ctld.model.nodes import NodeStatus
from ctld.queries.job_columns import amounts_text, tres_text
from ctld.queries.paging import in_pages
from ctld.queries.registry import Pages, View, answers
from protocol import hostlist
from protocol.codec import record
from protocol.version import SLURM_VERSION, VERSION

_KINDS_IN_A_PAGE = 300
_STATUS_SHOWN = NodeStatus._fields.index("incarnation")  # The rest differs from agent to agent.


@record
class ListNodes:
    nodes: str = ""
    cpus_only: bool = False  # Use of memory and generic resources is left out, so more are alike.


@answers(ListNodes, "nodes")
def _list_nodes(view: View, query: ListNodes) -> Pages:
    """Nodes about which all is the same share one record, which lists their `names`."""
    cluster = view.state.cluster
    layout = cluster.layout
    try:
        names = dict.fromkeys(hostlist.expand(query.nodes)) if query.nodes else layout.groups
    except ValueError as error:
        raise Refusal(str(error), "invalid") from None
    known = [name for name in names if name in layout.index]
    chosen = np.array([layout.index[name] for name in known], np.int64)
    used = layout.capacity[:, chosen] - cluster.holdings.free[:, chosen]
    if query.cpus_only:
        used[MEMORY:] = 0
    flags = _flags(cluster)
    alike: dict[tuple[Any, ...], list[str]] = {}
    keys = zip(
        map(id, map(layout.groups.__getitem__, known)),
        [cluster.node_status[name][:_STATUS_SHOWN] for name in known],
        zip(*used.tolist(), strict=True),
        _partitions_of(layout, chosen),
        [flags.get(name, ()) for name in known],
        strict=True,
    )
    for name, key in zip(known, keys, strict=True):
        alike.setdefault(key, []).append(name)
    records = (
        _describe_nodes(layout, members, NodeStatus(*status), *rest)
        for (_, status, *rest), members in alike.items()
    )
    return Pages(in_pages(records, _KINDS_IN_A_PAGE))


def _partitions_of(layout: Layout, nodes: Ints) -> list[tuple[str, ...]]:
    found: list[tuple[str, ...]] = [()] * len(nodes)
    for name, members in layout.members.items():
        for at in np.flatnonzero(members[nodes]).tolist():
            found[at] += (name,)
    return found


def _flags(cluster: Cluster) -> dict[str, tuple[str, ...]]:
    """Those of a node's flags that come from its jobs and reservations."""
    flags: dict[str, tuple[str, ...]] = {}
    for flag, name in dict.fromkeys(_flagged(cluster)):
        flags[name] = (*flags.get(name, ()), flag)
    return flags


def _flagged(cluster: Cluster) -> Iterator[tuple[str, str]]:
    for run in cluster.runs.values():
        if run.stop:
            yield from (("COMPLETING", share.node) for share in run.shares)
    for reservation in cluster.reservations.values():
        if reservation.active:
            for name in hostlist.expand(reservation.nodes):
                if "MAINT" in reservation.flags:
                    yield "MAINTENANCE", name
                yield "RESERVED", name


def _describe_nodes(
    layout: Layout,
    names: list[str],
    status: NodeStatus,
    used: tuple[int, ...],
    partitions: tuple[str, ...],
    flags: tuple[str, ...],
) -> dict[str, object]:
    group = layout.groups[names[0]]
    held = dict(zip(layout.resources, used, strict=True))
    drain = ("DRAIN",) if status.drain else ()
    silence = () if status.responding else ("NOT_RESPONDING",)
    capacity = _tres(group.cpus, group.memory_mb, gres_totals(group.gres).items())
    return {
        "names": names,
        "state": _base_state(status, used[CPU], group.cpus),
        "state_flags": sorted((*drain, *flags)) + list(silence),
        "partitions": partitions,
        "cpus": group.cpus,
        "sockets": group.sockets,
        "cores": group.cores_per_socket,
        "threads": group.threads_per_core,
        "real_memory": group.memory_mb,
        "temporary_disk": group.tmp_disk_mb,
        "weight": group.weight,
        "features": ",".join(group.features),
        "gres": amounts_text(group.gres),
        "gres_used": amounts_text(tuple((name, held[name]) for name, _ in group.gres)),
        "alloc_cpus": used[CPU],
        "alloc_memory": used[MEMORY],
        "tres": tres_text((*capacity, ("billing", group.cpus))),
        "tres_used": tres_text(_tres(used[CPU], used[MEMORY], list(held.items())[2:])),
        "reason": status.reason,
        "reason_uid": status.reason_uid,
        "reason_changed_at": int(status.reason_at) if status.reason else 0,
    }


def _base_state(status: NodeStatus, used_cpus: int, cpus: int) -> str:
    if status.down:
        return "DOWN"
    if used_cpus:
        return "MIXED" if used_cpus < cpus else "ALLOCATED"
    return "IDLE" if status.responding else "UNKNOWN"


def _tres(cpus: int, memory_mb: int, gres: Iterable[tuple[str, int]]) -> Amounts:
    amounts = (("cpu", cpus), ("mem", memory_mb), *((f"gres/{name}", n) for name, n in gres))
    return tuple(amount for amount in amounts if amount[1])


@record
class ListPartitions:
    pass


@answers(ListPartitions, "partitions")
def _list_partitions(view: View, query: ListPartitions) -> list[dict[str, object]]:
    """In the order of the configuration. A limit that is not set is None."""
    return [_describe_partition(view, each) for each in view.state.cluster.config.partitions]


def _describe_partition(view: View, partition: Partition) -> dict[str, object]:
    cluster, caller = view.state.cluster, view.caller
    members = cluster.layout.members[partition.name]
    cpus, memory_mb, *gres = cluster.layout.capacity[:, members].sum(axis=1).tolist()
    count = int(members.sum())
    tres = _tres(cpus, memory_mb, zip(cluster.layout.resources[2:], gres, strict=True))
    is_open = not partition.allow_groups or not set(partition.allow_groups).isdisjoint(
        caller.groups
    )
    settings = attrs.asdict(partition)
    return {name: None if value == NO_LIMIT else value for name, value in settings.items()} | {
        "preempt_mode": partition.preempt_mode or cluster.config.preempt_mode,
        "total_cpus": cpus,
        "total_nodes": count,
        "tres": tres_text((*tres, ("node", count), ("billing", cpus))) if count else "",
        "is_listed": caller.owns_cluster or (is_open and not partition.hidden),
    }


@record
class ListLicenses:
    pass


@answers(ListLicenses, "licenses")
def _list_licenses(view: View, query: ListLicenses) -> list[tuple[str, int, int]]:
    """The name, total and use of each."""
    cluster = view.state.cluster
    used = cluster.licenses_used
    return [(name, n, used.get(f"license/{name}", 0)) for name, n in cluster.config.licenses]


@record
class ShowConfig:
    pass


@answers(ShowConfig, "config")
def _show_config(view: View, query: ShowConfig) -> dict[str, object]:
    facts = {
        "CTLD_VERSION": VERSION,
        "NEXT_JOB_ID": str(view.state.next_job_id),
        "SLURM_VERSION": SLURM_VERSION,
    }
    return {"now": view.now, "settings": describe(view.state.cluster.config) | facts}


@record
class Ping:
    pass


@answers(Ping, "ping")
def _ping(view: View, query: Ping) -> dict[str, object]:
    cluster = view.state.cluster.config.cluster_name
    return {"cluster": cluster, "version": VERSION, "now": view.now, "seq": view.state.seq}


@record
class ShowDiagnostics:
    pass


@answers(ShowDiagnostics, "diagnostics")
def _show_diagnostics(view: View, query: ShowDiagnostics) -> dict[str, float]:
    state = view.state
    runs = state.cluster.runs
    running = operator.countOf(map(operator.attrgetter("suspended_at"), runs.values()), None)
    return view.diagnostics | {
        "now": view.now,
        "seq": state.seq,
        "jobs_pending": state.job_count - len(runs),
        "jobs_running": running,
        "jobs_suspended": len(runs) - running,
        "queue_length": state.cluster.queue.live_rows,
    }
