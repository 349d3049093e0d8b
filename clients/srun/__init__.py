"""srun: run tasks as a step of a job, or in a job of their own."""

import os
import time
lazy from typing import Any

from .. import connection
from ..allocation import INTERRUPTS, Allocation, Interrupted, describe, raise_interrupted
from ..lasting import catch, insist, say
from ..running import Failure
from ..submission import fit_nodes_to_tasks
from . import options
from .options import PARSER
from .plan import Plan
from .stream import Stream
from .tasks import Tasks
lazy from ..options import Values
lazy from .terminal import Terminal

__all__ = ["PARSER", "main"]

_RETRY_S = 0.1


class _JobOver(Failure):
    pass


def main(argv: list[str]) -> int:
    values, command = options.read(argv)
    if values.get("mpi") == "list":
        print("MPI plugin types are...\n\tnone")
        return 0
    if not command and "test_only" not in values:
        raise Failure("srun: fatal: No command given to execute.", bare=True)
    name = os.fsencode(os.path.basename(command[0])).decode(errors="replace") if command else "srun"
    values.setdefault("name", name)
    _reconcile(values)
    if "test_only" in values:
        say(f"srun: {describe(values, command).estimate()}")
        return 0
    if "jobid" not in values:
        return _run_alone(values, command)
    connection.check_cluster(values.get("clusters"))
    catch(INTERRUPTS, raise_interrupted)
    shape = options.step_shape(values)
    return _run_step(values["jobid"], shape, values, command, values.get("limit_s")).status


def _reconcile(values: Values) -> None:
    if "pty" in values and not os.isatty(0):
        say("srun: error: Not using a pseudo-terminal, disregarding --pty option")
        del values["pty"]
    fit_nodes_to_tasks("srun", values)


def _run_alone(values: Values, command: list[str]) -> int:
    asked = values
    shape: Values = {}
    if "overcommit" in values:  # The job gets one task's CPUs on each node.
        shape = {key: values[key] for key in ("tasks", "tasks_per_node") if key in values}
        asked = {key: value for key, value in values.items() if key not in shape}
        shape["overcommit"] = True
    allocation = Allocation("srun", describe(asked, command), values)
    allocation.keep()
    try:
        tasks = _run_step(allocation.job_id, shape, values, command, limit_s=None)
    except Interrupted:
        raise
    except _JobOver:
        allocation.wait_until_revoked()
        raise Failure(allocation.ending) from None
    except Failure as failure:
        if not isinstance(failure, connection.Unreachable):
            allocation.release("FAILED", failure.status, cause=failure.message[:1000])
        raise
    catch(INTERRUPTS, raise_interrupted)
    if tasks.job_is_ending or tasks.state == "NODE_FAIL":
        allocation.wait_until_revoked()
        say(f"srun: error: {allocation.ending}")
    else:
        allocation.release(_job_outcome(tasks), tasks.exit_code, tasks.signal, tasks.cause)
    return tasks.status


def _job_outcome(tasks: Tasks) -> str:
    """A step whose task is killed by a signal counts as cancelled, but its job has failed."""
    if tasks.state == "OUT_OF_MEMORY" or (tasks.state == "CANCELLED" and tasks.was_stopped):
        return tasks.state
    return "FAILED" if tasks.status else "COMPLETED"


def _run_step(
    job_id: int, shape: Values, values: Values, command: list[str], limit_s: int | None
) -> Tasks:
    plan = Plan(job_id, _create_step(job_id, shape, values), values)
    tasks, terminal = Tasks(plan, values), None
    tasks.listen_for_signals(limit_s)
    if "pty" in values:
        terminal = Terminal()
    try:
        Stream(plan, command, tasks, terminal).run()
    except Failure as failure:
        if not tasks.was_stopped and not isinstance(failure, connection.Unreachable):
            tasks.stop(failure.message, "FAILED")
        raise
    finally:
        if terminal:
            terminal.restore()
    return tasks


def _create_step(job_id: int, shape: Values, values: Values) -> Any:
    fields = {"job_id": job_id, "name": values["name"], "shape": shape}
    try:
        return _start_in_turn(fields, values)
    except connection.Refused as refusal:
        advice = f"Check SLURM_JOB_ID environment variable. Expired or invalid job {job_id}"
        if refusal.code == "finished":
            message = f"srun: error: Slurm job {job_id} has expired\nsrun: {advice}"
        elif refusal.code == "invalid_job":
            unknown = f"Unable to confirm allocation for job {job_id}: {refusal.message}"
            message = f"srun: error: {unknown}\nsrun: {advice}"
        else:
            cause, newline, summary = refusal.message.rpartition("\n")
            lead = f"Unable to create step for job {job_id}"
            raise Failure(f"{cause}{newline}{lead}: {summary}") from None
        raise _JobOver(message, bare=True) from None


def _start_in_turn(fields: dict[str, Any], values: Values) -> Any:
    give_up_at = time.monotonic() + values.get("immediate", 0)
    while True:
        try:
            return insist("start_step", fields)
        except connection.Refused as refusal:
            if refusal.code != "step_busy":
                raise
            if "immediate" not in values:
                return _await_turn(fields, refusal.message, "quiet" in values)
            if time.monotonic() >= give_up_at:
                raise
        time.sleep(_RETRY_S)


def _await_turn(fields: dict[str, Any], why: str, is_quiet: bool) -> Any:
    job_id = fields["job_id"]
    if not is_quiet:
        say(f"srun: Job {job_id} step creation temporarily disabled, retrying ({why})")
    granted = insist("await_step", fields)
    if not is_quiet:
        say(f"srun: Step created for job {job_id}")
    return granted
