"""The keys of a partition, in slurm.conf and in `scontrol update`."""

from collections.abc import Iterable

import attrs

from ctld.model.config import Partition
from ctld.model.jobs import NO_LIMIT
from ctld.model.keys import kinds as k
from ctld.model.keys.foreign import FOREIGN_PARTITION_KEYS
from ctld.model.keys.table import Key, KeyTable, Kind

_DEFAULT_TIME = Kind(
    lambda text: None if text.upper() == "NONE" else k.TIME_LIMIT.parse(text),
    lambda seconds: "NONE" if seconds is None else k.TIME_LIMIT.show(seconds),
)
_EXCLUSIVE = k.options({"NO": False, "EXCLUSIVE": True})
_QOS = Kind(
    lambda text: "" if text.upper() in ("", "N/A") else k.parse_name(text.lower()),
    lambda name: name or "N/A",
)
_RANK = Kind(lambda text: k.parse_scaled(text, most=65533))

# fmt: off
PARTITION_KEYS = KeyTable([
    Key("Nodes", "nodes", k.TEXT, "Host lists, node sets or `ALL`."),
    Key("Default", "default", k.BOOLEAN, "Takes the jobs that name no partition."),
    Key("State", "state", k.words("UP", "DOWN", "DRAIN", "INACTIVE"),
        "`DOWN` starts no jobs, `DRAIN` accepts none, `INACTIVE` does neither."),
    Key("Hidden", "hidden", k.BOOLEAN, "Listed only with `--all`."),
    Key("DefaultTime", "default_time_s", _DEFAULT_TIME, "For a job that names no time limit."),
    Key("MaxTime", "max_time_s", k.TIME_LIMIT, "The longest time limit."),
    Key("MinNodes", "min_nodes", k.COUNT, "The fewest nodes of one job."),
    Key("MaxNodes", "max_nodes", k.CEILING, "The most nodes of one job."),
    Key("MaxCPUsPerNode", "max_cpus_per_node", k.CEILING, "The most CPUs taken on one node."),
    Key("DefMemPerCPU", "def_mem_per_cpu", k.MEMORY_CEILING, "Overrides the cluster's."),
    Key("DefMemPerNode", "def_mem_per_node", k.MEMORY_CEILING, "Overrides the cluster's."),
    Key("MaxMemPerCPU", "max_mem_per_cpu", k.MEMORY_CEILING, "Overrides the cluster's."),
    Key("MaxMemPerNode", "max_mem_per_node", k.MEMORY_CEILING, "Overrides the cluster's."),
    Key("OverSubscribe Shared", "exclusive", _EXCLUSIVE, "`EXCLUSIVE` gives jobs whole nodes."),
    Key("PriorityJobFactor Priority", "job_factor", _RANK,
        "Weighed by `PriorityWeightPartition`."),
    Key("PriorityTier Priority", "tier", _RANK, "A higher tier goes first, whatever priority."),
    Key("QOS", "qos", _QOS, "A QOS whose limits hold in this partition."),
    Key("AllowAccounts", "allow_accounts", k.ACCOUNTS, "Only these accounts may use it."),
    Key("DenyAccounts", "deny_accounts", k.DENIED, "These accounts may not."),
    Key("AllowQos", "allow_qos", k.ACCOUNTS, "Only these QOS may use it."),
    Key("DenyQos", "deny_qos", k.DENIED, "These QOS may not."),
    Key("AllowGroups", "allow_groups", k.GROUPS, "Only members of these Unix groups may use it."),
    Key("RootOnly", "root_only", k.BOOLEAN, "Only root may submit."),
    Key("DisableRootJobs", "disable_root_jobs", k.BOOLEAN, "Root may not submit."),
    Key("ReqResv", "needs_reservation", k.BOOLEAN, "Jobs must name a reservation."),
    Key("TRESBillingWeights", "billing_weights", k.BILLING_WEIGHTS,
        "What fair share charges, in place of CPUs: `CPU=1,Mem=0.25G,GRES/gpu=8`."),
    Key("PreemptMode", "preempt_mode", k.OWN_PREEMPT_MODE, "Overrides the cluster's."),
    Key("GraceTime", "grace_time_s", k.SECONDS, "The warning that a preempted job gets."),
], FOREIGN_PARTITION_KEYS)
# fmt: on


def check_partition(partition: Partition) -> Partition:
    if partition.min_nodes > partition.max_nodes:
        raise ValueError(f"partition {partition.name} has MinNodes above MaxNodes")
    if (partition.default_time_s or 0) > partition.max_time_s != NO_LIMIT:
        return attrs.evolve(partition, default_time_s=None)  # As in Slurm, MaxTime then holds.
    return partition


def with_one_default(partitions: Iterable[Partition], name: str) -> tuple[Partition, ...]:
    return tuple(attrs.evolve(each, default=each.name == name) for each in partitions)
