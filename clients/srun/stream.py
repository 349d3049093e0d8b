"""srun's end of a step's streams, whose numbering `protocol.streams` describes."""

import os
import select
import time
lazy from typing import Any

from protocol import streams

from ..lasting import Line
from .plan import Plan
from .tasks import Tasks
lazy from .terminal import Terminal

ANSWER_PATIENCE_S = 10
LAST_OUTPUT_PATIENCE_S = 30
_LOOK_AGAIN_S = 1.0


class _Node:
    def __init__(self, name: str, tasks: list[object]) -> None:
        self.name, self.tasks = name, tasks
        self.received = self.unacknowledged_bytes = self.input_taken = 0
        self.has_answered = False


class _Input:
    """The bytes that some node has yet to take."""

    def __init__(self, descriptor: int | None) -> None:
        self.descriptor = descriptor
        self.start, self.unsettled = 0, b""

    def is_readable(self) -> bool:
        """Reading a terminal from the background would stop srun."""
        if self.descriptor is None:
            return False
        try:
            return os.tcgetpgrp(self.descriptor) == os.getpgrp()
        except OSError:
            return True

    def read(self, size: int) -> tuple[int, bytes, bool]:
        assert self.descriptor is not None
        offset = self.start + len(self.unsettled)
        try:
            data = os.read(self.descriptor, size)
        except BlockingIOError:
            return offset, b"", False
        except OSError:  # Such as nohup's descriptor, which cannot be read.
            data = b""
        self.unsettled += data
        if not data:
            self.descriptor = None
        return offset, data, not data

    def settle(self, taken: int) -> None:
        if taken > self.start:
            self.start, self.unsettled = taken, self.unsettled[taken - self.start :]


class Stream:
    def __init__(
        self, plan: Plan, command: list[str], tasks: Tasks, terminal: Terminal | None
    ) -> None:
        self._plan, self._tasks, self._terminal = plan, tasks, terminal
        self._program, per_node = plan.describe(command)
        self._nodes = [_Node(*each) for each in zip(plan.nodes, per_node, strict=True)]
        self._unanswered = len(self._nodes)
        self._window = streams.window_bytes(len(self._nodes))
        self._input = _Input(plan.input)
        self._line = Line(self._request)
        self._notes: list[dict[str, object]] = []
        self._opened_at: float | None = None
        self._heard_at = time.monotonic()

    def _request(self) -> dict[str, object]:
        self._opened_at = None
        return {
            "op": "step_stream",
            "job_id": self._plan.job_id,
            "attempt": self._plan.attempt,
            "step": self._plan.step,
            "program": self._program,
            "nodes": [(node.name, node.tasks, node.received) for node in self._nodes],
        }

    def run(self) -> None:
        """Until the step has ended and every task's output is written."""
        while not self._tasks.is_over:
            line, room = self._line.fileno(), self._input_room()
            waited = [line, self._input.descriptor] if room else [line]
            if self._terminal:
                waited.append(self._terminal.resized)
            ready = _readable(waited, _LOOK_AGAIN_S)
            if line in ready:
                for frame in self._line.receive():
                    self._take(frame)
                self._tasks.report()
                self._heard_at = time.monotonic()
            if room and self._input.descriptor in ready:
                self._notes.append({"input": self._input.read(room)})
            if self._terminal and self._terminal.resized in ready:
                self._notes.append({"node": 0, "size": self._terminal.take_size()})
            if self._notes:
                self._line.send(self._notes)
                self._notes = []
            self._give_up_on_silence()

    def _input_room(self) -> int:
        if self._unanswered or not self._input.is_readable():
            return 0
        taken = [node.input_taken for node in self._nodes if node.input_taken >= 0]
        if not taken:
            return 0
        self._input.settle(min(taken))
        return min(self._window - len(self._input.unsettled), streams.CHUNK_BYTES)

    def _take(self, frame: dict[str, Any]) -> None:
        if "output" in frame:
            self._take_output(*frame["output"])
        elif "ended" in frame:
            self._tasks.step_ended(*frame["ended"])
        else:
            self._opened_at = time.monotonic()

    def _take_output(
        self, place: int, first: int, items: list[Any], taken: int, resumed: bool, gone: bool
    ) -> None:
        node = self._nodes[place]
        node.input_taken = taken
        if resumed:
            self._resume(place, first)
        if gone:
            self._tasks.lose({place})
        if first <= node.received:
            for item in items[node.received - first :]:
                self._tasks.take(place, *item)
                node.received += 1
                node.unacknowledged_bytes += streams.item_bytes(item[2])
        if node.unacknowledged_bytes >= self._window // 4:
            node.unacknowledged_bytes = 0
            self._notes.append({"node": place, "received": node.received})

    def _resume(self, place: int, first: int) -> None:
        """Whatever was on its way to the node may have been lost."""
        node, held = self._nodes[place], self._input
        node.received = max(node.received, first)
        if not node.has_answered:
            node.has_answered = True
            self._unanswered -= 1
            return
        note: dict[str, object] = {"node": place, "received": node.received}
        if node.input_taken >= 0:
            note["input"] = held.start, held.unsettled, held.descriptor is None
        self._notes.append(note)

    def _give_up_on_silence(self) -> None:
        if self._opened_at is None or not self._line.is_open:
            return
        now = time.monotonic()
        if self._tasks.state:
            patience_s = 0.5 if self._tasks.state == "NODE_FAIL" else LAST_OUTPUT_PATIENCE_S
            if now - self._heard_at > patience_s:
                self._tasks.lose(set(range(len(self._nodes))))
        elif self._unanswered and now - self._opened_at > ANSWER_PATIENCE_S:
            self._tasks.unanswered([node.name for node in self._nodes if not node.has_answered])


def _readable(descriptors: list[Any], timeout_s: float) -> set[int]:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return {descriptor for descriptor, _ in poller.poll(timeout_s * 1000)}
