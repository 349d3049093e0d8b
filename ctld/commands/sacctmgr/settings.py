"""What `Key=Value` does to an association, a user or a QOS."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

from ctld.commands.sacctmgr.spellings import ASSOCIATION_LIMITS, QOS_LIMITS, Spelling
from ctld.commands.sacctmgr.syntax import Term, look_up
from ctld.model.accounts import PARENTS_SHARES, Association, Qos, User
from ctld.model.jobs import NO_LIMIT
from ctld.model.keys import kinds
from ctld.model.keys.lists import edit_list
from ctld.model.limits import LIMITS
from protocol import values

Setter = Callable[[Any, Term], dict[str, Any]]

CLEAR = "-1"
MAX_TEXT = 1024
QOS_FLAGS = (
    "DenyOnLimit", "OverPartQOS", "PartitionMaxNodes", "PartitionMinNodes", "PartitionTimeLimit",
)  # fmt: skip
_ADMIN_LEVELS = {"None": "None", "Operator": "Operator", "Administrator": "Administrator"}


def apply_terms[R: (Association, Qos, User)](
    record: R, terms: Iterable[Term], setters: Mapping[str, Setter]
) -> R:
    """Raises ValueError, which names the term."""
    for term in terms:
        setter = look_up(term.key, setters, "option")
        try:
            record = attrs.evolve(record, **setter(record, term))
        except ValueError as error:
            raise ValueError(f"{term.key}: {error}") from None
    return record


def _unsigned(term: Term) -> str:
    if term.sign:
        raise ValueError(f"{term.sign}= works only on lists, so give the new value with =")
    return term.value


def _plain(field: str, parse: Callable[[str], Any], cleared: Any) -> Setter:
    return lambda _, term: {field: cleared if _unsigned(term) == CLEAR else parse(term.value)}


def _text(text: str) -> str:
    if len(text) > MAX_TEXT:
        raise ValueError(f"it may have at most {MAX_TEXT} characters")
    return text


def _name(text: str) -> str:
    return kinds.parse_name(text.lower())


def _shares(text: str) -> int:
    return PARENTS_SHARES if text.lower() == "parent" else kinds.parse_scaled(text)


def _flag(word: str) -> str:
    return look_up(word, dict(zip(QOS_FLAGS, QOS_FLAGS, strict=True)), "or unsupported flag")


def _preempt_mode(text: str) -> str:
    modes = {"cluster": "", "off": "OFF", "cancel": "CANCEL", "requeue": "REQUEUE"}
    return look_up(text, modes, "or unsupported mode")


def _grace_s(text: str) -> int:
    return kinds.parse_scaled(text) if text.isdigit() else int(kinds.DURATION_OR_NONE.parse(text))


def _list(field: str, parse: Callable[[str], str], cleared: Any = ()) -> Setter:
    def set_list(record: Any, term: Term) -> dict[str, Any]:
        if term.value in ("", CLEAR) and not term.sign:
            return {field: cleared}
        return {field: edit_list(getattr(record, field) or (), term.sign, term.value, parse)}

    return set_list


def _set_limit(spelling: Spelling, record: Association | Qos, term: Term) -> dict[str, Any]:
    """A list of TRES changes only those that it names. -1 removes a limit."""
    text, counts = _unsigned(term), LIMITS[spelling.limit].counts
    limits = {(name, tres): value for name, tres, value in record.limits}
    if counts:
        amounts = {"": _limit_value(text, counts)}
    elif spelling.tres:
        amounts = values.parse_tres(f"{spelling.tres}={text}")
    elif text in ("", CLEAR):
        amounts = {tres: -1 for name, tres in limits if name == spelling.limit}
    else:
        amounts = values.parse_tres(text)
    limits |= {(spelling.limit, tres): value for tres, value in amounts.items()}
    return {"limits": tuple((*key, value) for key, value in sorted(limits.items()) if value >= 0)}


def _limit_value(text: str, counts: str) -> int:
    if text == "0":
        return 0
    value: int = (kinds.TIME_LIMIT if counts == "wall" else kinds.CEILING).parse(text)
    return -1 if value == NO_LIMIT else value


def _limit_setters(spellings: Mapping[str, Spelling]) -> dict[str, Setter]:
    return {name: functools.partial(_set_limit, each) for name, each in spellings.items()}


ASSOCIATION_SETTERS: dict[str, Setter] = {
    **dict.fromkeys(("FairShare", "Shares"), _plain("shares", _shares, 1)),
    "Priority": _plain("priority", kinds.parse_scaled, None),
    "QOSLevel": _list("qos", _name, None),
    **dict.fromkeys(
        ("DefaultQOS", "DefQOS"), _plain("default_qos", lambda t: t.lower() or None, None)
    ),
    **_limit_setters(ASSOCIATION_LIMITS),
}
ACCOUNT_SETTERS: dict[str, Setter] = {
    "Parent": _plain("parent", _name, ""),
    "Description": _plain("description", _text, ""),
    "Organization": _plain("organization", _text, ""),
    **ASSOCIATION_SETTERS,
}
USER_SETTERS: dict[str, Setter] = {
    "DefaultAccount": _plain("default_account", _name, ""),
    "AdminLevel": _plain("admin_level", lambda text: look_up(text, _ADMIN_LEVELS, "level"), "None"),
}
QOS_SETTERS: dict[str, Setter] = {
    "Priority": _plain("priority", kinds.parse_scaled, 0),
    "Description": _plain("description", _text, ""),
    "Flags": _list("flags", _flag),
    "Preempt": _list("preempts", _name),
    "PreemptMode": _plain("preempt_mode", _preempt_mode, ""),
    "GraceTime": _plain("grace_time_s", _grace_s, 0),
    "UsageFactor": _plain("usage_factor", kinds.parse_factor, 1.0),
    **_limit_setters(QOS_LIMITS),
}


def take_usage_reset(terms: list[Term]) -> tuple[list[Term], bool]:
    """The terms but for `RawUsage=0`, and whether that was among them."""
    resets = [term for term in terms if term.key.lower() == "rawusage"]
    if any(term.value != "0" or term.sign for term in resets):
        raise ValueError("RawUsage can only be set to 0")
    return [term for term in terms if term not in resets], bool(resets)
