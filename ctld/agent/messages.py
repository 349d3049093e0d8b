"""What the controller and an agent say to each other.

An agent opens with `Hello`, and takes orders once it has a `Welcome`. Every order but `Signal` and
`CheckHealth` is safe to repeat, and an agent repeats each `Ended` until it is told to `Forget`. So
after a lost connection either side only has to say again what is true now.

Times are durations: no two hosts need agree on the hour.
"""

from enum import StrEnum
from typing import NamedTuple

from ctld.agent.launcher.orders import SPOOL_FULL

VERSION = 1
LAUNCH_FAILED = "Job launch failed: "
NO_ROOM = LAUNCH_FAILED + SPOOL_FULL

ORDERS: dict[str, type] = {}
REPORTS: dict[str, type] = {}


def order[T](kind: type[T]) -> type[T]:
    """Let the controller send this NamedTuple. Its name is its tag."""
    ORDERS[kind.__name__] = kind
    return kind


def report[T](kind: type[T]) -> type[T]:
    """Let an agent send this NamedTuple. Its name is its tag."""
    REPORTS[kind.__name__] = kind
    return kind


Gpus = tuple[tuple[str, int], ...]
"""Counts by type. The empty type is a GPU of no stated type or, in a request, of any."""


class Hardware(NamedTuple):
    cpu_ids: tuple[int, ...] = ()
    memory_mb: int = 0
    gpu_models: tuple[str, ...] = ()
    """In the order of their indexes."""


@report
class Hello(NamedTuple):
    version: int
    nodes: tuple[str, ...]
    """The nodes that it would serve. With none, it takes all that its connection is allowed."""
    incarnation: str
    """While this stays the same, an attempt that the agent does not hold was never started."""
    hardware: Hardware
    held: tuple[tuple[int, int], ...]
    """Job and attempt of everything that it runs, or has run and not been told to forget."""
    epoch: int = 0
    """The newest that it has obeyed."""


@order
class Welcome(NamedTuple):
    epoch: int
    """The leader's. An agent obeys none older than the newest that it has seen."""
    heartbeat_s: float


@order
class Rejected(NamedTuple):
    """The controller's last words on a connection."""

    reason: str


class Share(NamedTuple):
    """What an attempt gets of one node. The agent picks the indexes."""

    node: str
    cpus: int
    memory_mb: int = 0
    gpus: Gpus = ()
    node_gpus: Gpus = ()
    """All that the node has, in the order of the configuration."""


class Batch(NamedTuple):
    script: bytes
    arguments: tuple[bytes, ...]
    environment: bytes
    """The owner's NAME=value entries, parted by NUL."""
    stdin: bytes
    stdout: bytes
    stderr: bytes
    append: bool


class Rules(NamedTuple):
    kill_wait_s: float = 30
    unkillable_s: float = 60
    prolog: str = ""
    epilog: str = ""
    hook_timeout_s: float = 600
    confine: bool = False


class Target(StrEnum):
    STEPS = "steps"
    SHELL = "shell"
    ALL = "all"


class EarlySignal(NamedTuple):
    """`--signal`: a warning that the time limit is near."""

    number: int
    before_s: float
    target: Target


@order
class Launch(NamedTuple):
    job: int
    attempt: int
    shares: tuple[Share, ...]
    """The nodes of the attempt that this agent serves."""
    uid: int
    gid: int
    directory: bytes
    umask: int
    variables: bytes
    """The job's SLURM_* variables, parted by NUL: all that a prolog or an epilog sees."""
    batch: Batch | None
    """To run on the first share. None on the job's other hosts, and if it has no script."""
    rules: Rules
    time_limit_s: float | None = None
    used_s: float = 0
    early_signal: EarlySignal | None = None


@order
class Adjust(NamedTuple):
    job: int
    attempt: int
    time_limit_s: float | None
    suspended: bool


@order
class Stop(NamedTuple):
    """TERM now and again after `grace_s`; KILL after the rules' `kill_wait_s`, or `at_once`."""

    job: int
    attempt: int
    notice: str = ""
    """Why, for the job's error file, as in "DUE TO PREEMPTION"."""
    grace_s: float = 0
    at_once: bool = False


@order
class Signal(NamedTuple):
    job: int
    attempt: int
    number: int
    target: Target


@order
class Forget(NamedTuple):
    """The log has this attempt's end."""

    job: int
    attempt: int


@order
class CheckHealth(NamedTuple):
    program: str
    nodes: tuple[str, ...]


@order
class CheckRoom(NamedTuple):
    """These nodes are drained for a full spool. The answer, once there is room, is `HasRoom`."""

    nodes: tuple[str, ...]


@report
class HasRoom(NamedTuple):
    nodes: tuple[str, ...]


class Cause(StrEnum):
    EXITED = "exited"
    STOPPED = "stopped"
    TIME_LIMIT = "time limit"
    OUT_OF_MEMORY = "out of memory"
    JOB_FAULT = "job's fault"
    NODE_FAULT = "node's fault"


@report
class Unwell(NamedTuple):
    """A node should be drained."""

    node: str
    reason: str


@report
class Ended(NamedTuple):
    """Nothing of the attempt runs here any more. Status and usage are its batch script's."""

    job: int
    attempt: int
    cause: Cause
    code: int = 0
    signal: int = 0
    detail: str = ""
    """Why a launch failed."""
    user_cpu_s: float = 0.0
    system_cpu_s: float = 0.0
    max_rss_kb: int = 0
    unwell: tuple[Unwell, ...] = ()
    ran: bool = False
    """Whether the script may have begun."""
    ago_s: float = 0.0
