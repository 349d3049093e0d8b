"""What the controller and an agent say about steps. Every order but a signal is safe to repeat."""

from typing import NamedTuple

from ctld.agent.messages import order, report

Item = tuple[int, int, bytes, int]
"""As `protocol.streams` describes."""


class StepId(NamedTuple):
    """It includes the owner, so another user who names the same step finds nothing."""

    uid: int
    job: int
    attempt: int
    step: int


class Part(NamedTuple):
    """The tasks of one step on one node."""

    step: StepId
    node: str


class Task(NamedTuple):
    """Each of its three streams is a file on the node, empty for /dev/null, or None for srun."""

    rank: int
    command: int = 0
    stdin: bytes | None = None
    stdout: bytes | None = None
    stderr: bytes | None = None


class Program(NamedTuple):
    """What all the tasks of a step have in common."""

    commands: tuple[tuple[bytes, ...], ...]
    environment: bytes
    variables: bytes
    """The step's own, which go after the job's."""
    directory: bytes
    umask: int = 0o022
    append: bool = False
    joined: bool = False
    """Streamed output and error go to one place, so one pipe keeps them in order."""
    terminal: tuple[int, int] | None = None
    """Rows and columns of a terminal for task 0."""
    exact: bool = False
    """Whether tasks are told of the step's CPUs on their node, and not the job's."""
    gpus_per_task: int = 0


@order
class StartTasks(NamedTuple):
    part: Part
    program: Program
    tasks: tuple[Task, ...]
    node_index: int
    node_count: int
    cpus: int
    gpus: int
    """With none, the tasks see all of the job's."""


@order
class SignalTasks(NamedTuple):
    part: Part
    number: int


@order
class StopTasks(NamedTuple):
    """The signal now, and KILL after `grace_s`. Tasks that have not been started never will be."""

    part: Part
    number: int
    grace_s: float
    why: str


@order
class ForgetTasks(NamedTuple):
    """The log has the step's end. Output that srun has yet to take stays."""

    part: Part


@order
class Attach(NamedTuple):
    """srun has the first `received` items. An `Output` that is `resumed` answers."""

    part: Part
    received: int


@order
class Acknowledge(NamedTuple):
    part: Part
    received: int


@order
class Detach(NamedTuple):
    """Nobody will read any more."""

    part: Part


@order
class Input(NamedTuple):
    part: Part
    offset: int
    data: bytes
    is_last: bool


@order
class Resize(NamedTuple):
    part: Part
    rows: int
    columns: int


Order = (
    StartTasks
    | SignalTasks
    | StopTasks
    | ForgetTasks
    | Attach
    | Acknowledge
    | Detach
    | Input
    | Resize
)


@report
class Output(NamedTuple):
    part: Part
    first: int
    items: tuple[Item, ...]
    input_taken: int
    """-1 once no task here reads any."""
    resumed: bool = False
    gone: bool = False
    """The agent has no such tasks."""


@report
class TasksEnded(NamedTuple):
    """Repeated on each connection until `ForgetTasks`. The status is the worst of any task."""

    part: Part
    code: int = 0
    signal: int = 0
    failure: str = ""
    out_of_memory: bool = False
    aborted: bool = False
    """They were stopped, by an order or with their job."""
    max_rss_kb: int = 0
    user_cpu_s: float = 0.0
    system_cpu_s: float = 0.0

    def merged(self, other: TasksEnded) -> TasksEnded:
        """A task that could not start explains the step's end, and the others are killed for it."""
        worst = max(self, other, key=lambda e: (bool(e.failure), e.signal, e.code))
        return worst._replace(
            out_of_memory=self.out_of_memory or other.out_of_memory,
            aborted=self.aborted or other.aborted,
            max_rss_kb=max(self.max_rss_kb, other.max_rss_kb),
            user_cpu_s=self.user_cpu_s + other.user_cpu_s,
            system_cpu_s=self.system_cpu_s + other.system_cpu_s,
        )
