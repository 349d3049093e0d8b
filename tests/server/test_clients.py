"""What one user's connections can make the controller hold."""

import os

import trio
import trio.testing

from ctld.actors.world import World
from ctld.commands.registry import Caller
from ctld.server.clients import LARGE_FRAMES_PER_USER, Door
from protocol import framing

REQUEST = framing.pack_frame({"op": "echo", "text": b"x" * (1 << 20)})


async def test_large_requests_take_turns_and_small_ones_do_not_wait(nursery):
    async def echo(session, envelope):
        await session.send(b"\x01")

    door, taken = Door(World(), {"echo": echo}), []

    def connect():
        ours, theirs = trio.testing.lockstep_stream_pair()
        nursery.start_soon(door.serve, theirs, Caller(os.geteuid()))
        return ours

    async def send_nearly_all(stream):
        await stream.send_all(REQUEST[:-1])
        taken.append(stream)

    for _ in range(LARGE_FRAMES_PER_USER + 2):
        nursery.start_soon(send_nearly_all, connect())
    await trio.testing.wait_all_tasks_blocked()
    assert len(taken) == LARGE_FRAMES_PER_USER
    small = connect()
    await small.send_all(framing.pack_frame({"op": "echo"}))
    assert await small.receive_some() == framing.frame(b"\x01")
    await taken[0].send_all(REQUEST[-1:])
    await taken[1].aclose()
    await trio.testing.wait_all_tasks_blocked()
    assert len(taken) == LARGE_FRAMES_PER_USER + 2
