"""The controller's memory while a million jobs pass through, and its CPU time when idle."""

import contextlib
import time

import psutil

from tests.harness import Cluster, wait_until

CONFIG = "NodeName=n[1-100] CPUs=16\nPartitionName=main Nodes=ALL Default=YES\n"
ROUNDS, JOBS_IN_A_ROUND, IDLE_S = 10, 100_000, 20


def main():
    with contextlib.closing(Cluster()) as cluster:
        cluster.start(CONFIG, "emulated")
        controller = psutil.Process(cluster.pid)
        print("| Jobs finished | Memory | Jobs a second |\n|---|---|---|")
        for done in range(1, ROUNDS + 1):
            began = time.perf_counter()
            cluster.submit(f"-a 1-{JOBS_IN_A_ROUND}", env={"CTLD_EMULATE_SECONDS": "0"})
            wait_until(lambda: cluster.run("squeue -h -t PD -o %F"), "", patience_s=600)
            rate, memory_mb = (
                JOBS_IN_A_ROUND / (time.perf_counter() - began),
                controller.memory_info().rss >> 20,
            )
            print(f"| {done * JOBS_IN_A_ROUND:,} | {memory_mb} MiB | {rate:,.0f} |", flush=True)
        wait_until(lambda: cluster.run("squeue -h"), "")
        cpu_s = sum(controller.cpu_times()[:2])
        time.sleep(IDLE_S)
        print(
            f"\nIdle, it uses {(sum(controller.cpu_times()[:2]) - cpu_s) / IDLE_S:.2%} of a core."
        )


if __name__ == "__main__":
    main()
