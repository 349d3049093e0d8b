"""The configuration, as a checked and frozen value. It enters the log like any other change."""

import attrs

from ctld.model.events import Event
from ctld.model.jobs import NO_LIMIT, Amounts
from protocol.codec import record

DAY_S = 86400


@record
class NodeGroup:
    """Nodes that are alike."""

    names: str  # A host list.
    cpus: int = 1
    memory_mb: int = 1
    gres: Amounts = ()  # Such as ("gpu:a100", 4), or ("gpu", 1) with no type.
    features: tuple[str, ...] = ()
    weight: int = 1
    sockets: int = 1
    cores_per_socket: int = 1
    threads_per_core: int = 1
    tmp_disk_mb: int = 0


@record
class Partition:
    name: str
    nodes: str = ""  # A host list.
    state: str = "UP"  # Or DOWN, DRAIN, INACTIVE.
    default: bool = False
    hidden: bool = False
    default_time_s: int | None = None
    max_time_s: int = NO_LIMIT
    min_nodes: int = 0
    max_nodes: int = NO_LIMIT
    max_cpus_per_node: int = NO_LIMIT
    # The four memory settings are in MiB. At 0 the cluster's own holds.
    def_mem_per_cpu: int = 0
    def_mem_per_node: int = 0
    max_mem_per_cpu: int = 0
    max_mem_per_node: int = 0
    exclusive: bool = False
    job_factor: int = 1
    tier: int = 1
    qos: str = ""
    # An empty list of those allowed admits all.
    allow_accounts: tuple[str, ...] = ()
    deny_accounts: tuple[str, ...] = ()
    allow_qos: tuple[str, ...] = ()
    deny_qos: tuple[str, ...] = ()
    allow_groups: tuple[str, ...] = ()
    root_only: bool = False
    disable_root_jobs: bool = False
    needs_reservation: bool = False
    billing_weights: tuple[tuple[str, float], ...] = ()  # By TRES name; memory's is per MiB.
    preempt_mode: str = ""  # OFF, CANCEL or REQUEUE; the cluster's when empty.
    grace_time_s: int = 0


@record
class PrioritySettings:
    multifactor: bool = True
    flags: tuple[str, ...] = ()
    weight_age: int = 0
    weight_assoc: int = 0
    weight_fair_share: int = 0
    weight_job_size: int = 0
    weight_partition: int = 0
    weight_qos: int = 0
    weight_tres: Amounts = ()
    weight_features: Amounts = ()
    weight_mem_per_cpu: int = 0
    weight_scarcity: int = 0
    weight_small_job: int = 0
    max_overtaken_s: int = NO_LIMIT
    favor_small: bool = False
    max_age_s: int = 7 * DAY_S
    half_life_s: int = 7 * DAY_S
    calc_period_s: int = 300
    reset_period: str = "NONE"


@record
class Config:
    cluster_name: str = "ctld"
    nodes: tuple[NodeGroup, ...] = ()
    partitions: tuple[Partition, ...] = ()
    licenses: Amounts = ()
    priority: PrioritySettings = attrs.field(factory=PrioritySettings)
    backfill: bool = True
    reserve_depth: int = 100
    preempt_type: str = ""  # Or "qos", "partition_prio".
    preempt_mode: str = "OFF"
    preempt_exempt_s: int = 0
    enforce: tuple[str, ...] = ()  # AccountingStorageEnforce, in lower case.
    enforce_part_limits: str = "NO"
    counts_memory: bool = True
    whole_nodes: bool = False
    def_mem_per_cpu: int = 0
    def_mem_per_node: int = 0
    max_mem_per_cpu: int = 0
    max_mem_per_node: int = 0
    kill_wait_s: int = 30
    over_time_limit_s: int = 0
    min_job_age_s: int = 300
    max_job_count: int = 10_000_000
    max_array_size: int = 4_000_001
    first_job_id: int = 1
    job_requeue: bool = True
    job_file_append: bool = False
    kill_invalid_depend: bool = False
    node_timeout_s: int = 300
    unkillable_timeout_s: int = 60
    return_to_service: int = 0
    prolog: str = ""
    epilog: str = ""
    health_check: str = ""
    health_check_interval_s: int = 0
    mail_program: str = ""
    # Host lists that the file takes out of service, each with DOWN or DRAIN and a reason.
    out_of_service: tuple[tuple[str, str, str], ...] = ()
    prolog_epilog_timeout_s: int = 600
    disable_root_jobs: bool = False
    agent_listen: str = ""
    controller_hosts: tuple[str, ...] = ()
    certificate_lifetime_s: int = 90 * DAY_S
    metrics_listen: str = ""
    requeue_exit: tuple[int, ...] = ()
    requeue_exit_hold: tuple[int, ...] = ()

    @property
    def requires_association(self) -> bool:
        return not {"associations", "limits", "qos", "safe", "wckeys"}.isdisjoint(self.enforce)


@record
class Configured(Event):
    """`config` is in force. `on_file` is what the file said, before any `scontrol update`."""

    config: Config
    on_file: Config
