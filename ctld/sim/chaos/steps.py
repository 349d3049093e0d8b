"""What srun asks of the controller: an allocation that it holds, and steps in it."""

import trio

from ctld.commands.registry import Caller
from ctld.sim.chaos.stage import Stage
from ctld.sim.chaos.users import Clients

_PROGRAM = {"commands": ((b"task",),), "environment": b"", "variables": b"", "directory": b"/"}
_PATIENCE_S = 20.0


async def use_allocation(stage: Stage, clients: Clients, owner: Caller, job_id: int) -> None:
    """An srun that tires of waiting dies, and leaves it to the controller to clear up."""
    with trio.move_on_after(stage.dice("srun", job_id).choice((2, _PATIENCE_S, _PATIENCE_S))):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_hold, clients, owner, job_id, nursery.cancel_scope)
            while not await run_step(stage, clients, owner, job_id):  # noqa: ASYNC110
                await trio.sleep(1.5)
            await clients.call(owner, "release_allocation", job_id=job_id, outcome="COMPLETED")


async def _hold(clients: Clients, owner: Caller, job_id: int, scope: trio.CancelScope) -> None:
    await clients.request(owner, "hold_allocation", {"job_id": job_id}, _PATIENCE_S)
    scope.cancel()


async def run_step(stage: Stage, clients: Clients, owner: Caller, job_id: int) -> bool:
    """False if the step was refused."""
    rng = stage.dice("step", job_id)
    shape = rng.choice(({}, {"tasks": 1}, {"tasks": 1, "overlap": True}))
    step = (await clients.call(owner, "await_step", job_id=job_id, shape=shape)).value
    if step is None:
        return False
    ranks = iter(range(sum(step["tasks"])))
    nodes = [
        {"node": node, "tasks": [{"rank": next(ranks)} for _ in range(count)]}
        for node, count in zip(step["nodes"], step["tasks"], strict=True)
    ]
    which = {"job_id": job_id, "attempt": step["attempt"], "step": step["step"]}
    if rng.chance(0.1):
        await clients.call(owner, "cancel_step", job=str(job_id), step=step["step"])
    fields = which | {"program": _PROGRAM, "nodes": nodes}
    answer = await clients.request(owner, "step_stream", fields, _PATIENCE_S)
    stage.require(
        not (answer.refusal and answer.is_current), "a step's stream opens", answer.refusal
    )
    return True
