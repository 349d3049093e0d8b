"""Each command at a usual size and at ten times that, in jobs, nodes, users and history."""

import contextlib
import time

from tests.harness import ME, Cluster, wait_until

CONFIG = """
NodeName=n[1-{nodes}] CPUs=32 RealMemory=64000
PartitionName=main Nodes=ALL Default=YES
PriorityWeightAge=1000
PriorityWeightFairShare=1000
"""
SIZES = 10_000, 100_000
JOBS_PER_NODE, JOBS_PER_USER, JOBS_PER_FINISHED_JOB = 100, 100, 2


def timed(cluster, command, rounds=1):
    """The least of a few tries, in seconds."""
    taken = []
    for _ in range(rounds):
        began = time.perf_counter()
        cluster.run(command, timeout=600)
        taken.append(time.perf_counter() - began)
    return min(taken)


def make_history(cluster, jobs):
    cluster.submit(f"-a 1-{jobs} -t 1", env={"CTLD_EMULATE_SECONDS": "0"})
    wait_until(lambda: cluster.run("squeue -h -o %F"), "", patience_s=600)


def measure(cluster, jobs):
    nodes, state = jobs // JOBS_PER_NODE, f"--state-dir {cluster.state_dir}"
    cluster.start(CONFIG.format(nodes=nodes), "emulated")
    make_history(cluster, jobs // JOBS_PER_FINISHED_JOB)
    yield "sacct", timed(cluster, "sacct")
    yield "ctld log", timed(cluster, f"ctld log {state}")
    (cluster.work / "change.conf").write_text("PriorityWeightJobSize=1000\n")
    yield "ctld whatif", timed(cluster, f"ctld whatif --config change.conf {state}")

    cluster.run("sacctmgr -i add account lab")
    users = ",".join(f"user{n}" for n in range(jobs // JOBS_PER_USER))
    yield "sacctmgr add user", timed(cluster, f"sacctmgr -i add user {users} Account=lab")
    cluster.wait_for_state(cluster.submit(f"-N{nodes} --exclusive -t 60"), "RUNNING")
    (cluster.work / "many").write_text(
        "".join(
            f"-J j{n} -c {1 + n % 8} --mem={1 + n % 997} -t {1 + n % 499} --wrap 'echo {n}'\n"
            for n in range(jobs)
        )
    )
    yield "sbatch --many", timed(cluster, "sbatch --many many")
    last = cluster.submit()
    for command in ("squeue", "squeue --start", "sprio", "sinfo", "sinfo -N", "sshare -a"):
        yield command, timed(cluster, command, rounds=3)
    yield "sacctmgr show assoc", timed(cluster, "sacctmgr show assoc", rounds=3)
    yield "scontrol why", timed(cluster, f"scontrol why {last}", rounds=3)
    yield "ctld log --job", timed(cluster, f"ctld log --job {last} {state}")
    cluster.config.write_text(CONFIG.format(nodes=nodes + 1))
    yield "scontrol reconfigure", timed(cluster, "scontrol reconfigure")
    yield "scancel -u", timed(cluster, f"scancel -u {ME}")
    wait_until(lambda: cluster.run("squeue -h -o %i"), "")


def main():
    columns = []
    for jobs in SIZES:
        with contextlib.redirect_stdout(None), contextlib.closing(Cluster()) as cluster:
            columns.append(dict(measure(cluster, jobs)))
    usual, large = columns
    print(f"| Command | {SIZES[0]:,} jobs | {SIZES[1]:,} jobs | Growth |\n|---|--:|--:|--:|")
    for command, taken_s in usual.items():
        later_s = large[command]
        print(
            f"| `{command}` | {taken_s:.3f} s | {later_s:.3f} s | {later_s / taken_s:.1f} times |"
        )


if __name__ == "__main__":
    main()
