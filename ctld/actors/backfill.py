"""The backfill actor: looks for jobs to fill idle CPUs, and forecasts starts on request."""

import math

import trio

from ctld.actors.messages import Foresee, Gap, Proposal
from ctld.actors.post import BACKFILL, MAIN_SCHEDULER, Letter
from ctld.actors.replica import RankedReplica
from ctld.actors.world import World
from ctld.policy.backfill import backfill
from ctld.policy.forecast import foresee
from ctld.policy.ranked import RankedQueue
from protocol import codec

# After a pass it rests as long as this many passes, so that it cannot crowd out the others.
_REST = 4


async def run(world: World) -> None:
    replica = await RankedReplica.join(world, BACKFILL)
    questions: list[Letter] = []
    gap: Gap | None = None
    rested_at = 0.0
    while True:
        due = gap is not None and replica.is_ranked and gap.seq <= replica.seq
        for letter in await replica.follow(rested_at if due else math.inf):
            if isinstance(letter.message, Gap):
                gap = letter.message
            else:
                questions.append(letter)
        if not replica.is_ranked:
            continue
        if gap and gap.seq <= replica.seq and (began := trio.current_time()) >= rested_at:
            gap = None
            await _fill(world, replica.queue)
            rested_at = trio.current_time() + _REST * (trio.current_time() - began)
        ready = [each for each in questions if each.message.seq <= replica.seq]
        questions = [each for each in questions if each.message.seq > replica.seq]
        await _answer(world, replica.queue, ready)


async def _fill(world: World, queue: RankedQueue) -> None:
    with world.timing("backfill"):
        done = await world.run_sliced(backfill(queue.catalog, queue.order.rows, world.now()))
    if done.starts:
        last_planned = [queue.order.level(plan.candidate.row) for plan in done.plans[-1:]]
        floor = max(last_planned, default=0.0) if done.is_at_depth() else 0.0
        proposal = Proposal(
            queue.cluster.queue.epoch,
            queue.cluster.queue.size,
            queue.with_priorities(done.starts),
            tuple(max(floor, queue.order.level(row)) for row, _ in done.starts),
        )
        world.post.tell(MAIN_SCHEDULER, proposal)


async def _answer(world: World, queue: RankedQueue, letters: list[Letter]) -> None:
    """One pass serves all who are waiting."""
    questions: dict[int, Foresee] = {t: asked for asked, t in letters if world.post.is_awaited(t)}
    if not questions:
        return
    job_ids = tuple({job_id for asked in questions.values() for job_id in asked.job_ids})
    forecast = await world.run_sliced(foresee(queue.catalog, queue.order, world.now(), job_ids))
    answer = codec.encode(forecast)
    for ticket in questions:
        world.post.reply(ticket, answer)
