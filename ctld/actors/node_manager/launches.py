"""Between the log's terms and an agent's: a job becomes a `Launch`, and its `Ended` an outcome."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ctld.agent import messages
from ctld.agent.messages import Cause
from ctld.commands.endings import LAUNCH_FAILURE, AttemptEnd
from ctld.model.config import Config, NodeGroup
from ctld.model.jobs import (
    NO_LIMIT,
    UNSET,
    Amounts,
    Array,
    Job,
    JobState,
    Outcome,
    Run,
    Share,
    Stop,
)
from protocol import filenames, hostlist


class Started(NamedTuple):
    """What a job's record leaves out."""

    array: Array | None
    script: bytes
    environment: bytes


def rules(config: Config, confine: bool) -> messages.Rules:
    return messages.Rules(
        config.kill_wait_s,
        config.unkillable_timeout_s,
        config.prolog,
        config.epilog,
        config.prolog_epilog_timeout_s,
        confine,
    )


def launch(
    job: Job,
    started: Started,
    job_variables: bytes,
    shares: Sequence[messages.Share],
    config: Config,
    confine: bool,
    now: float,
) -> messages.Launch:
    """For the agent that serves `shares`."""
    assert job.run
    origin, options = job.spec.origin, job.spec.options
    has_script = bool(job.spec.script) and shares[0].node == job.run.shares[0].node
    early = None
    if options.warning_signal:
        target = messages.Target.SHELL if options.warning_to_shell else messages.Target.STEPS
        before_s = options.warning_lead_s + config.over_time_limit_s
        early = messages.EarlySignal(options.warning_signal, before_s, target)
    return messages.Launch(
        job.id,
        job.attempt,
        tuple(shares),
        origin.uid,
        origin.gid,
        origin.work_dir,
        origin.umask,
        job_variables,
        _batch(job, started, shares[0].node) if has_script else None,
        rules(config, confine),
        time_limit_s(job.run, config),
        job.run.elapsed_s(now),
        early,
    )


def time_limit_s(run: Run, config: Config) -> int | None:
    limit_s = run.limit_s + config.over_time_limit_s
    return None if limit_s >= NO_LIMIT else limit_s


def share(held: Share, node: NodeGroup, config: Config) -> messages.Share:
    memory_mb = held.memory_mb if config.counts_memory else 0
    if not held.gres:
        return messages.Share(held.node, held.cpus, memory_mb)
    return messages.Share(held.node, held.cpus, memory_mb, _gpus(held.gres), _gpus(node.gres))


def _gpus(gres: Amounts) -> messages.Gpus:
    named = ((name.partition(":"), count) for name, count in gres)
    return tuple((kind, count) for (name, _, kind), count in named if name == "gpu" and count)


def _batch(job: Job, started: Started, node: str) -> messages.Batch:
    spec, options = job.spec, job.spec.options
    values = filenames.job_values(
        job.id, job.array_id, job.task, spec.name, spec.terms.user, job.attempt, node
    )
    output = filenames.expand(filenames.output_pattern(options.output, job.array_id != 0), values)
    return messages.Batch(
        started.script,
        spec.command[1:],
        started.environment + _BATCH_VARIABLES,
        filenames.expand(options.input, values),
        output,
        filenames.expand(options.error, values) or output,
        options.append,
    )


_BATCH_VARIABLES = (
    b"\0ENVIRONMENT=BATCH\0SLURM_PROCID=0\0SLURM_LOCALID=0\0SLURM_NODEID=0\0SLURM_GTIDS=0"
    b"\0SLURM_PRIO_PROCESS=0"
)


def variables(job: Job, array: Array | None, cluster_name: str) -> bytes:
    """The SLURM_* variables that are the same on each of a running job's nodes, parted by NUL."""
    assert job.run
    spec, route, shares = job.spec, job.run.route, job.run.shares
    nodes = shares[0].node if len(shares) == 1 else hostlist.fold(each.node for each in shares)
    text = (
        f"SLURM_JOB_ID={job.id}\0SLURM_JOBID={job.id}\0SLURM_JOB_NAME={spec.name}"
        f"\0SLURM_CLUSTER_NAME={cluster_name}\0SLURM_JOB_USER={route.user}"
        f"\0SLURM_JOB_UID={spec.origin.uid}\0SLURM_JOB_GID={spec.origin.gid}"
        f"\0SLURM_JOB_PARTITION={route.partition}\0SLURM_JOB_QOS={route.qos}"
        f"\0SLURM_JOB_NODELIST={nodes}\0SLURM_NODELIST={nodes}"
        f"\0SLURM_JOB_NUM_NODES={len(shares)}\0SLURM_NNODES={len(shares)}"
        f"\0SLURM_JOB_CPUS_PER_NODE={run_lengths([each.cpus for each in shares])}"
        f"\0SLURM_TASKS_PER_NODE={run_lengths([each.tasks for each in shares])}"
        f"\0SLURM_JOB_START_TIME={job.run.started_at:.0f}\0SLURM_SUBMIT_HOST={spec.origin.host}"
    )
    text += "".join([f"\0SLURM_{name}={value}" for name, value in _optional(job, job.run) if value])
    if array:
        text += (
            f"\0SLURM_ARRAY_JOB_ID={job.array_id}\0SLURM_ARRAY_TASK_ID={job.task}"
            f"\0SLURM_ARRAY_TASK_COUNT={array.size}\0SLURM_ARRAY_TASK_STEP={array.stride}"
            f"\0SLURM_ARRAY_TASK_MIN={array.lowest}\0SLURM_ARRAY_TASK_MAX={array.highest}"
        )
    return text.encode() + b"\0SLURM_SUBMIT_DIR=" + spec.origin.submit_dir


def _optional(job: Job, run: Run) -> tuple[tuple[str, int | str], ...]:
    """Variables that are set only when they have a value."""
    shape = job.spec.shape
    tasks = sum(each.tasks for each in run.shares) if shape.tasks or shape.tasks_per_node else 0
    return (
        ("JOB_ACCOUNT", run.route.account),
        ("JOB_RESERVATION", run.route.reservation),
        ("JOB_END_TIME", 0 if run.limit_s == NO_LIMIT else round(run.due_at)),
        ("RESTART_COUNT", job.attempt),
        ("NTASKS", tasks),
        ("NPROCS", tasks),
        ("NTASKS_PER_NODE", shape.tasks_per_node),
        ("CPUS_PER_TASK", shape.cpus_per_task),
        ("CPUS_PER_GPU", shape.cpus_per_gpu),
        ("MEM_PER_NODE", shape.mem_per_node != UNSET and run.shares[0].memory_mb),
        ("MEM_PER_CPU", max(shape.mem_per_cpu, 0)),
        ("MEM_PER_GPU", max(shape.mem_per_gpu, 0)),
        ("GPUS", _gpu_text(shape.gres_per_job)),
        ("GPUS_PER_NODE", _gpu_text(shape.gres_per_node)),
        ("GPUS_PER_TASK", _gpu_text(shape.gres_per_task)),
    )


def _gpu_text(gres: Amounts) -> str:
    return ",".join(f"{k}:{count}" if k else str(count) for k, count in _gpus(gres)) if gres else ""


def run_lengths(counts: Sequence[int]) -> str:
    """Slurm's short form of a count for each node: 2(x10),5."""
    if len(counts) == 1:
        return str(counts[0])
    runs = ((count, len(list(same))) for count, same in itertools.groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


_NOTICES = {
    JobState.PREEMPTED: "DUE TO PREEMPTION",
    JobState.NODE_FAIL: "DUE TO NODE FAILURE",
    JobState.TIMEOUT: "DUE TO TIME LIMIT",
    JobState.DEADLINE: "DUE TO DEADLINE",
    JobState.REQUEUED: "DUE TO JOB REQUEUE",
}


def stop(job: Job, order: Stop, now: float) -> messages.Stop:
    assert job.run
    grace_s = min(max(0.0, job.run.stopped_at + order.grace_s - now), order.grace_s)
    return messages.Stop(job.id, job.attempt, _NOTICES.get(order.outcome, ""), grace_s)


def attempt_end(job: Job, reports: Sequence[messages.Ended], now: float) -> AttemptEnd:
    """`reports` are in the order of the job's nodes. The first that ended by itself says why."""
    head = reports[0]
    why = next((each for each in reports if each.cause is not Cause.STOPPED), head)
    state, reason, cause = _STATES[why.cause], "None", ""
    if why.cause is Cause.EXITED and (head.code or head.signal):
        state = JobState.FAILED
    elif why.cause is Cause.JOB_FAULT:
        reason, cause = LAUNCH_FAILURE, why.detail
    elif why.cause is Cause.NODE_FAULT:
        cause = "; ".join(f"node {node}: {problem}" for node, problem in why.unwell)
        # Only a script that has certainly not run may run again against `--no-requeue`.
        reason = reason if head.ran else LAUNCH_FAILURE
    usage = head.max_rss_kb, head.user_cpu_s, head.system_cpu_s
    outcome = Outcome(state, head.code, head.signal, reason, cause, UNSET, *usage)
    return AttemptEnd(job.id, job.attempt, outcome, now - min(each.ago_s for each in reports))


_STATES = {
    Cause.EXITED: JobState.COMPLETED,
    Cause.TIME_LIMIT: JobState.TIMEOUT,
    Cause.OUT_OF_MEMORY: JobState.OUT_OF_MEMORY,
    Cause.JOB_FAULT: JobState.FAILED,
    Cause.NODE_FAULT: JobState.NODE_FAIL,
    # The log's order to stop overrides this. Without one, the attempt was killed as superseded.
    Cause.STOPPED: JobState.NODE_FAIL,
}
