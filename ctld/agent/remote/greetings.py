"""The first frame on a TLS connection, which says what the connection is for.

The answer is a reply as on the client socket. Only `ShowAuthority` and `Join` need no certificate.
"""

from typing import Any

import trio

from protocol import codec, framing

PATIENCE_S = 20.0
"""For the handshake, the greeting and its answer together."""
MAX_GREETING_BYTES = 8192


@codec.record
class ShowAuthority:
    """The answer is the authority's certificate."""


@codec.record
class Join:
    """The answer is a certificate for the key."""

    host: str
    secret: bytes
    public_key: bytes


@codec.record
class Renew:
    """The answer is a certificate for the new key."""

    public_key: bytes


@codec.record
class Serve:
    """The answer is the controllers' addresses. The agent's link follows."""


@codec.record
class Vouch:
    """A client's bytes follow at once. There is no answer, but for a refusal."""

    uid: int
    gid: int


Greeting = ShowAuthority | Join | Renew | Serve | Vouch


class Refused(ConnectionError):
    """The controller said no."""


class Denied(Refused):
    """This host's token or certificate is no good, so asking again will not help."""


async def send(stream: trio.abc.Stream, greeting: Greeting) -> None:
    await stream.send_all(framing.frame(codec.encode(greeting)))


async def ask(stream: trio.abc.Stream, greeting: Greeting) -> Any:
    await send(stream, greeting)
    match framing.unpack_body(await receive(stream)):
        case {"ok": value}:
            return value
        case {"error": str(cause), "code": "denied"}:
            raise Denied(cause)
        case {"error": str(cause)}:
            raise Refused(cause)
    raise framing.FrameError("the answer is not a controller's")


async def receive(stream: trio.abc.Stream) -> bytes:
    """One frame's body, and not a byte of what follows it. Raises `FrameError`."""
    length = int.from_bytes(await _receive_exactly(stream, framing.HEADER_BYTES))
    if length > MAX_GREETING_BYTES:
        raise framing.FrameError(f"a greeting may have {MAX_GREETING_BYTES} bytes at most")
    return await _receive_exactly(stream, length)


async def _receive_exactly(stream: trio.abc.Stream, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (more := await stream.receive_some(count - len(data))):
            raise trio.BrokenResourceError("the connection was closed")
        data += more
    return data
