"""Many agents on real TLS connections to one controller, and their return after its restart.

The agents are the real ones with a launcher that runs nothing, all in this process.
"""

import contextlib
import json
import sys
import time

import psutil
import structlog
import trio

from ctld.agent import messages, service, spool
from ctld.agent.emulation import EmulatedLauncher
from ctld.agent.host import Host
from ctld.agent.remote import daemon, membership, tokens
from ctld.agent.remote.identity import Keyring
from tests.harness import Cluster, wait_until
from tests.hosts import free_port

JOINING_AT_ONCE = 32
IDLE_S = 20


class Swarm:
    def __init__(self, cluster: Cluster, count: int) -> None:
        self._cluster, self._count = cluster, count
        self._linked: set[str] = set()
        self._joining = trio.CapacityLimiter(JOINING_AT_ONCE)
        self.losses = 0

    async def be_agent(self, name: str, token: str) -> None:
        def link_changed(trouble: str) -> None:
            self.losses += bool(trouble) and name in self._linked
            (self._linked.discard if trouble else self._linked.add)(name)

        async with self._joining:
            joined = await membership.join(tokens.parse_token(token))
        settings = service.Settings(
            membership.Membership(Keyring(self._cluster.work), *joined).connect,
            (name,),
            Host(messages.Hardware((0,), 1000)),
            longest_retry_s=daemon.LONGEST_RETRY_S,
            link_changed=link_changed,
        )
        await service.serve(EmulatedLauncher(), settings)

    async def until_linked(self, count: int) -> None:
        while len(self._linked) != count:  # noqa: ASYNC110
            await trio.sleep(0.05)


async def _measure(cluster: Cluster, count: int) -> dict[str, str]:
    swarm, rows, blocking = Swarm(cluster, count), {}, trio.to_thread.run_sync

    @contextlib.contextmanager
    def timed(what: str):
        began = time.perf_counter()
        yield
        rows[what] = f"{time.perf_counter() - began:.1f} s"

    def all_are(state: str) -> None:
        wait_until(lambda: cluster.run("sinfo -h -o %t,%D"), f"{state},{count}\n")

    async with trio.open_nursery() as nursery:
        with timed("Issuing tokens, joining and connecting"):
            for name, token in json.loads(cluster.run(f"ctld token --json n[1-{count}]")).items():
                nursery.start_soon(swarm.be_agent, name, token)
            await swarm.until_linked(count)
        job = await blocking(cluster.submit, f"-N{count}")
        await blocking(all_are, "alloc")
        controller = psutil.Process(cluster.pid)
        controller.cpu_percent()
        await trio.sleep(IDLE_S)
        rows["The controller's CPU, on heartbeats alone"] = f"{controller.cpu_percent():.1f}%"
        rows["The controller's memory"] = f"{controller.memory_info().rss / 1e6:.0f} MB"
        rows["Connections lost meanwhile"] = str(swarm.losses)
        for down_s in 0, 10:
            await blocking(cluster.kill)
            await swarm.until_linked(0)
            await trio.sleep(down_s)
            what = f"From `ctld start`, {down_s} s after `kill -9`, until all are back"
            with timed(what):
                await blocking(cluster.restart)
                await swarm.until_linked(count)
                await blocking(all_are, "alloc")
            rows[what] += f" ({sum(psutil.Process(cluster.pid).cpu_times()[:2]):.1f} s of its CPU)"
        fields = await blocking(cluster.job, job)
        assert (fields["JobState"], fields["Restarts"]) == ("RUNNING", "0")
        with timed("Cancelling a job that ran on all of them throughout"):
            await blocking(cluster.run, f"scancel {job}")
            await blocking(all_are, "idle")
        nursery.cancel_scope.cancel()
    return rows


def main(count: int = 2000) -> None:
    spool.allow_many_files()
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    config = f"NodeName=n[1-{count}] RealMemory=1000\nAgentListen=127.0.0.1:{free_port()}\n"
    with contextlib.redirect_stdout(None), contextlib.closing(Cluster()) as cluster:
        rows = trio.run(_measure, cluster.start(config, nodes=""), count)
    print(f"| With {count:,} agents | |\n|---|---|")
    for what, figure in rows.items():
        print(f"| {what} | {figure} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
