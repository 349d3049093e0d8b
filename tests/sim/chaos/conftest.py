"""The parts of a chaos run, for a test that writes the story itself."""

import pytest
import structlog.testing
import trio

from ctld.config.load import parse
from ctld.log.memory import MemoryDisk
from ctld.sim.chaos.audit.auditor import Auditor
from ctld.sim.chaos.controllers import Controllers
from ctld.sim.chaos.hosts import Host
from ctld.sim.chaos.network import Network
from ctld.sim.chaos.stage import Stage
from ctld.sim.chaos.users import ROOT, Clients


class Rig:
    def __init__(self, nursery):
        self.stage, disk, self._nursery = Stage(1), MemoryDisk(), nursery
        self.auditor = Auditor(disk.open_reader(), trio.current_time)
        self.ledger = self.auditor.ledger
        disk.after_write = lambda: self.stage.report(
            self.auditor.catch_up(self.stage.hindered_until)
        )
        self.controllers = Controllers(self.stage, Network(self.stage), disk, nursery)
        self.controllers.slow_disk = False
        self.clients = Clients(self.stage, self.controllers, self.auditor)
        self._marks = 0

    async def start(self, config):
        self.controllers.config = parse(config).config
        self.controllers.start()
        await self.until(lambda: self.ledger.nodes)
        self.host = Host(
            self.stage, self.controllers, self.auditor.processes, (*self.ledger.nodes,)
        )
        self._nursery.start_soon(self.host.run)
        await self.until(lambda: all(map(self.ledger.is_in_service, self.ledger.nodes)))

    async def until(self, holds):
        with trio.fail_after(100):
            while not holds():  # noqa: ASYNC110
                await trio.sleep(0.01)

    async def call(self, op, **fields):
        answer = await self.clients.call(ROOT, op, **fields)
        assert not answer.refusal
        return answer.value

    async def allocate(self, **job):
        """A job with no script, which stays until it is stopped."""
        self._marks += 1
        options = {"wckey": f"mark{self._marks}"}
        (job_id,) = await self.call("submit", jobs=[job | {"options": options}])
        assert isinstance(job_id, int), job_id
        return job_id


@pytest.fixture
async def rig(nursery):
    """A test must ask for `autojump_clock` itself, or pytest-trio would not use it."""
    made = Rig(nursery)
    with structlog.testing.capture_logs():
        yield made
    assert made.stage.violations == []
