"""What a job is. These rows are immutable, so a snapshot or a long reply can keep them."""

import enum
from typing import NamedTuple

from ctld.model import spans
from protocol.codec import shared

NO_LIMIT = 2**31 - 1
NO_TASK = -1
UNSET = -1

# Counts by name, sorted by name. TRES names are cpu, mem (MiB), node, billing, gres/gpu,
# gres/gpu:a100 and license/solver.
Amounts = tuple[tuple[str, int], ...]


class JobState(enum.StrEnum):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    SUSPENDED = "SUSPENDED"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    TIMEOUT = "TIMEOUT"
    NODE_FAIL = "NODE_FAIL"
    PREEMPTED = "PREEMPTED"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    DEADLINE = "DEADLINE"
    REQUEUED = "REQUEUED"  # How an attempt ended; the job itself is pending again.


@shared
class Shape(NamedTuple):
    """The resources asked for. A count of 0 means that the user named none."""

    min_nodes: int = 0
    max_nodes: int = 0
    tasks: int = 0
    tasks_per_node: int = 0
    cpus_per_task: int = 0
    min_cpus_per_node: int = 0
    mem_per_node: int = UNSET  # In MiB, like the next two. 0 asks for all that the node has.
    mem_per_cpu: int = UNSET
    mem_per_gpu: int = UNSET
    gres_per_node: Amounts = ()  # Named "gpu" or "gpu:a100".
    gres_per_task: Amounts = ()
    gres_per_job: Amounts = ()
    cpus_per_gpu: int = 0
    exclusive: bool = False
    constraint: str = ""
    prefer: str = ""
    nodelist: str = ""
    exclude: str = ""
    licenses: Amounts = ()


@shared
class Terms(NamedTuple):
    """Whose job it is, and where it may run. Submission fills in the defaults."""

    user: str = ""
    account: str = ""
    partitions: tuple[str, ...] = ()
    qos: tuple[str, ...] = ()
    reservations: tuple[str, ...] = ()
    limit_s: int = UNSET  # When unset, each partition's default applies.
    min_limit_s: int = UNSET
    nice: int = 0
    priority: int = UNSET  # Fixed by an administrator.


@shared
class Origin(NamedTuple):
    """What the job inherits from its submitter."""

    uid: int = 0
    gid: int = 0
    groups: tuple[str, ...] = ()
    host: str = ""
    submit_dir: bytes = b"/"
    work_dir: bytes = b"/"
    umask: int = 0o022
    environment: bytes = b""  # The hash of a blob of NAME=value entries, each ended by NUL.


@shared
class Options(NamedTuple):
    output: bytes = b""  # Patterns, as typed.
    error: bytes = b""
    input: bytes = b""
    append: bool = False
    requeue: bool = True
    kill_on_invalid_dependency: bool = False
    warning_signal: int = 0
    warning_lead_s: int = 60
    warning_to_shell: bool = False
    mail_user: str = ""
    mail_types: tuple[str, ...] = ()
    wckey: str = ""
    comment: str = ""
    deadline: float = 0.0


class Spec(NamedTuple):
    name: str = ""
    shape: Shape = Shape()
    terms: Terms = Terms()
    origin: Origin = Origin()
    options: Options = Options()
    script: bytes = b""  # The hash of a blob. Empty for an allocation of salloc or srun.
    command: tuple[bytes, ...] = ()  # The script's path and arguments; empty for --wrap.


@shared
class Route(NamedTuple):
    """One way for a job to run. A job with one of its routes is a candidate."""

    user: str
    account: str
    partition: str
    qos: str
    reservation: str = ""


class Share(NamedTuple):
    """What a job holds on one node."""

    node: str
    tasks: int
    cpus: int
    memory_mb: int
    gres: Amounts = ()  # Under the names that the node's configuration gives them.


class Stop(NamedTuple):
    """An order to end a running attempt, and what becomes of the job when it has ended."""

    outcome: JobState
    uid: int
    requeue: bool = False
    hold: str = ""
    grace_s: int = 0
    cause: str = ""
    exit_code: int = 0  # These two are for an allocation, which has no script to give them.
    signal: int = 0
    for_job: int = 0  # The waiting job for which it is preempted.


class Run(NamedTuple):
    """An attempt that holds resources."""

    route: Route
    shares: tuple[Share, ...]  # The script runs on the first.
    tres: Amounts
    limit_s: int
    priority: int
    proposer: str
    started_at: float
    suspended_at: float | None = None
    suspended_s: float = 0.0  # In earlier spells.
    stop: Stop | None = None
    stopped_at: float = 0.0

    def elapsed_s(self, now: float) -> float:
        until = now if self.suspended_at is None else self.suspended_at
        elapsed_s = until - self.started_at - self.suspended_s
        return elapsed_s if elapsed_s > 0.0 else 0.0

    @property
    def due_at(self) -> float:
        """When its time limit runs out, if it is not suspended again."""
        return self.started_at + self.suspended_s + self.limit_s


class Outcome(NamedTuple):
    state: JobState
    exit_code: int = 0
    signal: int = 0
    reason: str = "None"  # Slurm's word for it.
    cause: str = ""  # In plain words, for the owner.
    uid: int = UNSET  # Who cancelled it.
    max_rss_kb: int = 0
    user_cpu_s: float = 0.0
    system_cpu_s: float = 0.0


class Condition(NamedTuple):
    """One term of a dependency. For `singleton`, `job_id` is the namesake now waited for."""

    kind: str
    job_id: int
    task: int = NO_TASK
    delay_s: int = 0
    failed: bool = False  # It can never be met.


class Dependency(NamedTuple):
    """The terms that are not met yet."""

    conditions: tuple[Condition, ...]
    any_one: bool = False

    @property
    def is_doomed(self) -> bool:
        return (all if self.any_one else any)(each.failed for each in self.conditions)


class Step(NamedTuple):
    job_id: int
    attempt: int
    id: int
    name: str
    shares: tuple[Share, ...]
    started_at: float
    overlaps: bool = False
    ended_at: float = 0.0
    outcome: Outcome | None = None
    stop: Stop | None = None


class Job(NamedTuple):
    id: int
    spec: Spec
    submitted_at: float
    state: JobState = JobState.PENDING
    attempt: int = 0  # How often it has been requeued.
    hold: str = ""  # Or "user", "admin".
    hold_cause: str = ""
    begin_at: float = 0.0  # 0 once it has passed.
    dependency: Dependency | None = None
    array_id: int = 0
    task: int = NO_TASK  # None yet, in the record that stands for an array's waiting tasks.
    barred: tuple[tuple[str, str], ...] = ()  # Partition and QOS pairs over a submit limit.
    eligible_at: float | None = None
    run: Run | None = None
    steps: tuple[Step, ...] = ()  # Those that run.
    steps_started: int = 0
    ended_at: float = 0.0
    outcome: Outcome | None = None
    waiting_tasks: spans.Spans = ()
    trail: tuple[int, ...] = ()  # Where its events are in the log.

    @property
    def family(self) -> int:
        """The id that its submission was given."""
        return self.array_id or self.id

    @property
    def is_array_record(self) -> bool:
        return self.array_id != 0 and self.task == NO_TASK

    @property
    def task_count(self) -> int:
        """How many jobs this record stands for."""
        return spans.count(self.waiting_tasks) if self.waiting_tasks else 1


class Array(NamedTuple):
    """An array, for as long as any of its tasks lives."""

    size: int
    lowest: int
    highest: int
    stride: int
    throttle: int = 0
