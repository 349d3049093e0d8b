"""What connections can make the controller hold."""

import gc
import os
import time
import weakref

import trio
import trio.testing

from ctld.actors.world import World
from ctld.agent.remote import certificates, greetings
from ctld.commands.registry import Caller
from ctld.server.clients import LARGE_FRAMES_PER_USER, Door
from ctld.server.remote import authority, gate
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


async def greet(signer, tcp):
    context, name = certificates.client_context(signer.certificate), certificates.CONTROLLER_NAME
    async with trio.SSLStream(tcp, context, server_hostname=name) as stream:
        assert await greetings.ask(stream, greetings.ShowAuthority()) == signer.certificate


async def test_a_tls_connection_is_freed_without_the_garbage_collector(nursery):
    signer = authority.Authority(*authority.found(time.time()))
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    async with listener:
        nursery.start_soon(
            greet, signer, await trio.testing.open_stream_to_socket_listener(listener)
        )
        tcp = await listener.accept()
    watched = weakref.ref(tcp)
    gc.disable()
    try:
        async with tcp:
            await gate.Gate(World(), None, None, signer).serve(tcp)
        del tcp
        assert watched() is None
    finally:
        gc.enable()


async def test_a_client_that_leaves_during_a_long_wait_leaves_no_cycle(nursery):
    async def wait(session, envelope):
        sessions.add(session)
        await session.while_connected(trio.sleep_forever)

    sessions = weakref.WeakSet()
    ours, theirs = trio.testing.memory_stream_pair()
    await ours.send_all(framing.pack_frame({"op": "wait"}))
    gc.disable()
    try:
        nursery.start_soon(Door(World(), {"wait": wait}).serve, theirs, Caller(os.geteuid()))
        await trio.testing.wait_all_tasks_blocked()
        assert sessions
        await ours.aclose()
        await trio.testing.wait_all_tasks_blocked()
        assert not sessions
    finally:
        gc.enable()
