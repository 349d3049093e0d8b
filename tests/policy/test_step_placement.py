import random

import pytest

from ctld.model.jobs import Job, Route, Run, Shape, Share, Spec, Step
from ctld.policy.step_placement import StepShape, Unplaceable, gpu_count, place, with_defaults

SHARES = (Share("a", 3, 6, 600, (("gpu:v100", 3),)), Share("b", 1, 2, 200), Share("c", 2, 4, 400))
JOB = Job(
    1,
    Spec(shape=Shape(tasks=6, cpus_per_task=2)),
    0,
    run=Run(Route("", "", "", ""), SHARES, (), 60, 0, "", 0),
)


def placed(job=JOB, **fields):
    shares = place(job, with_defaults(job, StepShape(**fields)))
    return shares and {share.node: share.tasks for share in shares}


def with_step(job, shares, overlaps=False):
    return job._replace(steps=(*job.steps, Step(1, 0, len(job.steps), "", shares, 0, overlaps)))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, {"a": 3, "b": 1, "c": 2}),
        ({"tasks": 2}, {"a": 1, "b": 1}),
        ({"tasks": 12}, {"a": 6, "b": 2, "c": 4}),
        ({"tasks_per_node": 1}, {"a": 1, "b": 1, "c": 1}),
        ({"tasks": 4, "tasks_per_node": 2}, {"a": 2, "c": 2}),
        ({"tasks": 5, "min_nodes": 2, "max_nodes": 2}, {"a": 3, "c": 2}),
        ({"min_nodes": 2, "max_nodes": 2, "nodelist": "c"}, {"a": 1, "c": 1}),
        ({"exclude": "a"}, {"b": 1, "c": 1}),
        ({"tasks": 20, "nodelist": "b", "overcommit": True}, {"b": 20}),
        ({"tasks": 3, "gpus_per_task": 1}, {"a": 3}),
    ],
)
def test_layout(fields, expected):
    assert placed(**fields) == expected


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tasks": 13}, "More processors"),
        ({"tasks": 10**9, "overcommit": True}, "More processors"),
        ({"min_nodes": 4}, "Only allocated 3 nodes asked for 4"),
        ({"nodelist": "a,z"}, "cannot have z"),
        ({"nodelist": "a["}, "Invalid node name"),
        ({"tasks": 1, "mem_per_node": 601}, "Memory required"),
        ({"tasks": 1, "gpus": 4}, "too few GPUs"),
    ],
)
def test_what_can_never_fit_is_refused(fields, message):
    with pytest.raises(Unplaceable, match=message):
        placed(**fields)


def test_only_steps_that_hold_their_cpus_are_waited_for():
    busy = with_step(JOB, SHARES)
    assert placed(busy, tasks=1) is None
    assert placed(busy, tasks=1, overlap=True) == placed(busy, tasks=1, within=0) == {"a": 1}
    assert placed(with_step(JOB, SHARES, overlaps=True), tasks=1) == {"a": 1}
    partly = with_step(JOB, (Share("a", 1, 1, 0),))
    assert placed(partly, tasks=1, whole=True) == {"b": 1}


def test_steps_never_hold_more_than_their_job():
    rng, started = random.Random(6), 0
    choices = {"tasks": 7, "min_nodes": 3, "tasks_per_node": 3, "cpus_per_task": 3, "gpus": 3}
    choices |= {"mem_per_cpu": 150, "mem_per_node": 300, "gpus_per_task": 2, "gpus_per_node": 2}
    for _ in range(300):
        job = JOB
        for _ in range(6):
            fields = {name: rng.randint(1, choices[name]) for name in rng.sample([*choices], 2)}
            try:
                shares = place(job, with_defaults(job, StepShape(**fields)))
            except Unplaceable:
                continue
            assert shares or job.steps
            if shares:
                tasks = [share.tasks for share in shares]
                assert min(tasks) > 0 and sum(tasks) == fields.get("tasks", sum(tasks))
                job, started = with_step(job, shares), started + 1
        for whole in SHARES:
            held = [
                share for step in job.steps for share in step.shares if share.node == whole.node
            ]
            assert sum(share.cpus for share in held) <= whole.cpus
            assert sum(share.memory_mb for share in held) <= whole.memory_mb
            assert sum(map(gpu_count, held)) <= gpu_count(whole)
    assert started > 300
