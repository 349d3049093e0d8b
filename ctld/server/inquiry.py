"""The server's own requests, which go to the job store as a client's do."""

from typing import Any

from ctld.actors.messages import Request
from ctld.actors.post import JOB_STORE
from ctld.actors.world import World
from ctld.commands.registry import SYSTEM, Caller, Refusal
from protocol import codec


async def inquire(world: World, op: str, caller: Caller = SYSTEM, /, **fields: object) -> Any:
    """The answer, which must be of one page. Raises `Refusal`."""
    request = Request(caller, op, codec.encode({**fields, "op": op}))
    reply = codec.unpack(codec.decode(await world.post.ask(JOB_STORE, request)).frame)
    if "error" in reply:
        raise Refusal(reply["error"], reply["code"])
    return reply["ok"]
