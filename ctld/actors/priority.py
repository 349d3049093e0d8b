"""The priority actor: ranks every candidate, after each commit and as time passes."""

import math

import attrs
import numpy as np
import trio

from ctld.actors.messages import Committed, Ranked
from ctld.actors.post import BACKFILL, JOB_STORE, MAIN_SCHEDULER, PRIORITY
from ctld.actors.replica import subscribe
from ctld.actors.world import World
from ctld.model.fold import apply_to_cluster
from ctld.model.queue import Rows
from ctld.policy.catalog import Catalog
from ctld.policy.ranking import Ranker, Ranks, sort_rows

# Beyond this, a sort runs off the loop, and the job store is spared making its own for queries.
_LARGE_QUEUE_ROWS = 20_000


async def run(world: World) -> None:
    seq, cluster = await subscribe(world, PRIORITY)
    ranker = Ranker(Catalog(cluster))
    while True:
        with world.timing("priority"):
            ranks = await world.run_sliced(ranker.rank(world.now()))
            if ranks.basis and cluster.queue.size > _LARGE_QUEUE_ROWS:
                ranks = await world.run_blocking(_with_order, ranks, cluster.queue.rows)
                world.post.offer(JOB_STORE, Ranked(seq, ranks))
        world.post.tell_all((MAIN_SCHEDULER, BACKFILL), Ranked(seq, ranks))

        # Age, decayed budgets and the right to be left running all move with time alone.
        period_s = cluster.config.priority.calc_period_s if cluster.queue.live_rows else math.inf
        for message, _ in await world.post.receive_all(PRIORITY, trio.current_time() + period_s):
            if isinstance(message, Committed):
                await world.run_sliced(apply_to_cluster(cluster, message.payload))
                seq = message.seq
            else:
                ranker.start_over()


def _with_order(ranks: Ranks, rows: Rows) -> Ranks:
    order = sort_rows(np.frombuffer(ranks.levels), rows)
    return attrs.evolve(ranks, order=order.astype(np.int32).tobytes())
