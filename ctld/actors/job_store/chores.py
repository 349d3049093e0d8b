"""Snapshots and pruning, done in short steps between commits."""

from collections import deque
from collections.abc import Iterator

import structlog

from ctld.actors.messages import Performed
from ctld.actors.world import World
from ctld.log.interface import DiskFull, Log, LogError, LogFailed
from ctld.model.snapshot import state_parts
from ctld.model.state import State
from protocol import codec

log = structlog.get_logger()

# Until a snapshot is whole, a restart must fold all the events since the one before.
_BUSY_EVENTS_A_STEP = 100


class Chores:
    def __init__(self, world: World, event_log: Log, seq: int) -> None:
        self._world = world
        self._log = event_log
        self._snapshot_seq = seq
        self._snapshot: Iterator[None] | None = None
        self._prunes: deque[tuple[Iterator[None], int]] = deque()
        self._stepped_at_seq = seq

    @property
    def pending(self) -> bool:
        return bool(self._snapshot or self._prunes)

    def consider_snapshot(self, state: State) -> None:
        """The state must be durable. A larger one is saved less often, to bound the cost."""
        due_after = max(self._world.snapshot_events, len(state.jobs) // 3)
        if self._snapshot is None and state.seq - self._snapshot_seq >= due_after:
            self._snapshot_seq = state.seq
            self._snapshot = self._write(state.seq, state.time, state_parts(state))

    def prune(self, seq: int, ticket: int) -> None:
        self._prunes.append((self._log.prune(seq), ticket))

    async def step(self, seq: int, is_busy: bool) -> None:
        """While bulk work waits, it takes only as many steps as keep up with the log."""
        if is_busy and seq < self._stepped_at_seq + _BUSY_EVENTS_A_STEP:
            return
        self._stepped_at_seq = seq
        if self._snapshot:
            try:
                if await self._is_done(self._snapshot):
                    self._snapshot = None
            except DiskFull:
                log.warning("a snapshot was dropped, since the disk is full")
                self._snapshot = None
        elif self._prunes:
            await self._step_prune(*self._prunes[0])

    async def _step_prune(self, steps: Iterator[None], ticket: int) -> None:
        refusal = ""
        try:
            if not await self._is_done(steps):
                return
        except LogFailed:
            raise
        except LogError as error:
            refusal = str(error)
        self._prunes.popleft()
        self._world.post.reply(ticket, codec.encode(Performed(0, refusal=refusal)))

    async def _is_done(self, steps: Iterator[None]) -> bool:
        return bool(await self._world.run_blocking(next, steps, True))

    def _write(self, seq: int, time: float, parts: Iterator[bytes]) -> Iterator[None]:
        self._log.begin_snapshot(seq, time)
        for part in parts:
            self._log.add_snapshot_part(part)
            yield
        self._log.finish_snapshot()
