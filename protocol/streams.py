"""A step's streams, as srun and the agents number them. The controller only passes them on.

Each node numbers its items and keeps them until srun has acknowledged them. srun numbers
the bytes of input, and keeps them until every node has. So either side can send again whatever a
broken connection lost, and neither sends more than a window ahead of the other.

An item is `(kind, rank, data, number)`.
"""

STDOUT = 1
STDERR = 2
EXITED = 3
"""`number` is the task's exit code, or minus its signal. It follows all of the task's output."""
NEVER_RAN = 4
"""In place of EXITED. `data` says why."""
OUT_OF_MEMORY = 5
"""In place of EXITED."""
ABORTED = 6
"""The node is stopping its tasks. `data` says why, and `number` is 1 if the whole job is ending."""
GAP = 7
"""The agent has restarted: output may be missing here, and the tasks' input is closed."""

CHUNK_BYTES = 64 * 1024
_STEP_WINDOW_BYTES = 8 * 1024 * 1024


def item_bytes(data: bytes) -> int:
    """What an item takes of a window."""
    return len(data) + 64


def window_bytes(node_count: int) -> int:
    """For each node and direction. It bounds what one step can make the controller hold."""
    return min(max(_STEP_WINDOW_BYTES // node_count, CHUNK_BYTES // 4), 8 * CHUNK_BYTES)
