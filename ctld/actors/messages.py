"""What the actors say to each other.

Each actor is `async def run(world, ...)` in its own module, and reads `world.post`. It begins by
asking the job store where things stand. From the moment of that answer, it is told of each commit.
Whenever it restarts, its mailbox is emptied and it asks again; it never sees a gap. When the job
store restarts, the others do too.
"""

from typing import Any

from ctld.commands.registry import Caller
from ctld.model.config import Config
from ctld.model.jobs import Array, Job
from ctld.model.nodes import NodeStatus
from ctld.policy.admission import Start
from ctld.policy.ranking import Ranks
from protocol.codec import record


@record
class Request:
    """To the job store: a client's frame. The answer is a `Response`."""

    caller: Caller
    op: str
    frame: bytes
    forecast: bytes = b""
    is_bulk: bool = False  # It lists many jobs, so others may pass it.


@record
class NextPage:
    """To the job store: more of a long answer, or word that no more is wanted."""

    cursor: int
    abandon: bool = False


@record
class Response:
    frame: bytes
    cursor: int = 0  # For `NextPage`, if there is more.


@record
class Locate:
    """To the job store: where in the queue these jobs stand. The answer is a `Foresee`."""

    job_ids: tuple[int, ...]


@record
class Permit:
    """To the job store: may the caller take this action? The answer is `Performed`."""

    caller: Caller
    action: str


@record
class Prune:
    """To the job store: drop the events up to `seq`. The answer is `Performed`."""

    seq: int


@record
class Perform:
    """To the job store: an encoded command of ctld's own. The answer is `Performed`."""

    command: bytes
    caller: Caller
    request_id: bytes = b""


@record
class Performed:
    seq: int  # The log position that includes the command's events.
    reply: Any = None
    refusal: str = ""


@record
class Subscribe:
    """To the job store. The node manager's answer is `NodesStanding`, the others' `ClusterCopy`."""

    actor: str


@record
class ClusterCopy:
    seq: int
    parts: tuple[bytes, ...]


@record
class Committed:
    """From the job store: one commit, for `events.decode_events`."""

    seq: int  # Of its last event.
    payload: bytes


@record
class Attempts:
    """Running jobs, with what it takes to launch them."""

    jobs: tuple[Job, ...]
    arrays: dict[int, Array]
    blobs: dict[bytes, bytes]  # For the jobs that have just started, or in `NodesStanding` all.


@record
class NodesStanding:
    seq: int
    config: Config
    node_status: dict[str, NodeStatus]
    attempts: Attempts


@record
class NodesCommitted:
    """To the node manager: a commit's events for nodes, and the running jobs that they concern."""

    seq: int
    payload: bytes
    attempts: Attempts
    finished: tuple[Job, ...]  # Those of `ended` that have mail to send, steps, or no script.
    ended: tuple[tuple[int, int], ...]  # Each job and attempt that it ended.


@record
class Ranked:
    """From priority to the schedulers: ranks that reflect the log up to `seq`."""

    seq: int
    ranks: Ranks


@record
class Rerank:
    """To priority, from a scheduler that has just started and needs every rank."""


@record
class Gap:
    """From the main scheduler to backfill: at `seq`, CPUs are idle while jobs wait."""

    seq: int


@record
class Proposal:
    """From backfill to the main scheduler: jobs that could start without delaying a plan."""

    queue_epoch: int
    queue_size: int
    starts: tuple[Start, ...]
    # For each start: a later arrival of a higher level would have been planned before it.
    safe_levels: tuple[float, ...]


@record
class Foresee:
    """To backfill. The answer is a `Forecast` that reflects the log up to `seq` at least."""

    seq: int
    job_ids: tuple[int, ...]
