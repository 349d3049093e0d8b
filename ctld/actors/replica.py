"""A scheduling actor's own copy of the cluster, and its calls on the job store."""

from collections import deque
from collections.abc import Sequence

import trio

from ctld.actors.messages import (
    ClusterCopy,
    Committed,
    Perform,
    Performed,
    Ranked,
    Rerank,
    Subscribe,
)
from ctld.actors.post import JOB_STORE, PRIORITY, Letter
from ctld.actors.world import World
from ctld.commands.registry import SYSTEM, Caller
from ctld.model.cluster import Cluster
from ctld.model.fold import apply_to_cluster
from ctld.model.snapshot import load_cluster
from ctld.policy.ranked import RankedQueue
from protocol import codec


async def perform(world: World, command: object, caller: Caller = SYSTEM) -> Performed:
    answer = await world.post.ask(JOB_STORE, Perform(codec.encode(command), caller))
    performed: Performed = codec.decode(answer)
    return performed


async def perform_all(world: World, commands: Sequence[object]) -> list[Performed]:
    """They go in order, and none waits for the answer to the one before."""
    if len(commands) == 1:
        return [await perform(world, commands[0])]
    results: dict[int, Performed] = {}

    async def perform_one(at: int, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()
        results[at] = await perform(world, commands[at])

    async with trio.open_nursery() as nursery:
        for at in range(len(commands)):
            await nursery.start(perform_one, at)
    return [results[at] for at in range(len(commands))]


async def subscribe(world: World, actor: str) -> tuple[int, Cluster]:
    copy: ClusterCopy = codec.decode(await world.post.ask(JOB_STORE, Subscribe(actor)))
    return copy.seq, load_cluster(copy.parts)


class RankedReplica:
    """It moves from one position of the ranks to the next, so the two always agree."""

    def __init__(self, world: World, actor: str, seq: int, cluster: Cluster) -> None:
        self._world = world
        self._actor = actor
        self._unranked: deque[Committed] = deque()
        self.seq = seq
        self.queue = RankedQueue(cluster)
        self.is_ranked = False
        self.version = 0  # Rises whenever a pass might decide otherwise than before.

    @classmethod
    async def join(cls, world: World, actor: str) -> RankedReplica:
        replica = cls(world, actor, *await subscribe(world, actor))
        world.post.tell(PRIORITY, Rerank())
        return replica

    async def follow(self, deadline: float) -> list[Letter]:
        """Wait for mail and take in the commits and ranks. Returns the other letters."""
        others = []
        for letter in await self._world.post.receive_all(self._actor, deadline):
            match letter.message:
                case Committed() as commit:
                    self._unranked.append(commit)
                case Ranked() as ranked:
                    await self._advance(ranked)
                case _:
                    others.append(letter)
        return others

    async def _advance(self, ranked: Ranked) -> None:
        if ranked.seq < self.seq or not (self.is_ranked or ranked.ranks.basis):
            return  # Made before this actor started.
        changes = ranked.seq == self.seq  # With no commit, it is time that has moved.
        while self._unranked and self._unranked[0].seq <= ranked.seq:
            commit = self._unranked.popleft()
            changes |= await self._world.run_sliced(
                apply_to_cluster(self.queue.cluster, commit.payload)
            )
        self.seq = ranked.seq
        self.queue.take(ranked.ranks)
        self.is_ranked = True
        self.version += changes or ranked.ranks.basis is not None
