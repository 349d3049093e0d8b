"""What the client commands cost, alone and with 20,000 different jobs in the queue."""

import compileall
import statistics
import subprocess
import sys
import time

import clients
import protocol
from tests.harness import Cluster

JOBS = 20_000
CONFIG = "NodeName=n[1-4] CPUs=16 RealMemory=64000\nPartitionName=main Nodes=ALL Default=YES\n"


def times_ms(cluster, commands, rounds):
    """The median for each command. They take turns, so that a slow spell hits all alike."""
    samples = {name: [] for name in commands}
    for _ in range(rounds):
        for name, words in commands.items():
            start = time.perf_counter()
            subprocess.run(
                words, env=cluster.env, cwd=cluster.work, stdout=subprocess.DEVNULL, check=True
            )
            samples[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(each) for name, each in samples.items()}


def main():
    for package in (clients, protocol):  # As pip does when it installs them.
        compileall.compile_dir(package.__path__[0], quiet=1)
    cluster = Cluster()
    try:
        cluster.start(CONFIG, "emulated")
        (cluster.work / "job.sh").write_text("#!/bin/sh\n#SBATCH -t 10\nsleep 600\n")
        blocker = cluster.submit("-N4 --exclusive -t 600")
        calls = ["sbatch job.sh", f"squeue -j {blocker}", f"scontrol show job {blocker}", "sinfo"]
        commands = {"python -c pass": [sys.executable, "-c", "pass"]}
        single = times_ms(cluster, commands | {call: call.split() for call in calls}, rounds=60)
        print("| Command | ms | Against `python -c pass` |\n|---|---|---|")
        for name, ms in single.items():
            print(f"| `{name}` | {ms:.1f} | {ms / single['python -c pass']:.2f} |")

        lines = (f"-J job{n} -t {n % 500 + 1} -c {n % 16 + 1} job.sh {n}\n" for n in range(JOBS))
        (cluster.work / "jobs").write_text("".join(lines))
        print(f"\n| With {JOBS} jobs | ms |\n|---|---|")
        for call, rounds in [
            ("sbatch --many jobs", 1),
            ("squeue", 15),
            (f"squeue -j {JOBS}", 15),
            ("squeue --start", 3),
            ("squeue --json", 1),
            ("scancel --me", 1),
        ]:
            print(f"| `{call}` | {times_ms(cluster, {call: call.split()}, rounds)[call]:.0f} |")
    finally:
        cluster.close()


if __name__ == "__main__":
    main()
