"""What a task's exit means for its job and for its node."""

import signal

from ctld.agent.launcher.orders import Exited
from ctld.agent.messages import LAUNCH_FAILED, Cause, Ended, Unwell
from ctld.agent.runs import BATCH, EPILOG, PROLOG, Phase, Run, kind_of


def failure(exited: Exited) -> str:
    """Why a program of the administrator's counts as failed, if it does."""
    if exited.failure:
        return exited.failure
    if exited.signal == signal.SIGKILL:
        return "timed out or was killed"
    if exited.signal:
        return f"killed by signal {exited.signal}"
    return f"exit code {exited.code}" if exited.code else ""


def node_problem(run: Run, exited: Exited) -> str:
    """The reason to drain the task's node, if there is one. Nothing that a user chooses is."""
    kind = kind_of(exited.task)
    if exited.stuck:
        return f"Kill task failed: job {run.launch.job} has a process that SIGKILL does not end"
    if kind == BATCH and exited.node_at_fault:
        return LAUNCH_FAILED + exited.failure
    # A prolog that was stopped with its job has not failed.
    if (kind, run.phase) in ((PROLOG, Phase.PROLOG), (EPILOG, Phase.EPILOG)) and failure(exited):
        return f"{kind.title()} error: {failure(exited)}"
    return ""


def cause_of(batch: Exited) -> Cause:
    if batch.failure:
        return Cause.NODE_FAULT if batch.node_at_fault else Cause.JOB_FAULT
    return Cause.OUT_OF_MEMORY if batch.run_usage[3] else Cause.EXITED


def oom_notice(run: Run, oom_kills: int) -> str:
    limit_mb = run.launch.shares[0].memory_mb
    limit = f", whose memory limit is {limit_mb} MiB" if limit_mb else ""
    return f"Detected {oom_kills} oom-kill event(s) in job {run.launch.job}{limit}."


def with_status(run: Run, batch: Exited) -> Ended:
    assert run.ended is not None
    # The cgroup sees what the kernel's count for one task misses, but cannot tell steps apart.
    user_s, system_s, peak_kb, _ = (0, 0, 0, 0) if run.ran_steps else batch.run_usage
    ran = not batch.failure and not run.deferred
    return run.ended._replace(
        ran=ran,
        code=batch.code,
        signal=batch.signal if ran else 0,
        detail=batch.failure or run.ended.detail,
        user_cpu_s=max(batch.user_cpu_s, user_s),
        system_cpu_s=max(batch.system_cpu_s, system_s),
        max_rss_kb=max(batch.max_rss_kb, peak_kb),
    )


def with_problem(run: Run, problem: Unwell) -> Ended:
    assert run.ended is not None
    return run.ended._replace(unwell=(*run.ended.unwell, problem))
