"""From a client's frame to its answer. The live controller and a replay both come through here."""

import importlib
import pkgutil
from typing import Any, NamedTuple

import ctld.queries
from ctld.commands import engine  # noqa: F401  (It registers every command.)
from ctld.commands.registry import CLIENT_COMMANDS, Refusal
from ctld.queries.registry import QUERIES
from protocol import codec

for _subject in pkgutil.walk_packages(ctld.queries.__path__, "ctld.queries."):
    if _subject.name != __name__:
        importlib.import_module(_subject.name)

MAX_REQUEST_ID_BYTES = 64


class Envelope(NamedTuple):
    op: str
    request_id: bytes
    fields: dict[str, Any]


def open_frame(frame: bytes) -> Envelope:
    try:
        fields = codec.unpack(frame)
    except (ValueError, TypeError) as error:
        raise Refusal(f"malformed request: {error or type(error).__name__}", "malformed") from None
    if not isinstance(fields, dict) or not isinstance(fields.get("op"), str):
        raise Refusal("malformed request: it is not a map with an op", "malformed")
    request_id = fields.pop("id", b"")
    if not isinstance(request_id, bytes) or len(request_id) > MAX_REQUEST_ID_BYTES:
        raise Refusal(
            f"malformed request: its id is up to {MAX_REQUEST_ID_BYTES} bytes", "malformed"
        )
    return Envelope(fields.pop("op"), request_id, fields)


def checked(envelope: Envelope, kind: type | None = None) -> Any:
    """The command or query that the request states."""
    op = envelope.op
    kind = kind or (QUERIES[op].kind if op in QUERIES else CLIENT_COMMANDS.get(op))
    if kind is None:
        raise Refusal(f"this controller knows no request {op!r:.40}", "unknown_op")
    try:
        return codec.check(kind, envelope.fields)
    except codec.Malformed as error:
        raise Refusal(f"malformed {op} request: {error}", "malformed") from None


def jobs_to_foresee(envelope: Envelope) -> tuple[int, ...] | None:
    """None if the request needs no forecast."""
    query = QUERIES.get(envelope.op)
    return query.foresees(checked(envelope)) if query and query.foresees else None


def accepted(value: object, more: bool = False) -> bytes:
    return codec.encode({"ok": value, "more": True} if more else {"ok": value})


def refused(refusal: Refusal) -> bytes:
    return codec.encode({"error": str(refusal), "code": refusal.code})
