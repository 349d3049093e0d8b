"""Settings that are valid, but that probably do not do what their author meant."""

from collections.abc import Iterator

from ctld.model.config import Config, NodeGroup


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


def _node_advice(config: Config, group: NodeGroup) -> Iterator[str]:
    default_mb = config.def_mem_per_cpu or config.def_mem_per_node
    if config.counts_memory and group.memory_mb < default_mb:
        yield f"{group.names} has RealMemory={group.memory_mb}, less than a job's default memory"
    cores = group.sockets * group.cores_per_socket
    if group.cpus not in (group.sockets, cores, cores * group.threads_per_core):
        yield f"{group.names} has CPUs={group.cpus}, at odds with its sockets, cores and threads"
