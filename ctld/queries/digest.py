"""A hash of the whole state, which `ctld replay --verify` compares with the log's."""

import hashlib
from collections.abc import Iterator

import attrs

from ctld.commands.permissions import Action, require
from ctld.model.snapshot import state_parts
from ctld.queries.registry import Pages, View, answers


@attrs.frozen
class Digest:
    pass


@answers(Digest, "digest")
def _digest(view: View, query: Digest) -> Pages:
    """The last page holds the position and the hash. Those before it only give others a turn."""
    require(view.state, view.caller, Action.RECONFIGURE)
    return Pages(_pages(view.state.seq, state_parts(view.state)))


def _pages(seq: int, parts: Iterator[bytes]) -> Iterator[tuple[int, str] | None]:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part)
        yield None
    yield seq, hashed.hexdigest()
