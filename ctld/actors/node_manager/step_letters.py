"""What the server, for an srun or a salloc, says to the node manager.

A token names one connection, so that the last words of an old one cannot harm its successor.
"""

from typing import NamedTuple

from ctld.agent.steps.messages import Output, Program, StepId, Task
from ctld.model.jobs import Outcome
from protocol import codec, framing
from protocol.codec import record

RUNNING, OVER, MISMATCH = "running", "over", "mismatch"


class NodeTasks(NamedTuple):
    node: str
    tasks: tuple[Task, ...]
    received: int = 0


@record
class OpenStream:
    """Starts the tasks, unless they have been. The answer is RUNNING, OVER or MISMATCH."""

    step: StepId
    token: int
    program: Program
    nodes: tuple[NodeTasks, ...]


@record
class Pull:
    """The answer is frames for srun, once there are any, or None if it must open again."""

    step: StepId
    token: int


class Note(NamedTuple):
    """From srun, for the node at one place in the step or for all."""

    node: int | None = None
    received: int | None = None
    input: tuple[int, bytes, bool] | None = None
    size: tuple[int, int] | None = None


@record
class Push:
    step: StepId
    token: int
    notes: tuple[Note, ...]


@record
class CloseStream:
    step: StepId
    token: int
    has_died: bool  # Otherwise it is only cut off, and may come back.


@record
class Tether:
    """A client holds this allocation. It gets no answer, so each new node manager is told too."""

    job: int
    token: int


@record
class Untether:
    job: int
    attempt: int
    token: int


def output_frame(place: int, output: Output) -> bytes:
    return framing.frame(codec.encode({"output": (place, *output[1:])}))


def end_frame(outcome: Outcome) -> bytes:
    ended = outcome.state, outcome.exit_code, outcome.signal, outcome.cause
    return framing.frame(codec.encode({"ended": ended}))
