"""`scontrol wait`: return the moment some jobs have all ended."""

import sys
lazy from collections.abc import Callable, Iterable, Sequence
lazy from typing import Any

from ..connection import controller
from ..job_list import in_batches, split_refs
from ..running import Failure, escape
lazy from ..jsonout import print_json
lazy from ..options import Values

_COLUMNS = ("job", "state", "exit_code", "signal", "cause")


def wait_for(refs: list[str]) -> list[list[Any]]:
    """A row of label, state, exit code, signal and cause for each job or task."""
    rows = []
    for batch in in_batches(list(dict.fromkeys(refs))):
        for page in controller.request("wait", {"jobs": batch}, is_slow=True):
            rows += page
    return in_task_order(rows, lambda row: row[0])


def in_task_order(jobs: list[Any], label_of: Callable[[Any], str]) -> list[Any]:
    """The controller goes by job id, and an array's last task has the array's own, the lowest."""
    places: dict[str, int] = {}

    def place(job: Any) -> tuple[int, int]:
        array, _, tasks = label_of(job).partition("_")
        tasks = tasks.lstrip("[")
        first = tasks.removesuffix(tasks.lstrip("0123456789"))
        return places.setdefault(array, len(places)), int(first or 0)

    return sorted(jobs, key=place)


def exit_status(rows: Iterable[Sequence[Any]]) -> int:
    """The highest exit code. A job that did not complete counts as at least 1."""
    return max((max(int(row[2]), int(row[1] != "COMPLETED")) for row in rows), default=0)


def job_refs(verb: str, words: list[str]) -> list[str]:
    refs = split_refs(" ".join(words))
    if not refs:
        raise Failure(f"{verb} needs a job id, such as: scontrol {verb} 12")
    return refs


def wait(words: list[str], options: Values) -> int:
    rows = wait_for(job_refs("wait", words))
    if options.get("json"):
        print_json(jobs=[dict(zip(_COLUMNS, row, strict=True)) for row in rows])
    elif not options.get("quiet"):
        sys.stdout.writelines(
            escape(f"{label} {state} {code}:{signal}{f' ({cause})' if cause else ''}") + "\n"
            for label, state, code, signal, cause in rows
        )
    return exit_status(rows)
