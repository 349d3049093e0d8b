"""The keys that hold for the whole cluster."""

from typing import Any

from ctld.model.config import Config, PrioritySettings
from ctld.model.keys import kinds as k
from ctld.model.keys.foreign import FOREIGN_CLUSTER_KEYS
from ctld.model.keys.table import Key, KeyTable, Kind
from protocol.values import parse_list

_PRIORITY = "priority."

_PRIORITY_FLAGS = Kind(
    lambda text: tuple(sorted(set(parse_list(text.upper())))),
    ",".join,
    (
        "OVER_LIMIT_LAST", "ACCRUE_ALWAYS", "SMALL_RELATIVE_TO_TIME", "MAX_TRES", "MAX_TRES_GRES",
        "NO_FAIR_TREE", "NO_NORMAL_ALL",
        "NO_NORMAL_ASSOC", "NO_NORMAL_PART", "NO_NORMAL_QOS", "NO_NORMAL_TRES",
    ),
)  # fmt: skip

_IMPLIED_CHECKS = {
    "none": (),
    "associations": ("associations",),
    "limits": ("associations", "limits"),
    "qos": ("associations", "qos"),
    "safe": ("associations", "limits", "safe"),
    "all": ("associations", "limits", "qos", "safe"),
}


def _enforced(text: str) -> tuple[str, ...]:
    asked = parse_list(text.lower())
    return tuple(sorted({each for word in asked for each in _IMPLIED_CHECKS.get(word, ())}))


def _reserve_depth(text: str) -> int:
    depths = [item.partition("=")[2] for item in parse_list(text)]
    return k.parse_scaled(depths[-1]) if depths else Config().reserve_depth


_ENFORCED = Kind(_enforced, lambda checks: ",".join(checks) or "none", tuple(_IMPLIED_CHECKS))
_RESERVE_DEPTH = Kind(_reserve_depth, "bf_reserve_depth={}".format, ("bf_reserve_depth",))
_KILL_INVALID = Kind(
    bool, lambda kills: "kill_invalid_depend" if kills else "(null)", ("kill_invalid_depend",)
)
_COUNTS_MEMORY = Kind(
    lambda text: not text or "memory" in text.lower(),
    lambda counts: "CR_CPU_MEMORY" if counts else "CR_CPU",
    (
        "CR_CPU", "CR_CPU_Memory", "CR_Core", "CR_Core_Memory", "CR_Socket", "CR_Socket_Memory",
        "CR_Memory",
    ),
)  # fmt: skip
_WHOLE_NODES = k.options(
    {"select/cons_tres": False, "select/cons_res": False, "select/linear": True}
)
_BACKFILLS = k.options({"sched/backfill": True, "sched/builtin": False})
_MULTIFACTOR = k.choice({"priority/multifactor": True, "priority/basic": False})
_PREEMPT_TYPE = k.options(
    {"preempt/none": "", "preempt/qos": "qos", "preempt/partition_prio": "partition_prio"}
)
_PART_LIMITS = k.choice(
    {"NO": "NO", "ANY": "ANY", "ALL": "ALL", "YES": "ANY", "1": "ANY", "0": "NO"}
)
_RESET_PERIOD = k.words("NONE", "NOW", "DAILY", "WEEKLY", "MONTHLY", "QUARTERLY", "YEARLY")

# fmt: off
CLUSTER_KEYS = KeyTable([
    Key("ClusterName", "cluster_name", k.NAME, "The name that commands and jobs see."),
    Key("Licenses", "licenses", k.COUNTED, "Cluster-wide counts, such as `solver:6,mesher`."),

    Key("SchedulerType", "backfill", _BACKFILLS, "`sched/builtin` turns backfill off."),
    Key("SchedulerParameters", "reserve_depth", _RESERVE_DEPTH,
        "How many waiting jobs of each partition get a planned start; 1 is EASY backfilling."),
    Key("SelectType", "whole_nodes", _WHOLE_NODES, "`select/linear` gives each job whole nodes."),
    Key("SelectTypeParameters", "counts_memory", _COUNTS_MEMORY,
        "Memory is booked unless a `CR_` value without `Memory` is given."),
    Key("PreemptType", "preempt_type", _PREEMPT_TYPE, "`preempt/qos` or `preempt/partition_prio`."),
    Key("PreemptMode", "preempt_mode", k.PREEMPT_MODE, "`CANCEL` or `REQUEUE`."),
    Key("PreemptExemptTime", "preempt_exempt_s", k.DURATION_OR_NONE,
        "How long a job runs before it can be preempted."),

    Key("PriorityType", "priority.multifactor", _MULTIFACTOR,
        "`priority/basic` is first come, first served."),
    Key("PriorityFlags", "priority.flags", _PRIORITY_FLAGS,
        "Any of " + ", ".join(f"`{flag}`" for flag in _PRIORITY_FLAGS.options) + "."),
    Key("PriorityWeightAge", "priority.weight_age", k.COUNT, "Weighs the time waited."),
    Key("PriorityWeightAssoc", "priority.weight_assoc", k.COUNT,
        "Weighs the association's priority."),
    Key("PriorityWeightFairShare", "priority.weight_fair_share", k.COUNT,
        "Weighs the Fair Tree rank."),
    Key("PriorityWeightJobSize", "priority.weight_job_size", k.COUNT,
        "Weighs the share of the cluster asked for."),
    Key("PriorityWeightPartition", "priority.weight_partition", k.COUNT,
        "Weighs the partition's `PriorityJobFactor`."),
    Key("PriorityWeightQOS", "priority.weight_qos", k.COUNT, "Weighs the priority of the QOS."),
    Key("PriorityWeightTRES", "priority.weight_tres", k.TRES_WEIGHTS,
        "Weighs the share of each resource asked for: `CPU=500,GRES/gpu=4000`."),
    Key("PriorityWeightFeatures", "priority.weight_features", k.FEATURE_WEIGHTS,
        "Added for each feature that the job cannot run without: `ib:1000,a100:500`."),
    Key("PriorityWeightMemPerCPU", "priority.weight_mem_per_cpu", k.COUNT,
        "Weighs memory per CPU, over the highest of any node in the partition."),
    Key("PriorityWeightScarcity", "priority.weight_scarcity", k.COUNT,
        "Weighs the share of the partition's nodes that cannot serve the job."),
    Key("PriorityWeightSmallJob", "priority.weight_small_job", k.COUNT,
        "Weighs how small the job is predicted to be, from its user's recent run times."),
    Key("PriorityMaxOvertaken", "priority.max_overtaken_s", k.DURATION,
        "Jobs that have waited this long go first, oldest first."),
    Key("PriorityFavorSmall", "priority.favor_small", k.BOOLEAN, "Turns the size factor round."),
    Key("PriorityMaxAge", "priority.max_age_s", k.DURATION,
        "The wait at which the age factor reaches 1."),
    Key("PriorityDecayHalfLife", "priority.half_life_s", k.DURATION_OR_NONE,
        "The time in which past usage halves; 0 keeps it."),
    Key("PriorityUsageResetPeriod", "priority.reset_period", _RESET_PERIOD,
        "Forgets all usage `NOW`, `DAILY`, `WEEKLY`, `MONTHLY`, `QUARTERLY` or `YEARLY`."),
    Key("PriorityCalcPeriod", "priority.calc_period_s", k.LIFETIME,
        "How often the passing of time alone reorders the queue."),

    Key("AccountingStorageEnforce", "enforce", _ENFORCED,
        "`associations` refuses users who have none; `safe` starts a job only if the "
        "TRES-minutes left cover it."),
    Key("EnforcePartLimits", "enforce_part_limits", _PART_LIMITS,
        "Refuses a job unless it fits the limits of `ANY` or `ALL` of its partitions."),
    Key("DisableRootJobs", "disable_root_jobs", k.BOOLEAN, "The default for each partition."),
    Key("DefMemPerCPU", "def_mem_per_cpu", k.MEMORY_CEILING,
        "MiB for a job that names none. If unset, it books none."),
    Key("DefMemPerNode", "def_mem_per_node", k.MEMORY_CEILING, "The same for each node."),
    Key("MaxMemPerCPU", "max_mem_per_cpu", k.MEMORY_CEILING,
        "A job that asks for more MiB is given more CPUs."),
    Key("MaxMemPerNode", "max_mem_per_node", k.MEMORY_CEILING, "The most MiB on one node."),
    Key("MaxJobCount", "max_job_count", k.CEILING, "The most jobs that wait or run."),
    Key("MaxArraySize", "max_array_size", k.COUNT, "One more than the highest array index."),
    Key("FirstJobId", "first_job_id", k.POSITIVE, "The lowest job id."),
    Key("MinJobAge", "min_job_age_s", k.SECONDS, "How long `squeue -t all` lists an ended job."),

    Key("KillWait", "kill_wait_s", k.SECONDS, "The time from SIGTERM to SIGKILL."),
    Key("OverTimeLimit", "over_time_limit_s", k.MINUTES, "How far a job may pass its time limit."),
    Key("JobRequeue", "job_requeue", k.SWITCH, "Whether batch jobs may be requeued by default."),
    Key("RequeueExit", "requeue_exit", k.EXIT_CODES,
        "A batch job whose script exits with one of these, such as `1-9,18`, runs again."),
    Key("RequeueExitHold", "requeue_exit_hold", k.EXIT_CODES,
        "The same, but the job is held until its owner releases it."),
    Key("JobFileAppend", "job_file_append", k.SWITCH, "Whether output is appended by default."),
    Key("DependencyParameters", "kill_invalid_depend", _KILL_INVALID,
        "`kill_invalid_depend` cancels a job whose dependency can never be met."),
    Key("MailProg", "mail_program", k.PROGRAM, "Sends the mail that `--mail-type` asks for."),

    Key("SlurmdTimeout", "node_timeout_s", k.SECONDS, "The silence after which a node is down."),
    Key("ReturnToService", "return_to_service", k.choice({"0": 0, "1": 1, "2": 2}),
        "When a down node reports again: 0 keeps it down, 1 ends only a silence, 2 returns it."),
    Key("UnkillableStepTimeout", "unkillable_timeout_s", k.SECONDS,
        "How long a job may outlast SIGKILL before its node is drained."),
    Key("Prolog", "prolog", k.PROGRAM, "Runs on each node before a job."),
    Key("Epilog", "epilog", k.PROGRAM, "Runs on each node after a job."),
    Key("PrologEpilogTimeout", "prolog_epilog_timeout_s", k.SECONDS, "How long either may take."),
    Key("HealthCheckProgram", "health_check", k.PROGRAM, "Runs on each node at intervals."),
    Key("HealthCheckInterval", "health_check_interval_s", k.SECONDS, "That interval; 0 is never."),

    Key("AgentListen", "agent_listen", k.ADDRESS,
        "Where agents of other hosts connect: `:6820` or `HOST:6820`. If unset, no TCP port is "
        "opened."),
    Key("ControllerHosts", "controller_hosts", k.HOSTS,
        "The names by which agents reach the controller and its standbys. By default the host of "
        "`AgentListen`, or this machine's name."),
    Key("CertificateLifetime", "certificate_lifetime_s", k.LIFETIME,
        "How long a host's certificate lasts. Its agent renews it halfway."),
    Key("MetricsListen", "metrics_listen", k.ADDRESS,
        "Where Prometheus metrics are served. If unset, they are not."),
], FOREIGN_CLUSTER_KEYS)
# fmt: on


def build_config(fields: dict[str, Any]) -> Config:
    """A `Config` from the fields that this table has read."""
    nested = {name: value for name, value in fields.items() if name.startswith(_PRIORITY)}
    priority = PrioritySettings(**{n.removeprefix(_PRIORITY): v for n, v in nested.items()})
    return Config(priority=priority, **{n: v for n, v in fields.items() if n not in nested})


def describe(config: Config) -> dict[str, str]:
    """Each key with its value, as `scontrol show config` prints them."""
    return {key.name: key.show(config) for key in CLUSTER_KEYS.keys}
