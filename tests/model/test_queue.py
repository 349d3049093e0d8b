import random

import pytest

from ctld.model.jobs import Route, Shape
from ctld.model.queue import Ask, Lane, Queue


@pytest.mark.parametrize("seed", range(3))
def test_the_queue_agrees_with_a_dict_through_its_compactions(seed):
    rng, queue, plain = random.Random(seed), Queue(), {}
    for ticket in range(3000):
        job_id = rng.randint(1, 200) * rng.choice((1, 1000))
        if rng.random() < 0.4:
            queue.remove(job_id)
            plain.pop(job_id, None)
            continue
        routes = [Route("al", "", name, "normal") for name in rng.sample("abcd", rng.randint(1, 3))]
        ask = Ask(Shape(tasks=rng.randint(1, 9)), 0, -1, -1)
        plain[job_id] = ask, rng.randint(0, 5), tuple(Lane(each, 60, ticket, 0) for each in routes)
        queue.put(job_id, *plain[job_id])
    assert queue.epoch > 3
    assert {j: (queue.ask(j), queue.count(j), queue.lanes(j)) for j in queue.job_ids()} == plain
    assert queue.live_rows == sum(len(lanes) for _, _, lanes in plain.values())
