"""One seed's run, from an empty log to an empty queue."""

import contextlib
import sys
import traceback
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import structlog
import trio
import trio._core._run as trio_scheduler
import trio.testing

from ctld.log.checking import Live, verify
from ctld.log.interface import LogError
from ctld.log.memory import MemoryDisk
from ctld.sim.chaos.audit.auditor import Auditor
from ctld.sim.chaos.audit.violation import Violation
from ctld.sim.chaos.controllers import Controllers
from ctld.sim.chaos.faults import Faults
from ctld.sim.chaos.healing import heal
from ctld.sim.chaos.hosts import Host
from ctld.sim.chaos.network import Network
from ctld.sim.chaos.site import Site
from ctld.sim.chaos.stage import Stage
from ctld.sim.chaos.users import ROOT
from ctld.sim.chaos.workload import Deed, Workload

_USUAL_DEEDS = 16
_LONG_RUN_DEEDS = 160  # Enough to have the queue compact itself.
_LONG_RUNS = 0.005
_PATIENCE_S = 600.0
_MOST_TURNS_IN_AN_INSTANT = 20_000


class Report(NamedTuple):
    seed: int
    violations: list[Violation]
    faults: Counter[str]
    events: Counter[str]
    fingerprint: str  # Of every commit.
    saved_in: Path | None


def run_seed(seed: int, failures_dir: Path | None = None) -> Report:
    """A run that fails leaves its log and configuration in a folder under `failures_dir`."""
    stage, disk = Stage(seed), MemoryDisk()
    site = Site(stage.dice("site"))
    auditor = Auditor(disk.open_reader(), trio.current_time)
    disk.after_write = lambda: stage.report(auditor.catch_up(stage.hindered_until))
    clock = trio.testing.MockClock(autojump_threshold=0)
    with contextlib.closing(disk.connection), _seeded_scheduling(seed), _listening(stage):
        try:
            trio.run(_play, stage, site, disk, auditor, clock=clock, instruments=[_Spin(stage)])
        except Exception as crash:
            stage.violations.append(_crash(crash))
        saved_in = None
        if stage.violations and failures_dir:
            disk.save(saved_in := failures_dir / f"seed-{seed}")
            (saved_in / "slurm.conf").write_text(site.text + "\n")
    return Report(
        seed, stage.violations, stage.faults, auditor.events, auditor.fingerprint, saved_in
    )


async def _play(stage: Stage, site: Site, disk: MemoryDisk, auditor: Auditor) -> None:
    with stage.scope:
        async with trio.open_nursery() as nursery:
            controllers = Controllers(stage, Network(stage), disk, nursery)
            controllers.config = site.config()
            controllers.start()
            first, *others = site.hosts
            groups = ((*first, site.spare), *others)
            hosts = [Host(stage, controllers, auditor.processes, nodes) for nodes in groups]
            for host in hosts:
                nursery.start_soon(host.run)
            workload = Workload(stage, site, controllers, auditor)
            faults = Faults(stage, controllers, hosts, auditor.processes, workload.clients.machine)
            with trio.move_on_after(_PATIENCE_S) as patience:
                await _set_up(workload, site)
                await _storm(stage, workload, faults)
                await heal(workload, auditor.ledger)
                await _await_clean_hosts(hosts)
                await _compare_with_replay(stage, workload, disk)
            stage.require(not patience.cancelled_caught, "every job ends", _left_over(auditor))
            stage.scope.cancel()


async def _set_up(workload: Workload, site: Site) -> None:
    for line in site.accounting():
        answer = await workload.sacctmgr(line)
        assert not answer.refusal, f"sacctmgr {line}: {answer.refusal}"


async def _storm(stage: Stage, workload: Workload, faults: Faults) -> None:
    count = _LONG_RUN_DEEDS if stage.dice("length").chance(_LONG_RUNS) else _USUAL_DEEDS
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_do_all, stage, workload.deeds(count), 1.0)
        nursery.start_soon(_do_all, stage, faults.deeds(count // 4), 5.0)


async def _do_all(stage: Stage, deeds: list[Deed], mean_pause_s: float) -> None:
    """Many begin in the same instant, so that they race."""
    rng = stage.dice("pauses", mean_pause_s)
    async with trio.open_nursery() as nursery:
        for deed in deeds:
            if rng.chance(0.5):
                await trio.sleep(rng.expovariate(1 / mean_pause_s))
            else:
                await stage.few_checkpoints()
            nursery.start_soon(deed)


async def _await_clean_hosts(hosts: list[Host]) -> None:
    for host in hosts:
        while any((await host.launcher.take_inventory())[0].memos):  # noqa: ASYNC110
            await trio.sleep(1)


async def _compare_with_replay(stage: Stage, workload: Workload, disk: MemoryDisk) -> None:
    live = Live(*(await workload.call(ROOT, "digest")).value)
    try:
        verify(disk.open_reader(), live)
    except LogError as error:
        stage.report([Violation("a replay gives the same state", str(error))])


def _left_over(auditor: Auditor) -> str:
    jobs = ", ".join(map(str, auditor.ledger.jobs))
    return (
        f"left in the queue: {jobs}" if jobs else "a request, or an attempt on a node, never ended"
    )


def _crash(error: BaseException | None) -> Violation:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return Violation(
        "nothing crashes by itself", "".join(traceback.format_exception(error, limit=-5))
    )


@contextlib.contextmanager
def _seeded_scheduling(seed: int) -> Iterator[None]:
    """Trio has this switch for Hypothesis's sake, and no public name for it."""
    usual = trio_scheduler._ALLOW_DETERMINISTIC_SCHEDULING
    vars(trio_scheduler)["_ALLOW_DETERMINISTIC_SCHEDULING"] = True
    trio_scheduler._r.seed(seed)
    try:
        yield
    finally:
        vars(trio_scheduler)["_ALLOW_DETERMINISTIC_SCHEDULING"] = usual


@contextlib.contextmanager
def _listening(stage: Stage) -> Iterator[None]:
    """The product survives its own exceptions and only logs them. Here each is a violation."""

    def hear(logger: object, level: str, entry: structlog.typing.EventDict) -> str:
        if error := entry.get("exc_info"):
            stage.report([_crash(sys.exception() if error is True else error)])
        raise structlog.DropEvent

    usual = structlog.get_config()
    structlog.configure(processors=[hear])
    try:
        yield
    finally:
        structlog.configure(**usual)


class _Spin(trio.abc.Instrument):
    """Virtual time stands still while any task can run, so no timeout would end a busy loop."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self._instant, self._turns = stage, 0.0, 0

    def before_io_wait(self, timeout: float) -> None:
        self._turns += 1
        if self._turns % _MOST_TURNS_IN_AN_INSTANT == 0:
            earlier, self._instant = self._instant, trio.current_time()
            self._stage.require(
                self._instant > earlier + 1e-3, "nothing spins", "time stands still"
            )
