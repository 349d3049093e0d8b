"""How long srun takes to run a trivial task, and how fast it streams."""

import contextlib
import statistics
import subprocess
import sys
import time

from tests.harness import BIN, Cluster

RUNS = 100
STREAMED_MB = 500


def _seconds(cluster, command, **options):
    began = time.perf_counter()
    subprocess.run(command, env=cluster.env, cwd=cluster.work, check=True, **options)
    return time.perf_counter() - began


def _median_ms(cluster, command):
    runs = [_seconds(cluster, command, stdin=subprocess.DEVNULL) for _ in range(RUNS)]
    return f"{1000 * statistics.median(runs):.1f} ms"


def _rate(cluster, pipeline):
    return f"{STREAMED_MB / _seconds(cluster, pipeline, shell=True):.0f} MB/s"


def main():
    srun, zeros = BIN / "srun", f"head -c {STREAMED_MB}000000 /dev/zero"
    # A closing cluster prints its diagnostics.
    with contextlib.redirect_stdout(None), contextlib.closing(Cluster().start()) as cluster:
        job_id = cluster.submit()
        cluster.wait_for_state(job_id, "RUNNING")
        rows = {
            "`python -c pass`": _median_ms(cluster, [sys.executable, "-c", "pass"]),
            "`srun true`": _median_ms(cluster, [srun, "true"]),
            "`srun true` inside a job": _median_ms(cluster, [srun, f"--jobid={job_id}", "true"]),
            "`srun -N3 -n12 true`": _median_ms(cluster, [srun, "-N3", "-n12", "true"]),
            "output of one task": _rate(cluster, f"srun {zeros} </dev/null | cat >/dev/null"),
            "input of one task": _rate(cluster, f"{zeros} | srun cat >/dev/null"),
        }
    print("| What | Measured |\n|---|---|")
    for what, figure in rows.items():
        print(f"| {what} | {figure} |")


if __name__ == "__main__":
    main()
