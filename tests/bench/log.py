"""The log: the cost of a commit, replay, takeover, and sacct among millions of finished jobs.

Run it as `python -m tests.bench.log [FINISHED_JOBS]`.
"""

import contextlib
import os
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

from ctld.log import copying, schema
from ctld.log.database import inserts
from ctld.log.interface import Commit
from ctld.log.opening import open_log, open_reader
from ctld.model import job_events as ev
from ctld.model.events import Entry, encode_entries
from ctld.model.fold import apply_entry
from tests.harness import Cluster, wait_until
from tests.log.postgres_server import PROGRAMS, PostgresServer
from tests.log.story import DONE, Story, started, submitted

YEAR_S = 365 * 86400
USERS = 500


def median_ms(action, times):
    spans = []
    for _ in range(times):
        began = time.perf_counter()
        action()
        spans.append(time.perf_counter() - began)
    return statistics.median(spans) * 1000


def prepared(state, jobs, finish):
    """A commit, made ahead so that only its writing is timed."""
    entries = []
    for job_id in range(state.next_job_id, state.next_job_id + jobs):
        rest = (started(job_id), ev.Ended(job_id, DONE)) if finish else ()
        entries.append(Entry(state.seq + 1, time.time(), 0, b"", None, (submitted(job_id), *rest)))
        apply_entry(state, entries[-1])
    departed, state.departed = state.departed, []
    return Commit(entries[0].seq, state.seq, state.time, encode_entries(entries), {}, departed)


def commits(name, folder):
    with contextlib.closing(open_log(folder)) as log:
        state = Story(log).state
        for what, jobs, finish, times in (
            ("one submission", 1, False, 500),
            ("one finished job", 1, True, 500),
            ("100 finished jobs", 100, True, 200),
        ):
            ready = iter([prepared(state, jobs, finish) for _ in range(times)])
            spent = median_ms(lambda ready=ready: log.append(next(ready)), times)
            yield f"{name}: commit of {what}", f"{spent:.2f} ms"
    with open_reader(folder) as reader:
        spent = median_ms(lambda: reader.state_at(state.seq), 3)
    yield f"{name}: replay", f"{state.seq / spent * 1000:,.0f} events/s"


def bare_fsync(folder):
    with open(folder / "bare", "wb", buffering=0) as file:

        def write():
            os.pwrite(file.fileno(), bytes(4096), 0)
            os.fsync(file.fileno())

        return "a bare 4 KiB write and fsync", f"{median_ms(write, 500):.2f} ms"


def fill(folder, count):
    """A year of finished jobs. They go straight into sacct's table, with no events behind them."""
    with contextlib.closing(open_log(folder)) as log:
        story = Story(log)
        story.run_job()
        (model,), began = story.attempts, time.time() - YEAR_S
        log.db.rows("PRAGMA cache_size = -500000")
        for first in range(2, count + 1, 50_000):
            rows = []
            for job_id in range(first, min(first + 50_000, count + 1)):
                at = began + YEAR_S * job_id / count
                spec = submitted(0, f"run{job_id // 20}", 1000 + job_id % USERS).spec
                run = model.run._replace(started_at=at - 30)
                job = model._replace(
                    id=job_id,
                    spec=spec,
                    submitted_at=at - 60,
                    run=run,
                    ended_at=at,
                    steps_started=0,
                )
                rows.append(schema.attempt_row(1, job))
            log.db.commit(inserts("attempts", rows))


def accounting(count):
    with contextlib.closing(Cluster()) as cluster:
        cluster.state_dir.mkdir()
        fill(cluster.state_dir, count)
        cluster.start(nodes="emulated")
        some = ",".join(map(str, range(7, count, count // 100)))
        for what, options in (
            ("one job", f"-j {count // 2}"),
            ("100 jobs", f"-j {some}"),
            ("one name, all time", f"-a --name run{count // 40} -S 1971-01-01"),
            ("one user's day", "-u 1007 -S now-100days -E now-99days"),
            ("everyone, an hour half a year ago", "-a -S now-4000hours -E now-3999hours"),
        ):
            command = f"sacct -n -P {options}"
            rows, spent = (
                len(cluster.lines(command)),
                median_ms(lambda c=command: cluster.run(c), 9),
            )
            yield f"sacct among {count:,} jobs: {what} ({rows} rows)", f"{spent:.0f} ms"


def takeovers(url):
    """From the signal until the standby has acknowledged a job, with 20,000 in the queue."""
    with contextlib.closing(Cluster()) as leader, contextlib.closing(Cluster()) as standby:
        for cluster in leader, standby:
            cluster.run(f"ctld log use {url}")
            cluster.start(nodes="emulated")
        leader.run("sbatch --many -", input="--wrap true\n" * 20_000)
        for sent in signal.SIGSTOP, signal.SIGKILL:
            began = time.perf_counter()
            os.kill(leader.pid, sent)
            try:
                wait_until(standby.socket.exists)
                standby.submit()
                yield f"takeover after {sent.name}", f"{time.perf_counter() - began:.2f} s"
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(leader.pid, signal.SIGCONT)
            if sent == signal.SIGSTOP:
                wait_until(lambda old=leader: "standing by" in old.diagnostics)
                leader, standby = standby, leader


def main():
    print("| What | Median |\n|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = [bare_fsync(folder), *commits("SQLite", folder)]
        if PROGRAMS:
            with contextlib.closing(PostgresServer(fsync="on")) as server:
                copying.use_shared(folder / "shared", server.url)
                rows += commits("PostgreSQL", folder / "shared")
                server.execute("DROP SCHEMA ctld CASCADE")
                rows += takeovers(server.url)
    for what, figure in [*rows, *accounting(int(sys.argv[1]) if sys.argv[1:] else 5_000_000)]:
        print(f"| {what} | {figure} |")


if __name__ == "__main__":
    main()
