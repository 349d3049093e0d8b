"""One controller with 10,000 emulated nodes and a million pending jobs of 2,000 users. Needs root.

python -m tests.bench.scale [--jobs N] [--seed S]
"""

import argparse
import contextlib
import math
import multiprocessing
import operator
import os
import random
import statistics
import time
import urllib.request
from collections import Counter

import psutil
from prometheus_client.parser import text_string_to_metric_families

from clients.connection import Controller
from tests.bench.commands import timed
from tests.harness import Cluster, wait_until
from tests.hosts import free_port

USERS = range(20_000, 22_000)
ACCOUNTS = 50
JOBS_IN_A_REQUEST, FEEDERS = 50, 4
SHAPES = 5000

METRICS = f"127.0.0.1:{free_port()}"

CONFIG = f"""
MetricsListen={METRICS}
NodeName=c[0001-7000] CPUs=16 RealMemory=64000
NodeName=i[0001-2000] CPUs=16 RealMemory=64000 Features=ib
NodeName=m[001-600] CPUs=16 RealMemory=512000 Features=bigmem
NodeName=g[001-400] CPUs=16 RealMemory=256000 Gres=gpu:a100:4
PartitionName=DEFAULT State=DOWN MaxTime=2-0
PartitionName=all Nodes=ALL Default=YES
PartitionName=owners Nodes=c[0001-2000],i[0001-1000],m[001-300],g[001-200] PriorityJobFactor=10
PriorityWeightAge=1000
PriorityWeightFairShare=10000
PriorityWeightQOS=2000
PriorityWeightPartition=1000
PriorityWeightJobSize=500
PriorityWeightScarcity=500
"""


def random_shape(rng):
    shape = {
        "cpus_per_task": rng.choice((2, 4, 4, 8, 8, 16)),
        "mem_per_node": rng.randint(1, 64) * 250,
    }
    return (
        shape
        | rng.choices(
            (
                {},
                {"min_nodes": rng.choice((2, 4, 8)), "constraint": "ib"},
                {"mem_per_node": rng.randint(70, 250) * 1000},
                {"gres_per_node": [("gpu", rng.choice((1, 2, 4)))]},
            ),
            (90, 4, 3, 3),
        )[0]
    )


class Submitter:
    """Submits as any user, since the socket tells who that is."""

    def __init__(self, seed, run_s):
        self.rng = random.Random(seed)
        self.shapes = [random_shape(self.rng) for _ in range(SHAPES)]
        self.blobs = [b"#!/bin/sh\ntrue\n"]
        self.blobs += [b"CTLD_EMULATE_SECONDS=%g\0" % (run_s * part) for part in (0.5, 1, 1.5)]

    def job(self):
        rng = self.rng
        terms = {
            "limit_s": 60 * rng.randint(5, 1440),
            "partitions": rng.choice((["all"], ["all", "owners"])),
            "qos": rng.choice((["normal"], ["normal", "high"])),
        }
        return {
            "name": f"job{rng.getrandbits(32)}",
            "script": 0,
            "environment": rng.randint(1, 3),
            "shape": rng.choice(self.shapes),
            "terms": terms,
        }

    def submit(self, count):
        """Their ids, and the seconds that the request took."""
        jobs = [self.job() for _ in range(count)]
        with contextlib.closing(Controller()) as controller:
            os.seteuid(self.rng.choice(USERS))
            try:
                began = time.perf_counter()
                ids = controller.call("submit", blobs=self.blobs, jobs=jobs)
            finally:
                os.seteuid(0)
        assert all(isinstance(each, int) for each in ids), ids
        return ids, time.perf_counter() - began


def counters():
    with contextlib.closing(Controller()) as controller:
        return controller.call("diagnostics")


def top_up(options, number, stop):
    """Submit a job for each one that starts, so that the queue stays as long as it is."""
    submitter = Submitter(options.seed, options.run_s)
    submitter.rng.seed(options.seed + number)  # The same shapes, but other jobs.
    while not stop.is_set():
        seen = counters()
        wanted = options.jobs - int(seen["jobs_pending"])
        for _ in range(min(wanted // JOBS_IN_A_REQUEST // FEEDERS, 40)):
            submitter.submit(JOBS_IN_A_REQUEST)
        time.sleep(0.2)


def probe(submitter, seconds):
    """Round trips of one submission, and of a query for that job, in milliseconds."""
    submissions, queries, until = [], [], time.monotonic() + seconds
    with contextlib.closing(Controller()) as controller:
        while time.monotonic() < until:
            (job_id,), taken_s = submitter.submit(1)
            began = time.perf_counter()
            controller.pages(
                "jobs", columns=["state_reason", "priority"], jobs=[str(job_id)], states=["PENDING"]
            )
            queries.append(1000 * (time.perf_counter() - began))
            submissions.append(1000 * taken_s)
            time.sleep(0.01)
    return submissions, queries


def spread(samples_ms):
    percentiles = statistics.quantiles(samples_ms, n=100, method="inclusive")
    return f"{percentiles[49]:.0f} ms; {percentiles[98]:.0f} ms"


def answer_times():
    """For each op and bound, how many answers have taken no longer inside the controller."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://{METRICS}/metrics"
    ) as page:
        families = text_string_to_metric_families(page.read().decode())
    samples = [s for each in families for s in each.samples]
    buckets = [each for each in samples if each.name == "ctld_answer_seconds_bucket"]
    return Counter({(b.labels["op"], float(b.labels["le"])): b.value for b in buckets})


def spread_inside(times, op):
    def bound_ms(share):
        wanted = share * times[op, math.inf]
        return 1000 * min(bound for (of, bound), n in times.items() if of == op and n >= wanted)

    return f"under {bound_ms(0.5):.0f} ms; under {bound_ms(0.99):.0f} ms"


def enrol(cluster):
    cluster.run("sacctmgr -i add qos high Priority=10 GrpTRES=cpu=20000 MaxJobsPerUser=50")
    cluster.run("sacctmgr -i modify qos normal set MaxTRESPerUser=cpu=2000")
    for account in range(ACCOUNTS):
        users = ",".join(map(str, USERS[account::ACCOUNTS]))
        cluster.run(
            f"sacctmgr -i add account a{account} Fairshare={1 + account % 7} GrpTRES=cpu=30000"
        )
        cluster.run(f"sacctmgr -i add user {users} Account=a{account} QOS=normal,high")


def row(work, figure):
    print(f"| {work} | {figure} |", flush=True)


def processes(cluster):
    """The controller's own. Its agent stands for the nodes."""
    return [psutil.Process(cluster.pid), *filter(None, [cluster.annex])]


def cpu_times_s(cluster):
    return [sum(each.cpu_times()[:2]) for each in processes(cluster)]


def churn(cluster, options, submitter):
    for partition in ("all", "owners"):
        cluster.run(f"scontrol update PartitionName={partition} State=UP", timeout=600)
    stop = multiprocessing.Event()
    feeders = [
        multiprocessing.Process(target=top_up, args=(options, number, stop))
        for number in range(1, FEEDERS + 1)
    ]
    for feeder in feeders:
        feeder.start()
    try:
        wait_until(lambda: counters().get("jobs_completed", 0) > 10_000, patience_s=600)
        times_before = answer_times()
        before, cpu_before, began = counters(), cpu_times_s(cluster), time.perf_counter()
        submissions, queries = probe(submitter, options.seconds)
        after, taken_s = counters(), time.perf_counter() - began
        cpu_s = list(map(operator.sub, cpu_times_s(cluster), cpu_before, strict=True))
        times = answer_times() - times_before
    finally:
        stop.set()
        for feeder in feeders:
            feeder.join()
    gain = {name: after[name] - before.get(name, 0) for name in after}
    rates = [gain[f"jobs_{what}"] / taken_s for what in ("submitted", "started", "completed")]
    row("jobs submitted; started; finished, a second", "; ".join(f"{rate:,.0f}" for rate in rates))
    row(
        "CPU time for each: the first process; the schedulers'",
        "; ".join(f"{1e6 * each / gain['jobs_completed']:.0f} µs" for each in cpu_s),
    )
    row("a submission meanwhile: median; 99th percentile", spread(submissions))
    row("the same inside the controller", spread_inside(times, "submit"))
    row("a one-job query meanwhile: median; 99th percentile", spread(queries))
    row("the same inside the controller", spread_inside(times, "jobs"))
    for name in ("priority", "main", "backfill"):
        row(f"the longest {name} pass", f"{after.get(f'{name}_max_s', 0):.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--seconds", type=float, default=60, help="how long the rate is measured")
    parser.add_argument("--run-s", type=float, default=4, help="how long a job runs, on average")
    options = parser.parse_args()
    print(f"| {options.jobs:,} pending jobs, seed {options.seed} | ctld |\n|---|---|")
    with contextlib.closing(Cluster()) as cluster:
        cluster.start(CONFIG, "emulated")
        os.environ["CTLD_SOCKET"] = str(cluster.socket)
        enrol(cluster)
        submitter, began = Submitter(options.seed, options.run_s), time.perf_counter()
        for _ in range(options.jobs // 250):
            (job_id, *_), _ = submitter.submit(250)
        row(
            "filling the queue, jobs a second",
            f"{options.jobs / (time.perf_counter() - began):,.0f}",
        )
        churn(cluster, options, submitter)
        resident = sum(each.memory_info().rss for each in processes(cluster))
        row("the controller's memory for each pending job", f"{resident / options.jobs:,.0f} bytes")
        row(
            "`scontrol why`, with its full backfill pass",
            f"{timed(cluster, f'scontrol why {job_id}'):.2f} s",
        )
        for command in ("sinfo", "sshare -a", f"sprio -j {job_id}", f"squeue -u {USERS[0]}"):
            row(f"`{command.split()[0]}`", f"{timed(cluster, command):.2f} s")
        row("`sacctmgr add qos`", f"{timed(cluster, 'sacctmgr -i add qos new'):.2f} s")
        cluster.config.write_text(CONFIG + "KillWait=10\n")
        row("`scontrol reconfigure`", f"{timed(cluster, 'scontrol reconfigure'):.2f} s")
        cluster.kill()
        row(
            "restart after `kill -9`",
            f"{timed(cluster, f'ctld start --state-dir {cluster.state_dir}'):.1f} s",
        )


if __name__ == "__main__":
    main()
