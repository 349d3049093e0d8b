"""Many different jobs: submitting them, explaining one, and cancelling them beside other users."""

import contextlib
import time

from tests.harness import ME, Cluster

CONFIG = """
NodeName=n[1-100] CPUs=32 RealMemory=64000
PartitionName=main Nodes=ALL Default=YES
"""
BATCH, BATCHES = 20_000, 5


def timed(cluster, command):
    began = time.perf_counter()
    cluster.run(command)
    return time.perf_counter() - began


def main():
    with contextlib.closing(Cluster()) as cluster:
        cluster.start(CONFIG, "emulated")
        cluster.wait_for_state(cluster.submit("-N100 --exclusive -t 60"), "RUNNING")
        (cluster.work / "many").write_text(
            "".join(
                f"-J j{n} -c {1 + n % 8} --mem={1 + n % 997} -t {1 + n % 499} --wrap 'echo {n}'\n"
                for n in range(BATCH)
            )
        )
        submissions = [timed(cluster, "sbatch --many many") for _ in range(BATCHES)]
        total = BATCH * BATCHES
        why_s = timed(cluster, f"scontrol why {total}")
        began, others = time.perf_counter(), []
        cancelling = cluster.spawn(f"scancel -u {ME} -t PD")
        while cancelling.poll() is None:
            others.append(timed(cluster, "scontrol show job 1"))
        cancel_s = time.perf_counter() - began
        assert cluster.lines("squeue -h -o %i") == ["1"]
    print("| What | Seconds |\n|---|---|")
    print(f"| `sbatch --many`, {BATCH:,} different jobs, empty queue | {submissions[0]:.2f} |")
    print(f"| the same, behind {total - BATCH:,} | {submissions[-1]:.2f} |")
    print(f"| `scontrol why` of the last of {total:,} | {why_s:.2f} |")
    print(f"| `scancel` of {total:,} by filter | {cancel_s:.2f} |")
    print(f"| slowest other command meanwhile | {max(others):.2f} |")


if __name__ == "__main__":
    main()
