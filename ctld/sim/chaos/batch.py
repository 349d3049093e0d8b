"""Many seeds, over several processes."""

import gc
import hashlib
import multiprocessing
import os
import signal
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ctld.sim.chaos.run import Report, run_seed

# The policy's caches are sized for one cluster that lasts, and would fill with thousands.
_SEEDS_IN_A_PROCESS = 500


def run_seeds(seeds: range, processes: int, failures_dir: Path) -> Iterator[Report]:
    """In the order of the seeds."""
    context = multiprocessing.get_context("fork")
    with context.Pool(min(processes, len(seeds)), _prepare, (), _SEEDS_IN_A_PROCESS) as pool:
        yield from pool.imap(partial(run_seed, failures_dir=failures_dir), seeds)


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends the pool.
    os.environ["TZ"] = "UTC"  # Some refusals name an hour, and the log keeps them.
    time.tzset()
    gc.freeze()
    gc.set_threshold(50_000)


class Tally:
    def __init__(self) -> None:
        self.failed: list[Report] = []
        self._seeds = 0
        self._faults: Counter[str] = Counter()
        self._events: Counter[str] = Counter()
        self._fingerprint = hashlib.sha256()

    def add(self, report: Report) -> None:
        self._seeds += 1
        self._faults += report.faults
        self._events += report.events
        self._fingerprint.update(report.fingerprint.encode())
        if report.violations:
            self.failed.append(report)

    def summary(self) -> dict[str, Any]:
        failures = [
            {"seed": report.seed, **violation._asdict(), "log": str(report.saved_in)}
            for report in self.failed
            for violation in report.violations
        ]
        return {
            "seeds": self._seeds,
            "violations": len(failures),
            "faults": self._faults.total(),
            "events": self._events.total(),
            "fingerprint": self._fingerprint.hexdigest(),
            "faults_by_kind": dict(sorted(self._faults.items())),
            "events_by_kind": dict(sorted(self._events.items())),
            "failures": failures,
        }
