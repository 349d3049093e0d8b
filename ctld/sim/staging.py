"""Puts a trace on a cluster: the configured nodes or one pool, and the accounts that it needs."""

import functools
from pathlib import Path
from typing import NamedTuple

import attrs

from ctld.commands.configure import Configure
from ctld.commands.nodes import NodesHeard, Registration
from ctld.commands.registry import Caller
from ctld.commands.submit import JobRequest
from ctld.config.load import load
from ctld.model.accounts import Accounts
from ctld.model.config import Config, NodeGroup, Partition
from ctld.model.jobs import NO_LIMIT, NO_TASK, Shape, Terms
from ctld.policy.wording import plural
from ctld.sim import accounting
from ctld.sim.pool import POOL
from ctld.sim.store import Store
from ctld.sim.traces.trace import Trace
from ctld.sim.workload import Action, Arrival, Circumstance, Unusable, Workload

_FIRST_UID = 10_000
_POOL_MB_PER_CPU = 1 << 20  # So that a default for memory never makes the pool smaller.


class Staged(NamedTuple):
    workload: Workload
    notes: list[str]


def stage(trace: Trace, config_path: Path | None, accounts_path: Path | None = None) -> Staged:
    """Raises `Unusable` or `ConfigError`."""
    pool = NodeGroup(POOL, trace.pool_cpus, trace.pool_cpus * _POOL_MB_PER_CPU)
    config, notes = load(config_path, lambda: pool).config, list(trace.notes)
    if is_pool := config.nodes == (pool,):
        if pool.cpus > NO_LIMIT:
            raise Unusable(f"a pool of {pool.cpus} CPUs is too large: {trace.pool_source}")
        notes.insert(0, f"One pool of {plural(pool.cpus, 'CPU')}: {trace.pool_source}.")
        config = _with_partitions_used(attrs.evolve(config, whole_nodes=False), trace)
    accounts, warnings = _accounts(trace, config, accounting.read_commands(accounts_path), notes)
    began_at = trace.jobs[0].at
    actions: list[Action] = [
        *_opening(config, accounts, began_at),
        *_arrivals(trace, config, is_pool),
    ]
    return Staged(Workload(actions, trace.jobs[-1].at, on_pool=is_pool, warnings=warnings), notes)


def _with_partitions_used(config: Config, trace: Trace) -> Config:
    known = {each.name for each in config.partitions}
    used = dict.fromkeys(name for job in trace.jobs for name in job.terms.partitions)
    more = [Partition(name, POOL) for name in used if name not in known]
    return attrs.evolve(config, partitions=(*config.partitions, *more))


def _accounts(
    trace: Trace, config: Config, lines: list[accounting.Line], notes: list[str]
) -> tuple[Accounts, list[str]]:
    """With warnings. A command that names what only the trace knows is tried again after that."""
    terms = {job.terms: None for job in trace.jobs}
    if not (lines or config.enforce or any(each.account or each.qos for each in terms)):
        return Accounts(), []
    written, failures, warnings = accounting.edited(Accounts(), config, lines)
    whole = accounting.enrolled(written, terms)
    added = accounting.difference(written, whole)
    if lines and (added.associations or added.qos):
        counts = f"{plural(len(added.associations), 'association')} and {len(added.qos)} QOS"
        notes.append(f"Added or widened to admit the trace's jobs: {counts}.")
    whole, failures, later = accounting.edited(whole, config, [each.line for each in failures])
    accounting.require_success(failures)
    return whole, warnings + later


def _opening(config: Config, accounts: Accounts, at: float) -> list[Circumstance]:
    """What a controller logs as it starts and its agents come."""
    store = Store(at)
    results = [store.execute(Configure(config))]
    nodes = tuple(store.state.cluster.node_status)
    results.append(store.execute(NodesHeard((Registration(nodes, "simulated"),))))
    events = [event for each in results if each.entry for event in each.entry.events]
    events.append(accounting.difference(Accounts(), accounts))
    return [Circumstance(at, event) for event in events]


def _arrivals(trace: Trace, config: Config, is_pool: bool) -> list[Arrival]:
    users = dict.fromkeys(job.terms.user for job in trace.jobs)
    # A trace does not say who is in which group, and its jobs did run.
    groups = tuple({group: None for each in config.partitions for group in each.allow_groups})
    callers = {user: Caller(uid, uid, user, groups) for uid, user in enumerate(users, _FIRST_UID)}
    has_memory = any(group.memory_mb > 1 for group in config.nodes)

    @functools.lru_cache(65536)
    def request(name: str, cpus: int, shape: Shape, terms: Terms) -> JobRequest:
        if is_pool:
            shape = Shape(tasks=cpus)
        elif not has_memory:
            shape = shape._replace(mem_per_cpu=Shape().mem_per_cpu)
        return JobRequest(name, 0, shape=shape, terms=terms)

    return [
        Arrival(
            at, label, callers[terms.user], request(name, cpus, shape, terms), {NO_TASK: (run,)}
        )
        for at, label, name, cpus, shape, terms, run in trace.jobs
    ]
