"""Settings that are valid, but that probably do not do what their author meant."""

from collections.abc import Iterator

from ctld.model.config import Config, NodeGroup, PrioritySettings
from ctld.policy.factors import FACTORS


def advice(config: Config) -> Iterator[str]:
    for group in config.nodes:
        yield from _node_advice(config, group)
    features = {feature for group in config.nodes for feature in group.features}
    for feature, _ in config.priority.weight_features:
        if config.nodes and feature not in features:
            yield f"PriorityWeightFeatures weighs {feature}, which no node has"
    modes = {config.preempt_mode, *(partition.preempt_mode for partition in config.partitions)}
    if config.preempt_type and modes <= {"", "OFF"}:
        unless = " unless a QOS sets its own" if config.preempt_type == "qos" else ""
        yield f"PreemptMode is neither CANCEL nor REQUEUE, so no job is preempted{unless}"


def unweighted_priorities(config: Config) -> Iterator[str]:
    """Settings that are meant to order the queue, and do not."""
    settings = config.priority
    if not settings.multifactor:
        if any(factor.in_use(settings) for factor in FACTORS):
            yield "PriorityType is priority/basic, so no priority weight has any effect"
        return
    # Between tiers, the factor would make no difference whatever its weight.
    factors_by_tier = {(each.tier, each.job_factor) for each in config.partitions}
    tiers = {tier for tier, _ in factors_by_tier}
    if len(factors_by_tier) > len(tiers) and not settings.weight_partition:
        yield "PriorityWeightPartition is 0, so PriorityJobFactor moves no job up the queue"
    if settings.max_age_s != PrioritySettings().max_age_s and not settings.weight_age:
        yield "PriorityWeightAge is 0, so PriorityMaxAge moves no job up the queue"
    if settings.favor_small and not settings.weight_job_size:
        yield "PriorityWeightJobSize is 0, so PriorityFavorSmall moves no job up the queue"


def _node_advice(config: Config, group: NodeGroup) -> Iterator[str]:
    default_mb = config.def_mem_per_cpu or config.def_mem_per_node
    if config.counts_memory and group.memory_mb < default_mb:
        yield f"{group.names} has RealMemory={group.memory_mb}, less than a job's default memory"
    cores = group.sockets * group.cores_per_socket
    if group.cpus not in (group.sockets, cores, cores * group.threads_per_core):
        yield f"{group.names} has CPUs={group.cpus}, at odds with its sockets, cores and threads"
