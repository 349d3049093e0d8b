"""Job ids grouped by a key, each group in the order in which they were added."""

from typing import Any

type Index[K] = dict[K, dict[int, None]]


def discard[K, M](index: dict[K, dict[M, Any]], key: K, member: M) -> None:
    """Remove a member, and its group with it if it was the last."""
    members = index[key]
    del members[member]
    if not members:
        del index[key]
