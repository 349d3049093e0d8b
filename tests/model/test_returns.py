import random

from ctld.model.jobs import Route, Run, Share
from ctld.model.returns import Returns


def test_it_agrees_with_adding_up_the_runs():
    rng, returns, held = random.Random(1), Returns(), []
    for _ in range(400):
        if held and rng.random() < 0.45:
            returns.count(*held.pop(rng.randrange(len(held))), -1)
        else:
            shares = tuple(
                Share(node, 1, rng.randint(1, 4), 0) for node in "ab"[: rng.randint(1, 2)]
            )
            run = Run(Route("al", "", "main", "normal"), shares, (), 60, 0, "Main", 0.0)
            held.append(
                (run._replace(suspended_at=rng.choice((None, None, 1.0))), rng.randrange(12))
            )
            returns.count(*held[-1], 1)
        each_cpu = sorted(
            until
            for run, until in held
            for share in run.shares
            for _ in range(share.cpus * (run.suspended_at is None))
        )
        assert [returns.second_of(n + 1) for n in range(len(each_cpu) + 1)] == [*each_cpu, None]
        for second in range(-1, 13):
            assert returns.back_by(second) == sum(until <= second for until in each_cpu)
