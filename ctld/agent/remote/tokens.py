"""A token tells a host its name, where the controller is, how to know it, and what to say."""

import base64
import hashlib
from typing import NamedTuple

from protocol import codec
from protocol.addresses import parse_address

SECRET_BYTES = 16
_PREFIX = "ctld1."


class Token(NamedTuple):
    host: str
    controllers: tuple[str, ...]
    authority: bytes
    """The digest of its certificate."""
    secret: bytes

    def __str__(self) -> str:
        return _PREFIX + base64.urlsafe_b64encode(codec.encode(self)).decode().rstrip("=")


def parse_token(text: str) -> Token:
    """Blanks are ignored, since a terminal or a mail may have wrapped it."""
    packed = "".join(text.split()).removeprefix(_PREFIX)
    try:
        token = codec.check(Token, codec.unpack(base64.urlsafe_b64decode(packed + "==")))
        for address in token.controllers:
            parse_address(address)
    except ValueError, TypeError:
        raise ValueError("this is not a whole token: 'ctld token' prints one") from None
    return token


def digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=20).digest()
