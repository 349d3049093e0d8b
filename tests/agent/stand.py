"""An agent on a test stand: the test plays its controller, over the real link."""

import itertools
import os
from contextlib import asynccontextmanager

import psutil
import trio
import trio.testing

from ctld.agent import link, messages, service


class Stand:
    """`serve(settings)` is the agent. It can be killed and started again."""

    def __init__(self, nursery, serve, directory=b"/", **settings):
        self.directory = directory
        self.rules = messages.Rules(kill_wait_s=30)
        self.share = messages.Share("n1", cpus=1)
        self._nursery, self._serve = nursery, serve
        self._dial, self._dialled = trio.open_memory_channel(0)
        self._settings = service.Settings(self._connect, longest_retry_s=0.05, **settings)
        self._job_ids = itertools.count(1)

    async def _connect(self):
        ours, theirs = trio.testing.memory_stream_pair()
        await self._dial.send(theirs)
        return ours

    async def start(self):
        self._agent = await self._nursery.start(self._be_agent)
        return await self.accept()

    async def _be_agent(self, task_status):
        with trio.CancelScope() as scope:
            task_status.started(scope)
            await self._serve(self._settings)

    async def kill(self):
        self._agent.cancel()
        await self.link_down()

    async def link_down(self):
        async for _ in self._reports:
            pass

    async def accept(self, epoch=0):
        """Take the agent's next connection. Returns its Hello."""
        heard, self._reports = trio.open_memory_channel(10_000)
        self.line = await self._nursery.start(self._listen, await self._dialled.receive(), heard)
        hello = await self.report()
        self.send(messages.Welcome(epoch, heartbeat_s=3600))
        return hello

    async def _listen(self, stream, heard, task_status):
        async with heard, link.to_agent(stream) as line:
            line.beat_every(3600)
            task_status.started(line)
            await line.serve(lambda batch: [heard.send_nowait(report) for report in batch])

    def send(self, order):
        self.line.post(order)

    async def report(self):
        return await self._reports.receive()

    def launch(self, script="", environment=b"", output=b"out", arguments=(), stdin=b"", **fields):
        """Returns the Launch that was sent. With `script=None` the job has none."""
        batch = None
        if script is not None:
            text = script if script.startswith("#!") else f"#!/bin/sh\n{script}\n"
            batch = messages.Batch(
                text.encode(), arguments, environment, stdin, output, output, False
            )
        job = next(self._job_ids)
        usual = messages.Launch(
            job,
            0,
            (self.share,),
            os.getuid(),
            os.getgid(),
            self.directory,
            0o022,
            b"SLURM_JOB_ID=%d" % job,
            batch,
            self.rules,
        )
        order = usual._replace(**fields)
        self.send(order)
        return order

    async def run(self, *arguments, **options):
        """Launch a job, and return its end."""
        job = self.launch(*arguments, **options).job
        ended = await self.report()
        assert ended.job == job
        self.send(messages.Forget(job, 0))
        return ended


@asynccontextmanager
async def opened(serve, directory=b"/", **settings):
    async with trio.open_nursery() as nursery:
        stand = Stand(nursery, serve, directory, **settings)
        stand.hello = await stand.start()
        yield stand
        nursery.cancel_scope.cancel()


async def until(probe):
    """Returns what `probe()` gives, once that is true."""
    with trio.fail_after(60):
        while True:
            if seen := probe():
                return seen
            await trio.sleep(0.005)


def text(path):
    return path.read_text() if path.exists() else ""


async def processes_in(path, count=1):
    """Those whose pids a job writes to `path`, a line each."""
    await until(lambda: text(path).count("\n") == count)
    return [psutil.Process(int(line)) for line in text(path).split()]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
