"""`scontrol show hostnames|hostlist`, which need no controller."""

import os

from protocol import hostlist

from ..job_values import hosts
from ..running import Failure, escape
lazy from ..options import Values


def show_hostnames(words: list[str], options: Values) -> int:
    own = os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("SLURM_NODELIST", "")
    print("\n".join(map(escape, _expand(" ".join(words) or own))))
    return 0


def show_hostlist(words: list[str], options: Values) -> int:
    print(escape(hostlist.fold(_expand(_read(words)))))
    return 0


def show_sorted_hostlist(words: list[str], options: Values) -> int:
    names = sorted(_expand(_read(words)), key=hostlist.natural_key)
    print(escape(hostlist.fold(names)))
    return 0


def _read(words: list[str]) -> str:
    try:
        return " ".join(map(hosts, words))
    except ValueError as error:
        raise Failure(str(error)) from None


def _expand(text: str) -> list[str]:
    try:
        names = hostlist.expand(text)
    except ValueError as error:
        raise Failure(f"Invalid hostlist: {error}") from None
    if not names:
        raise Failure("host list is empty")
    return names
