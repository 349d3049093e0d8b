"""The main scheduler: starts jobs in rank order, then those of backfill's that still fit.

It alone proposes starts, and waits to see each proposal in the log before its next pass.
"""

import math
from collections.abc import Iterator

from ctld.actors.messages import Gap, Proposal
from ctld.actors.post import BACKFILL, MAIN_SCHEDULER
from ctld.actors.replica import RankedReplica, perform_all
from ctld.actors.world import World
from ctld.commands.starts import Propose
from ctld.policy.admission import Start
from ctld.policy.main_pass import MainPass
from ctld.policy.news import News
from ctld.policy.preemption import Eviction
from ctld.policy.ranked import RankedQueue

# Other requests wait while the job store carries out one command.
STARTS_A_COMMAND = 64


async def run(world: World) -> None:
    replica = await RankedReplica.join(world, MAIN_SCHEDULER)
    queue, awaited_seq, passed_version = replica.queue, 0, 0
    news = News(queue)
    proposal: Proposal | None = None
    gap_version = -1  # Asking again about one version would only bring the same proposal back.
    while True:
        for letter in await replica.follow(math.inf):
            proposal = letter.message
        if not replica.is_ranked or replica.seq < awaited_seq:
            continue
        if replica.version == passed_version and proposal is None:
            continue
        passed_version = replica.version
        if not await world.run_sliced(news.may_matter(world.now())) and proposal is None:
            continue
        with world.timing("main"):
            main = MainPass(queue.catalog, world.now())
            verdict = await world.run_sliced(main.run(queue.order.rows))
            starts = queue.with_priorities(verdict.starts)
            backfilled = _still_good(proposal, queue, main) if proposal else ()
        proposal = None
        if commands := list(_in_parts(starts, backfilled, tuple(verdict.evictions))):
            awaited_seq = max(done.seq for done in await perform_all(world, commands))
        is_new = gap_version != replica.version or replica.seq < awaited_seq
        if verdict.gap and queue.cluster.config.backfill and is_new:
            gap_version = replica.version
            world.post.tell(BACKFILL, Gap(max(awaited_seq, replica.seq)))


def _in_parts(
    starts: tuple[Start, ...], backfilled: tuple[Start, ...], evictions: tuple[Eviction, ...]
) -> Iterator[Propose]:
    while len(starts) > STARTS_A_COMMAND:
        yield Propose(starts[:STARTS_A_COMMAND])
        starts = starts[STARTS_A_COMMAND:]
    if starts or backfilled or evictions:
        yield Propose(starts, backfilled, evictions)


def _still_good(proposal: Proposal, queue: RankedQueue, main: MainPass) -> tuple[Start, ...]:
    if proposal.queue_epoch != queue.cluster.queue.epoch:
        return ()
    newcomer = queue.highest_level_from(proposal.queue_size)
    starts = zip(proposal.starts, proposal.safe_levels, strict=True)
    return tuple(start for start, level in starts if newcomer <= level and main.adopt(start))
