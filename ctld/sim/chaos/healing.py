"""After the faults: the administrator clears what only a person could, and every job must end."""

import trio

from ctld.model.jobs import NO_LIMIT
from ctld.sim.chaos.audit.ledger import Job, Ledger
from ctld.sim.chaos.users import ROOT
from ctld.sim.chaos.workload import Workload

_ROUND_S = 2.0


async def heal(workload: Workload, ledger: Ledger) -> None:
    """Returns when no job is left."""
    idle_rounds = 0
    while ledger.jobs:
        await _resume(workload, ledger)
        await trio.sleep(_ROUND_S)
        # The audit has had the whole round in which to object to the standstill.
        idle_rounds = 0 if any(job.run for job in ledger.jobs.values()) else idle_rounds + 1
        if idle_rounds > 1:
            await _lift_limits(workload, ledger)


async def _resume(workload: Workload, ledger: Ledger) -> None:
    if out := [name for name, status in ledger.status.items() if status.drain or status.down]:
        await workload.call(ROOT, "update_node", nodes=",".join(out), state="RESUME")
    remedies = (
        ("release", lambda job: job.hold),
        ("resume", lambda job: job.run and job.run.is_suspended and not job.run.stop),
        ("cancel", _is_doomed),
    )
    for op, needs_it in remedies:
        if jobs := [_name(job) for job in ledger.jobs.values() if needs_it(job)]:
            await workload.call(ROOT, op, jobs=jobs)
    for partition in ledger.config.partitions:
        if partition.state != "UP":
            await _set_partition(workload, partition.name, State="UP")


def _is_doomed(job: Job) -> bool:
    failed = [each.failed for each in job.dependency.conditions] if job.dependency else [False]
    return all(failed) if job.dependency and job.dependency.any_one else any(failed)


def _name(job: Job) -> str:
    if not job.array_id:
        return str(job.id)
    return f"{job.array_id}_[{','.join(map(str, job.tasks))}]"


async def _lift_limits(workload: Workload, ledger: Ledger) -> None:
    """Some jobs break a limit all by themselves, or need more than a reservation will give."""
    holders = [(f"qos {qos.name}", qos.limits) for qos in ledger.qos.values()]
    for each in ledger.associations.values():
        holders.append(
            (f"user {each.user}" if each.user else f"account {each.account}", each.limits)
        )
    for holder, limits in holders:
        if limits:
            lifted = (f"{name}={tres}=-1" if tres else f"{name}=-1" for name, tres, _ in limits)
            await workload.sacctmgr(f"modify {holder} set {' '.join(lifted)}")
    for partition in ledger.config.partitions:
        if (partition.max_time_s, partition.max_nodes) != (NO_LIMIT, NO_LIMIT):
            await _set_partition(
                workload, partition.name, MaxTime="UNLIMITED", MaxNodes="UNLIMITED"
            )
    if stuck := [_name(job) for job in ledger.jobs.values() if job.spec.terms.reservations]:
        await workload.call(ROOT, "update_job", jobs=stuck, changes=[("ReservationName", "")])
    for name in list(ledger.reservations):
        await workload.call(ROOT, "delete_reservation", name=name)


async def _set_partition(workload: Workload, name: str, **settings: str) -> None:
    await workload.call(ROOT, "set_partition", name=name, settings=list(settings.items()))
