"""Frames on a stream: a four-byte big-endian length, then that many bytes of msgpack."""

import msgpack

HEADER_BYTES = 4
MAX_FRAME_BYTES = 16 * 1024 * 1024


class FrameError(ValueError):
    """Bytes that are not a frame. Nothing after them on the same stream can be trusted."""


def pack_frame(message: object) -> bytes:
    return frame(msgpack.packb(message))


def frame(body: bytes) -> bytes:
    """Put the length before a message that is already packed."""
    _check_length(len(body))
    return len(body).to_bytes(HEADER_BYTES) + body


def unpack_body(body: bytes) -> object:
    try:
        return msgpack.unpackb(body)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise FrameError(f"malformed message: {error or type(error).__name__}") from None


class FrameReader:
    """Cuts frames out of bytes as they arrive, and does no I/O."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes | bytearray) -> None:
        self._buffer += data

    def next_body(self) -> bytes | None:
        """The next whole frame's body, or None if more bytes are needed.

        An oversized frame is refused on its header, before any of it is buffered.
        """
        if len(self._buffer) < HEADER_BYTES:
            return None
        length = int.from_bytes(self._buffer[:HEADER_BYTES])
        _check_length(length)
        end = HEADER_BYTES + length
        if len(self._buffer) < end:
            return None
        body = bytes(self._buffer[HEADER_BYTES:end])
        del self._buffer[:end]
        return body


def _check_length(length: int) -> None:
    if length > MAX_FRAME_BYTES:
        raise FrameError(f"a message of {length} bytes is over the limit of {MAX_FRAME_BYTES}")
