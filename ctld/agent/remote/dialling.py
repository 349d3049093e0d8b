"""Finding the controller that leads. A standby opens no port, so it is the one that answers."""

import random
import ssl
from collections.abc import Sequence
from typing import Any, NamedTuple

import trio

from ctld.agent import link
from ctld.agent.remote import greetings
from ctld.agent.remote.certificates import CONTROLLER_NAME
from protocol.addresses import Address

BROKEN = (OSError, ValueError, trio.BrokenResourceError, trio.TooSlowError)
_REDIAL_S = 0.25, 0.75


class Answered(NamedTuple):
    address: Address
    stream: trio.abc.Stream
    answer: Any


async def open_tls(address: Address, context: ssl.SSLContext) -> trio.abc.Stream:
    """The handshake comes with the first use."""
    tcp = await trio.open_tcp_stream(*address)
    return trio.SSLStream(tcp, context, server_hostname=CONTROLLER_NAME)


async def greet_leader(
    addresses: Sequence[Address], context: ssl.SSLContext, greeting: greetings.Greeting
) -> Answered:
    """Raises `Refused`, or ConnectionError once every address has failed.

    All are tried at once, and again while any is undecided: a paused leader accepts a connection
    and says nothing, and meanwhile a standby takes over.
    """
    answers: list[Answered] = []
    troubles: dict[Address, Exception] = {}

    async def keep_trying(address: Address) -> None:
        while True:
            try:
                answers.append(await _greet(address, context, greeting))
                break
            except BROKEN as error:
                troubles[address] = error
                if isinstance(error, greetings.Refused) or troubles.keys() == set(addresses):
                    break
            await trio.sleep(random.uniform(*_REDIAL_S))
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for address in addresses:
            nursery.start_soon(keep_trying, address)
    for late in answers[1:]:
        await trio.aclose_forcefully(late.stream)
    if answers:
        return answers[0]
    for error in troubles.values():
        if isinstance(error, greetings.Refused):
            raise error
    raise ConnectionError("; ".join(f"{each}: {describe(troubles[each])}" for each in addresses))


async def ask_leader(
    addresses: Sequence[Address], context: ssl.SSLContext, greeting: greetings.Greeting
) -> Any:
    answered = await greet_leader(addresses, context, greeting)
    await trio.aclose_forcefully(answered.stream)
    return answered.answer


async def _greet(
    address: Address, context: ssl.SSLContext, greeting: greetings.Greeting
) -> Answered:
    with trio.fail_after(greetings.PATIENCE_S):
        stream = await open_tls(address, context)
        try:
            return Answered(address, stream, await greetings.ask(stream, greeting))
        except BaseException:
            await trio.aclose_forcefully(stream)
            raise


def describe(error: Exception) -> str:
    return "no answer" if isinstance(error, trio.TooSlowError) else link.cause_of(error)
