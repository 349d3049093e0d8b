"""What a node can do with no controller in the way: trivial jobs a second, and one job's time."""

import functools
import os
import statistics
import tempfile
import time
from pathlib import Path

import trio

from ctld.agent import files, host, messages, service, shutdown, spool
from ctld.agent.emulation import EmulatedLauncher
from tests.agent import stand

SLOTS = 64
ENVIRONMENT = b"".join(b"VARIABLE_%d=%s\0" % (number, b"x" * 40) for number in range(50))


async def _measure(node: stand.Stand, jobs: int, **user: int) -> tuple[float, float]:
    launch = functools.partial(
        node.launch, "true", ENVIRONMENT + b"CTLD_EMULATE_SECONDS=0", b"/dev/null", **user
    )

    async def rate(count: int, slots: int) -> float:
        began = time.perf_counter()
        for number in range(count + slots):
            if number >= slots:
                ended = await node.report()
                assert (ended.cause, ended.code) == (messages.Cause.EXITED, 0), ended
                node.send(messages.Forget(ended.job, 0))
            if number < count:
                launch()
        return count / (time.perf_counter() - began)

    one_ms = statistics.median([1000 / await rate(1, 1) for _ in range(100)])
    return await rate(jobs, SLOTS), one_ms


async def _real(folder: Path, confine: bool, user: dict[str, int]) -> tuple[float, float]:
    spool.create(folder / files.LOCAL_SPOOL)
    serve = functools.partial(spool.serve, folder / files.LOCAL_SPOOL)
    async with stand.opened(serve, host=host.this_host(folder / "ctld.sock")) as node:
        node.rules = messages.Rules(confine=confine)
        node.share = messages.Share("n1", len(os.sched_getaffinity(0)), memory_mb=100)
        return await _measure(node, 2000, **user)


async def _emulated() -> tuple[float, float]:
    async with stand.opened(functools.partial(service.serve, EmulatedLauncher())) as node:
        return await _measure(node, 20_000)


def main() -> None:
    cases = [("the launcher's own user", False, {})]
    if os.geteuid() == 0:
        nobody = {"uid": 65534, "gid": 65534}
        cases += [("another user", False, nobody), ("another user, in cgroups", True, nobody)]
    print(f"| Jobs of | A second, on {SLOTS} slots | One, from order to report |\n|---|---|---|")
    for name, confine, user in cases:
        with tempfile.TemporaryDirectory() as folder:
            os.chmod(folder, 0o711)
            rate, one_ms = trio.run(_real, Path(folder), confine, user)
            shutdown.stop(Path(folder), kill_jobs=True)
        print(f"| {name} | {rate:,.0f} | {one_ms:.1f} ms |")
    rate, one_ms = trio.run(_emulated)
    print(f"| an emulated node | {rate:,.0f} | {one_ms:.1f} ms |")


if __name__ == "__main__":
    main()
