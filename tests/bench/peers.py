"""ctld beside tuned Slurm and HyperQueue, in one run, through the commands that users call.

SLURM_PEER and HYPERQUEUE_RATE name the scripts that run the peers (see docs/performance.md). A
peer whose variable is unset is left out. They need root.
"""

import argparse
import contextlib
import os
import random
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

from tests.harness import Cluster, wait_until

ARRAY, QUEUE = 2000, 20_000
TUNING = """
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,default_queue_depth=1000,\
bf_interval=1,bf_max_job_test=100000,bf_continue
MaxJobCount=100000
MaxArraySize=10000
"""


def config(cpus):
    nodes = f"NodeName=n[1-4] CPUs={cpus} RealMemory=64000\nDefMemPerCPU=10\n"
    return nodes + "PartitionName=main Nodes=n[1-4] Default=YES\n"


class Ctld(Cluster):
    def __init__(self, cpus=None):
        super().__init__()
        if cpus:
            self.start(config(cpus))
        else:
            self.start(None, "")

    def submit_many(self, lines):
        (self.work / "many").write_text("\n".join(lines))
        self.run("sbatch --many many")

    def crash_and_start(self):
        self.kill()
        self.restart()


class Slurm(Cluster):
    def __init__(self, cpus):
        super().__init__()
        self.peer = ["bash", os.environ["SLURM_PEER"]]
        self.config.write_text(config(cpus) + TUNING)
        self.run([*self.peer, "up", self.state_dir, self.config], timeout=120)
        self.env |= {"SLURM_CONF": str(self.state_dir / "slurm.conf"), "PATH": os.defpath}

    def _commands(self, user):
        return Path("/usr/bin")

    def submit_many(self, lines):
        loops = []
        for part in range(4):
            script = self.work / f"loop{part}"
            script.write_text("".join(f"sbatch {line} >/dev/null\n" for line in lines[part::4]))
            loops.append(self.spawn(["sh", "-e", script]))
        assert [loop.wait() for loop in loops] == [0] * 4

    def crash_and_start(self):
        pid = int((self.state_dir / "slurmctld.pid").read_text())
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not Path(f"/proc/{pid}/exe").exists())
        self.run([*self.peer, "restart", self.state_dir])

    def close(self):
        self.run([*self.peer, "down", self.state_dir], timeout=120)
        self.state_dir = self.folder / "gone"
        super().close()


def elapsed_ms(action):
    began = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - began)


def call_ms(cluster, command, rounds):
    words = command if isinstance(command, list) else command.split()

    def call():
        subprocess.run(
            words, env=cluster.env, cwd=cluster.work, stdout=subprocess.DEVNULL, check=True
        )

    return statistics.median(elapsed_ms(call) for _ in range(rounds))


def stamps(cluster, count):
    """The times at which that many jobs ran their first command."""
    path = cluster.work / "stamps"
    wait_until(lambda: path.exists() and len(path.read_text().split()) >= count, patience_s=300)
    times = [float(each) for each in path.read_text().split()]
    path.unlink()
    return times


def first_command_ms(cluster, options="", rounds=45):
    (cluster.work / "stamp.sh").write_text("#!/bin/bash\necho $EPOCHREALTIME >>stamps\n")
    samples = []
    for _ in range(rounds):
        time.sleep(random.uniform(0.3, 1.3))  # So that no round falls in step with a peer's timer.
        began = time.time()
        cluster.submit(f"-o /dev/null {options} stamp.sh", wrap=None)
        samples.append(1000 * (stamps(cluster, 1)[0] - began))
    return statistics.median(samples)


def chain_link_ms(cluster, links=20):
    head = last = cluster.submit("-H -o /dev/null stamp.sh", wrap=None)
    for _ in range(links):
        last = cluster.submit(f"-d afterok:{last} -o /dev/null stamp.sh", wrap=None)
    cluster.run(f"scontrol release {head}")
    times = stamps(cluster, links + 1)
    return 1000 * (times[-1] - times[0]) / links


def array_rate(cluster):
    ran = cluster.work / "ran"
    ran.write_text("")
    began = time.perf_counter()
    cluster.submit(f"-a 1-{ARRAY} -o /dev/null", wrap="echo >>ran")
    while ran.stat().st_size < ARRAY:
        time.sleep(0.01)
    wait_until(lambda: cluster.run("squeue -h"), "")
    return ARRAY / (time.perf_counter() - began)


def deep_queue(cluster, seed):
    """One node is idle, and is kept for a wide job. Only a short job can use it meanwhile."""
    rng = random.Random(seed)
    cluster.wait_for_state(cluster.submit("-N3 --exclusive -t 60", wrap="sleep 3000"), "RUNNING")
    cluster.submit("-N4 --exclusive -t 60")
    lines = [
        f"-J j{n} -c {rng.randint(1, 16)} --mem={rng.randint(1, 64)}00 -t {rng.randint(90, 1440)}"
        f" stamp.sh {n}"
        for n in range(QUEUE)
    ]
    found = {"many": elapsed_ms(lambda: cluster.submit_many(lines)) / QUEUE}
    time.sleep(6)  # Slurm saves its state every five seconds.
    found["backfill"] = first_command_ms(cluster, "-t 1", rounds=21)
    found["squeue"] = call_ms(cluster, "squeue", 15)
    ask = "squeue -h -t R -o %i"
    found["restart"] = elapsed_ms(lambda: (cluster.crash_and_start(), cluster.run(ask)))
    assert len(cluster.lines("squeue -h")) >= QUEUE
    return found


def measure(system, seed):
    found = {}
    with contextlib.closing(system(16)) as cluster:
        found["start"], found["link"] = first_command_ms(cluster), chain_link_ms(cluster)
        found["64 slots"], found["srun"] = array_rate(cluster), call_ms(cluster, "srun true", 21)
        job = cluster.submit("-H")
        found["squeue -j"] = call_ms(cluster, f"squeue -j {job}", 101)
        found["show job"] = call_ms(cluster, f"scontrol show job {job}", 101)
        found["sbatch"] = call_ms(cluster, "sbatch -H stamp.sh", 101)
        found["python"] = call_ms(cluster, [sys.executable, "-c", "pass"], 101)
    with contextlib.closing(system(128)) as cluster:
        found["512 slots"] = array_rate(cluster)
    with contextlib.closing(system(16)) as cluster:
        (cluster.work / "stamp.sh").write_text("#!/bin/sh\n")
        return found | deep_queue(cluster, seed)


ROWS = (
    ("start", "from calling `sbatch` to the job's first command", "ms"),
    ("link", "one link of an `afterok` chain", "ms"),
    ("64 slots", f"an array of {ARRAY:,} trivial jobs on 64 slots", "jobs/s"),
    ("512 slots", "the same on 512 slots", "jobs/s"),
    ("srun", "`srun true`", "ms"),
    ("many", f"{QUEUE:,} different jobs: `sbatch --many`, or four loops", "ms a job"),
    ("backfill", "a short job backfilled from behind them", "ms"),
    ("squeue", "`squeue` listing them", "ms"),
    ("restart", "from `kill -9` to answering again, with them", "ms"),
    ("sbatch", "one call of `sbatch`", "ms"),
    ("squeue -j", "one call of `squeue -j`", "ms"),
    ("show job", "one call of `scontrol show job`", "ms"),
)


def figure(value, unit):
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    seed = parser.parse_args().seed
    with contextlib.redirect_stdout(sys.stderr):  # A closing cluster prints its diagnostics.
        own = measure(Ctld, seed)
        with contextlib.closing(Ctld()) as cluster:
            confined = array_rate(cluster)
        slurm = measure(Slurm, seed) if os.environ.get("SLURM_PEER") else {}
    print(f"| Work (seed {seed}) | ctld | Slurm | ctld is faster by |\n|---|---|---|---|")
    for key, work, unit in ROWS:
        peer = ratio = ""
        if slurm:
            gain = own[key] / slurm[key] if unit == "jobs/s" else slurm[key] / own[key]
            peer, ratio = figure(slurm[key], unit), f"{gain:.3g} times"
        print(f"| {work} | {figure(own[key], unit)} | {peer} | {ratio} |")
    print(f"\n`python -c pass` takes {figure(own['python'], 'ms')}.")
    print(f"On this machine's own CPUs, in cgroups, the array runs {confined:,.0f} jobs/s.")
    if script := os.environ.get("HYPERQUEUE_RATE"):
        rate = subprocess.run(
            ["bash", script, str(ARRAY)], capture_output=True, text=True, check=True
        )
        print(f"HyperQueue runs it at {int(rate.stdout):,} jobs/s on 64 slots, with no journal.")


if __name__ == "__main__":
    main()
