"""Simulation on real traces, the rate at which a log is folded, and how soon an instant opens.

python -m tests.bench.simulation [--jobs N] [TRACE...]
"""

import argparse
import gc
import itertools
import json
import random
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import attrs

from ctld.actors.world import World
from ctld.log.memory import MemoryDisk
from ctld.log.opening import open_reader
from ctld.model.state import State
from ctld.sim.staging import stage
from ctld.sim.traces import read_trace
from tests.harness import BIN
from tests.sim.workloads import EASY, RESPONSIVE, Recorder, busy_jobs, swf

_FOLDED_EVENTS = 400_000


def timed(*words):
    """The command's output, and the seconds of CPU and of the clock that it took."""

    def cpu_s():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began = cpu_s(), time.perf_counter()
    output = subprocess.run([BIN / "ctld", *words], stdout=subprocess.PIPE, check=True).stdout
    return output, cpu_s() - began[0], time.perf_counter() - began[1]


def traces(paths, folder):
    easy = folder / "easy.conf"
    easy.write_text(EASY)
    print("| Trace | Policy | Mean bounded slowdown | Longest wait | Jobs/s | Jobs/CPU-s |")
    print("|---|---|--:|--:|--:|--:|")
    for path in paths:
        for config in easy, RESPONSIVE:
            output, cpu_s, wall_s = timed("simulate", path, "--config", config, "--json")
            found = json.loads(output)
            figures = f"{found['mean_bounded_slowdown']:.2f} | {found['max_wait_s'] / 3600:.0f} h"
            rates = f"{found['jobs'] / wall_s:,.0f} | {found['jobs'] / cpu_s:,.0f}"
            print(f"| {path.name} | {config.stem} | {figures} | {rates} |", flush=True)


def write_log(folder, jobs):
    """A commit for each instant, and snapshots as often as a controller takes them."""
    (folder / "log.swf").write_text(swf(busy_jobs(1, jobs, load=0.5)))
    workload, saved_seq = stage(read_trace(folder / "log.swf"), None).workload, 0
    spacing = attrs.fields(World).snapshot_events.default

    def is_snapshot_due(state):
        nonlocal saved_seq
        if due := state.seq - saved_seq >= spacing:
            saved_seq = state.seq
        return due

    disk = MemoryDisk()  # Two million syncs would take longer than all the rest.
    for _ in Recorder(disk.open_log()).play(workload, is_snapshot_due=is_snapshot_due):
        pass
    disk.save(folder)


def replay(folder, jobs):
    with open_reader(folder) as reader:
        last, state = reader.last_seq(), State()
        began = time.process_time()
        reader.advance(state, _FOLDED_EVENTS)
        rate = state.seq / (time.process_time() - began)
        saved = [0, *(each.seq for each in reader.snapshots()), last + 1]
    _, furthest = max((after - before, after - 1) for before, after in itertools.pairwise(saved))
    opening = [
        timed("replay", "--state-dir", folder, "--until", str(seq), "--", "squeue")[1:]
        for seq in (furthest, *random.Random(1).sample(range(1, last), 4))
    ]
    cpu_s, wall_s = map(max, zip(*opening, strict=True))
    print(f"| Replay of {jobs:,} jobs, {last:,} events | |\n|---|--:|")
    print(f"| Events folded per CPU-second | {rate:,.0f} |")
    print(f"| `replay --until SEQ -- squeue` at its slowest | {wall_s:.2f} s ({cpu_s:.2f} CPU-s) |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", type=Path)
    parser.add_argument("--jobs", type=int, default=1_000_000, help="in the log; 0 for none")
    arguments = parser.parse_args()
    gc.disable()
    with tempfile.TemporaryDirectory() as name:
        if arguments.traces:
            traces(arguments.traces, Path(name))
            print()
        if arguments.jobs:
            write_log(Path(name), arguments.jobs)
            replay(Path(name), arguments.jobs)


if __name__ == "__main__":
    main()
