"""Parsers for the values of job options. Each raises ValueError with the cause."""

import os

from protocol import values as syntax
from protocol.values import MAIL_TYPES, NO_LIMIT

from .options import match_word, suggestion
from .running import Failure, now
from .scripts import plain_text

TOP_PRIORITY = 2**32 - 3
_MAX_NICE = 2147483645
_MAX_FILE_BYTES = 4 * 1024 * 1024


def positive(text: str) -> int:
    count = syntax.parse_scaled(text)
    if not 0 < count < NO_LIMIT:
        raise ValueError(f"{text!r} is not from 1 to {NO_LIMIT - 1}")
    return count


def node_range(text: str) -> tuple[int, int]:
    low, dash, high = text.partition("-")
    least, most = positive(low), positive(high if dash else low)
    if most < least:
        raise ValueError(f"the range {text!r} runs backwards")
    return least, most


def time_limit(text: str) -> int:
    return min(syntax.parse_time_limit_s(text) or NO_LIMIT, NO_LIMIT)


def instant(text: str) -> int:
    return syntax.parse_instant(text, now())


def nice(text: str) -> int:
    adjustment = syntax.parse_integer(text)
    if abs(adjustment) > _MAX_NICE:
        raise ValueError(f"{text!r} is not between -{_MAX_NICE} and {_MAX_NICE}")
    return adjustment


def priority(text: str) -> int:
    return TOP_PRIORITY if text.upper() == "TOP" else min(syntax.parse_count(text), TOP_PRIORITY)


def amounts(text: str) -> dict[str, int]:
    """`gpu:a100:2,fpga` or `solver:4`: names with a count, which is 1 if left out."""
    counts: dict[str, int] = {}
    for item in [] if text.lower() == "none" else syntax.parse_list(text):
        item = item.removeprefix("gres:").removeprefix("gres/").replace("=", ":")
        name, _, last = item.replace("*", ":").rpartition(":")
        has_count = bool(name) and last.rstrip("kmgtKMGT").lstrip("-").isdigit()
        name, count = (name, syntax.parse_scaled(last)) if has_count else (item, 1)
        if not all(name.split(":")):
            raise ValueError(f"{item[:80]!r} is not NAME[:TYPE][:COUNT]")
        counts[name] = counts.get(name, 0) + count
    return {name: count for name, count in counts.items() if count}


def gpus(text: str) -> dict[str, int]:
    """`2` or `a100:2`."""
    counts = {}
    for item in text.split(","):
        kind, _, count = item.removeprefix("gpu:").rpartition(":")
        counts[f"gpu:{kind}" if kind else "gpu"] = syntax.parse_scaled(count)
    return {name: count for name, count in counts.items() if count}


def warning_signal(text: str) -> dict[str, object]:
    """`[R][B:]SIGNAL[@SECONDS]` as the fields of a job's options."""
    targets, _, rest = text.rpartition(":")
    name, at, lead = rest.partition("@")
    lead_s = syntax.parse_count(lead) if at else 60
    if targets.upper().strip("RB:") or lead_s > 65535:
        raise ValueError(f"{text[:80]!r} is not [B:]SIGNAL[@SECONDS], with at most 65535 seconds")
    return {
        "warning_signal": syntax.parse_signal(name),
        "warning_lead_s": lead_s,
        "warning_to_shell": "B" in targets.upper(),
    }


def mail_types(text: str) -> list[str]:
    kinds = syntax.parse_list(text.upper())
    for kind in kinds:
        if kind not in MAIL_TYPES:
            raise ValueError(f"unknown mail type {kind[:80]!r}{suggestion(kind, MAIL_TYPES)}")
    return [kind for kind in kinds if kind != "NONE"]


def appends(text: str) -> bool:
    return match_word(text, ("append", "truncate"), "mode") == "append"


def exclusive(text: str) -> bool:
    if text.lower() != "exclusive":
        raise ValueError(f"--exclusive={text[:80]} is not supported: only whole nodes are")
    return True


def hosts(text: str) -> str:
    """A host list, or with a slash in it the file that holds one."""
    return hosts_file(text) if "/" in text else text


def hosts_file(path: str) -> str:
    lines = os.fsdecode(plain_text(read_file(path))).splitlines()
    names = (name.strip(",") for line in lines for name in line.partition("#")[0].split())
    if not (listed := ",".join(dict.fromkeys(filter(None, names)))):
        raise ValueError(f"{path} names no nodes")
    return listed


def read_file(path: str | int, limit: int = _MAX_FILE_BYTES) -> bytes:
    if isinstance(path, str) and "\0" in path:
        raise Failure(f"Unable to open file {path}: a path cannot hold a NUL")
    try:
        with open(path, "rb", closefd=isinstance(path, str)) as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise Failure(f"Unable to open file {path}: {error.strerror}") from None
    if len(content) > limit:
        name = path if isinstance(path, str) else "The input"
        raise Failure(f"{name} is larger than the limit of {limit} bytes")
    return content
