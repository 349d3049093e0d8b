"""`scontrol show node|partition|licenses|config` and `scontrol ping`."""

import os
lazy from typing import Any

from protocol import hostlist
from protocol.values import format_duration

from .. import connection, node_list
from ..display import instant, or_null, user_name
from ..running import Failure, escape, report
from .records import print_records
lazy from ..jsonout import print_json
lazy from ..options import Values

_PING_PATIENCE_S = 2.0


def show_nodes(words: list[str], options: Values) -> int:
    wanted = ",".join(words)
    nodes = node_list.each_node(node_list.fetch_kinds(wanted))
    if options.get("json"):
        node_list.print_nodes_json(nodes)
    else:
        print_records(map(_node_lines, nodes), options)
    return _check_found("Node", hostlist.expand(wanted), nodes)


def _node_lines(node: node_list.Node) -> list[str]:
    features = or_null(node["features"])
    lines = [
        f"NodeName={node['name']} CoresPerSocket={node['cores']} ",
        f"CPUAlloc={node['alloc_cpus']} CPUEfctv={node['cpus']} CPUTot={node['cpus']} CPULoad=N/A",
        f"AvailableFeatures={features}",
        f"ActiveFeatures={features}",
        f"Gres={or_null(node['gres'])}",
        f"NodeAddr={node['name']} NodeHostName={node['name']}",
        f"RealMemory={node['real_memory']} AllocMem={node['alloc_memory']} FreeMem=N/A"
        f" Sockets={node['sockets']} Boards=1",
        f"State={'+'.join([node['state'], *node['state_flags']])} ThreadsPerCore={node['threads']}"
        f" TmpDisk={node['temporary_disk']} Weight={node['weight']} Owner=N/A MCS_label=N/A",
        f"Partitions={','.join(node['partitions'])} ",
        f"CfgTRES={node['tres']}",
        f"AllocTRES={node['tres_used']}",
    ]
    if node["reason"]:
        signature = f"{user_name(node['reason_uid'])}@{instant(node['reason_changed_at'])}"
        lines.append(f"Reason={node['reason']} [{signature}]")
    return lines


def show_partitions(words: list[str], options: Values) -> int:
    partitions = [
        each
        for each in connection.call("partitions")
        if (each["name"] in words if words else each["is_listed"] or "all" in options)
    ]
    if options.get("json"):
        _print_json(partitions=[_partition_in_slurms_terms(each) for each in partitions])
    else:
        print_records(map(_partition_lines, partitions), options)
    return _check_found("Partition", words, partitions)


def _partition_lines(p: dict[str, Any]) -> list[str]:
    def yes(key: str) -> str:
        return "YES" if p[key] else "NO"

    def access(what: str) -> str:
        allowed, denied = p[f"allow_{what.lower()}"], p.get(f"deny_{what.lower()}")
        if denied and not allowed:
            return f"Deny{what}={','.join(denied)}"
        return f"Allow{what}={','.join(allowed) or 'ALL'}"

    def memory(bound: str) -> str:
        if per_cpu := p[f"{bound.lower()}_mem_per_cpu"]:
            return f"{bound}MemPerCPU={per_cpu}"
        return f"{bound}MemPerNode={p[f'{bound.lower()}_mem_per_node'] or 'UNLIMITED'}"

    default_time = format_duration(p["default_time_s"]) if p["default_time_s"] else "NONE"
    weights = ",".join(f"{name}={weight:g}" for name, weight in p["billing_weights"])
    return [
        f"PartitionName={p['name']}",
        f"{access('Groups')} {access('Accounts')} {access('Qos')}",
        f"AllocNodes=ALL Default={yes('default')} QoS={p['qos'] or 'N/A'}",
        f"DefaultTime={default_time} DisableRootJobs={yes('disable_root_jobs')} ExclusiveUser=NO"
        f" GraceTime={p['grace_time_s']} Hidden={yes('hidden')}",
        f"MaxNodes={p['max_nodes'] or 'UNLIMITED'} MaxTime={format_duration(p['max_time_s'])}"
        f" MinNodes={p['min_nodes']} LLN=NO MaxCPUsPerNode={p['max_cpus_per_node'] or 'UNLIMITED'}",
        f"Nodes={or_null(p['nodes'])}",
        f"PriorityJobFactor={p['job_factor']} PriorityTier={p['tier']} RootOnly={yes('root_only')}"
        f" ReqResv={yes('needs_reservation')}"
        f" OverSubscribe={'EXCLUSIVE' if p['exclusive'] else 'NO'}",
        f"OverTimeLimit=NONE PreemptMode={p['preempt_mode']}",
        f"State={p['state']} TotalCPUs={p['total_cpus']} TotalNodes={p['total_nodes']}"
        " SelectTypeParameters=NONE",
        "JobDefaults=(null)",
        f"{memory('Def')} {memory('Max')}",
        f"TRES={or_null(p['tres'])}",
        *([f"TRESBillingWeights={weights}"] if weights else ()),
    ]


def _partition_in_slurms_terms(p: dict[str, Any]) -> dict[str, Any]:
    same = ("name", "nodes", "state", "qos", "total_cpus", "total_nodes", "tres")
    return {key: p[key] for key in same} | {
        "flags": [flag for flag in ("default", "hidden", "root_only") if p[flag]],
        "allowed_accounts": ",".join(p["allow_accounts"]),
        "allowed_groups": ",".join(p["allow_groups"]),
        "allowed_qos": ",".join(p["allow_qos"]),
        "denied_accounts": ",".join(p["deny_accounts"]),
        "denied_qos": ",".join(p["deny_qos"]),
        "default_time_limit": p["default_time_s"] and p["default_time_s"] // 60,
        "max_time_limit": p["max_time_s"] and p["max_time_s"] // 60,
        "maximum_cpus_per_node": p["max_cpus_per_node"],
        "maximum_nodes_per_job": p["max_nodes"],
        "min_nodes_per_job": p["min_nodes"],
        "preemption_grace_time": p["grace_time_s"],
        "preemption_mode": [p["preempt_mode"].lower()],
        "priority_job_factor": p["job_factor"],
        "priority_tier": p["tier"],
    }


def show_licenses(words: list[str], options: Values) -> int:
    licenses = [
        {"LicenseName": name, "Total": total, "Used": used, "Free": max(0, total - used)}
        for name, total, used in connection.call("licenses")
        if not words or name in words
    ]
    between = " " if options.get("oneliner") else "\n    "
    form = "LicenseName={}" + between + "Total={} Used={} Free={} Reserved=0 Remote=no"
    if options.get("json"):
        _print_json(licenses=licenses)
    elif licenses or words:
        for each in licenses:
            print(form.format(*each.values()))
    else:
        print("No licenses configured in Slurm.")
    return _check_found("License", words, [{"name": each["LicenseName"]} for each in licenses])


def show_config(words: list[str], options: Values) -> int:
    config = connection.call("config")
    settings = sorted(config["settings"].items(), key=lambda setting: setting[0].lower())
    if options.get("json"):
        _print_json(config=dict(settings))
        return 0
    print(f"Configuration data as of {instant(config['now'])}")
    print("\n".join(escape(f"{key:<23} = {value}") for key, value in settings))
    print(f"\n{_controller_line('UP')}")
    return 0


def ping(words: list[str], options: Values) -> int:
    try:
        connection.controller.request("ping", {}, patience_s=_PING_PATIENCE_S)
    except connection.Unreachable as error:
        print(_controller_line("DOWN"), flush=True)
        report("scontrol", Failure(error.summary))
        return 1
    print(_controller_line("UP"))
    return 0


def _controller_line(state: str) -> str:
    return f"Slurmctld(primary) at {os.uname().nodename.partition('.')[0]} is {state}"


def _check_found(what: str, wanted: list[str], found: list[dict[str, Any]]) -> int:
    names = {each["name"] for each in found}
    missing = [name for name in wanted if name not in names]
    for name in missing:
        print(escape(f"{what} {name} not found"))
    return 1 if missing else 0


def _print_json(**sections: object) -> None:
    print_json(**sections)
