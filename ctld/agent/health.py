"""The checks that the controller asks for: HealthCheckProgram, and room in the spool."""

from collections.abc import Callable
from typing import Any

from ctld.agent import tasks, verdicts
from ctld.agent.core import Agent
from ctld.agent.launcher import orders
from ctld.agent.messages import CheckHealth, CheckRoom, HasRoom, Unwell

TASK_KIND = "health"
TIMEOUT_S = 60
NO_JOB = (0, 0)


class HealthChecks:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._checking: set[str] = set()

    def handlers(self) -> dict[type, Callable[[Any], None]]:
        return {CheckHealth: self._check, CheckRoom: self._check_room}

    def _check_room(self, order: CheckRoom) -> None:
        if self._agent.host.spool_has_room():
            self._agent.report(HasRoom(order.nodes))

    def _check(self, order: CheckHealth) -> None:
        for node in order.nodes:
            if node not in self._checking:
                self._checking.add(node)
                task = f"{TASK_KIND}:{node}"
                check = tasks.health_check(NO_JOB, task, order.program, node, TIMEOUT_S)
                self._agent.order(self._agent.transcripts.recorded(check))

    def exited(self, exited: orders.Exited, node: str) -> None:
        node = exited.task.partition(":")[2]
        self._checking.discard(node)
        self._agent.transcripts.close(exited)
        if failure := verdicts.failure(exited):
            self._agent.report(Unwell(node, f"Health check failed: {failure}"))
        if not self._checking:
            self._agent.order(orders.Forget(NO_JOB))

    def welcomed(self) -> None:
        """A failure that went unreported shows again at the next check."""

    async def serve(self) -> None:
        """It has no I/O of its own."""
