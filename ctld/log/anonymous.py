"""Events with no script, environment, path or real name, which still give the same history.

Text is replaced unless its field is known to hold only ctld's own words, so a new field is hidden
until someone decides otherwise.
"""

import enum
import re
import string
from typing import Any

import attrs

from ctld.commands.registry import blob_digest
from ctld.model import snapshot
from ctld.model.accounts import NORMAL_QOS, ROOT
from ctld.model.events import Entry
from ctld.model.hosts import HostRole
from ctld.model.limits import LIMITS
from ctld.model.state import State
from ctld.model.usage import CHARGED

PLACEHOLDER = b"#!/bin/sh\n"

_OWN_WORDS = frozenset(
    """admin_level enforce enforce_part_limits factors flags hold kind mail_types preempt_mode
    preempt_type proposer state Outcome.reason""".split()  # noqa: SIM905
)
_HOST_LISTS = frozenset(("node", "nodes", "names", "nodelist", "exclude", "node_status"))
_PROSE = frozenset(("name", "cause", "hold_cause", "comment", "description", "reason"))
_IDS = frozenset(("uid", "gid", "reason_uid"))
_BLOBS = frozenset(("script", "environment"))
_KEPT = frozenset(
    (
        ROOT,
        NORMAL_QOS,
        "cpu",
        "mem",
        "node",
        "billing",
        "gres",
        "gpu",
        "license",
        CHARGED,
        *LIMITS,
        *HostRole,
    )
)
# A name alone, or within a TRES name or a constraint. A count after * is none, nor is a leading -.
_NAME = re.compile(r"\*\d+|(?!-)[^/:&|,()\[\]*]+")
_LETTERS = re.compile(r"[^\d\[\],-]+")
_FIRST_ID = 60_000


class Disguise:
    """The same name always gets the same stand-in. The table is never written anywhere."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._letters: dict[str, str] = {}
        self._ids: dict[int, int] = {}

    def entry(self, entry: Entry) -> Entry:
        events = self._value(entry.events, "", "")
        return Entry(entry.seq, entry.time, self._id(entry.uid), b"", None, events)

    def state(self, state: State) -> State:
        """By way of its snapshot, so that nothing stored is passed over."""
        return snapshot.load_state(map(self._part, snapshot.state_parts(state)))

    def _part(self, part: bytes) -> bytes:
        section, items = snapshot.decode_part(part)
        if section == "rows":  # Only numbers.
            return part
        if section.endswith("replies"):
            return snapshot.encode_part(section, ())
        return snapshot.encode_part(section, self._value(tuple(items), "", ""))

    def _value(self, value: Any, owner: str, field: str) -> Any:
        if isinstance(value, enum.Enum) or not _OWN_WORDS.isdisjoint((field, f"{owner}.{field}")):
            return value
        if isinstance(value, str):
            return self._text(value, owner, field)
        if isinstance(value, bytes):
            return value and (blob_digest(PLACEHOLDER) if field in _BLOBS else b"/hidden")
        if isinstance(value, int):
            return self._id(value) if field in _IDS else value
        if field == "facts":  # Its keys are ctld's own words.
            return {key: self._value(fact, owner, "fact") for key, fact in value.items()}
        if isinstance(value, dict):
            return dict(self._value(tuple(value.items()), owner, field))
        if names := field_names(value):
            kind = type(value)
            return kind(*(self._value(getattr(value, n), kind.__name__, n) for n in names))
        if isinstance(value, tuple | list):
            return tuple(self._value(item, owner, field) for item in value)
        return value

    def _text(self, text: str, owner: str, field: str) -> str:
        if field in _HOST_LISTS:
            return _LETTERS.sub(lambda match: self._host_letters(match[0]), text)
        if field in _PROSE and (field != "name" or owner in ("Spec", "Step", "StepStarted")):
            return text and self._name(text, "job" if field == "name" else field)
        kind = (owner.lower() if field == "name" else field).removesuffix("s").replace("qo", "qos")
        return _NAME.sub(lambda m: m[0] if m[0][0] == "*" else self._name(m[0].strip(), kind), text)

    def _name(self, name: str, kind: str) -> str:
        if not name or name in _KEPT:
            return name
        return self._names.setdefault(name, f"{kind}{len(self._names) + 1}")

    def _host_letters(self, letters: str) -> str:
        """Digits and brackets stay, so a host list still names the same nodes."""
        number = str(len(self._letters))
        stand_in = "host" + "".join(string.ascii_lowercase[int(digit)] for digit in number)
        return self._letters.setdefault(letters, stand_in)

    def _id(self, number: int) -> int:
        return number if number <= 0 else self._ids.setdefault(number, _FIRST_ID + len(self._ids))


def field_names(value: Any) -> tuple[str, ...]:
    if attrs.has(type(value)):
        return tuple(field.name for field in attrs.fields(type(value)))
    return getattr(value, "_fields", ())
