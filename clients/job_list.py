"""Asking the controller for jobs, for squeue, scancel and scontrol."""

lazy from collections.abc import Iterable, Iterator
lazy from typing import Any

from protocol.values import is_number, parse_list

from . import connection
from .running import Failure
lazy from .options import Values

STATE_CODES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "SUSPENDED": "S",
    "COMPLETING": "CG",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
    "PREEMPTED": "PR",
    "DEADLINE": "DL",
    "OUT_OF_MEMORY": "OOM",
    "REQUEUED": "RQ",
}
# Slurm has these too. No job of ctld's is ever in one, but a filter may name them.
_UNUSED_STATE_CODES = {
    "BOOT_FAIL": "BF",
    "CONFIGURING": "CF",
    "REQUEUE_FED": "RF",
    "REQUEUE_HOLD": "RH",
    "RESIZING": "RS",
    "RESV_DEL_HOLD": "RD",
    "REVOKED": "RV",
    "SIGNALING": "SI",
    "SPECIAL_EXIT": "SE",
    "STAGE_OUT": "SO",
    "STOPPED": "ST",
}
_FILTER_KEYS = ("users", "names", "partitions", "accounts", "qos", "reservations", "wckeys")


def parse_states(text: str) -> list[str]:
    """Names or codes in any case, or `all`, as full names."""
    codes = STATE_CODES | _UNUSED_STATE_CODES
    names = {code: name for name, code in codes.items()}
    words = parse_list(text.upper())
    for word in words:
        if word not in codes and word not in names and word != "ALL":
            raise ValueError(f"{word[:40]} is not a state; use all or {','.join(STATE_CODES)}")
    return list(STATE_CODES) if "ALL" in words else [names.get(word, word) for word in words]


def split_refs(text: str) -> list[str]:
    """`1,2_[3,5] 4` at the commas and blanks that are outside brackets."""
    refs: list[str] = []
    is_inside = False
    for word in text.replace(",", " ").split():
        if is_inside:
            refs[-1] += f",{word}"
        else:
            refs.append(word)
        is_inside = "]" not in word and (is_inside or "[" in word)
    return refs


def in_batches(refs: list[str], size: int = 1000) -> Iterator[list[str]]:
    """A request may name only so many jobs. With none, there is one batch, and it is empty."""
    return (refs[start : start + size] for start in range(0, len(refs) or 1, size))


def is_ref(text: str) -> bool:
    """Whether it looks like `12`, `12_3` or `12_[1-4]`. The controller reads the rest."""
    job, _, tasks = text.partition("_")
    return is_number(job) and int(job) > 0 and not tasks.strip("0123456789[]-,:%*")


def filter_of(values: Values) -> dict[str, object]:
    """The `filter` of a request, from the options with its keys."""
    return {key: values[key] for key in (*_FILTER_KEYS, "nodes") if values.get(key)}


def fetch_columns(names: Iterable[str], **query: object) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {name: [] for name in names}
    try:
        pages = connection.pages("jobs", columns=list(columns), **query)
    except connection.Refused as error:
        if error.code == "invalid_job":
            raise Failure(f"slurm_load_jobs error: {error.message}", bare=True) from None
        raise
    for page in pages:
        for column, part in zip(columns.values(), page, strict=True):
            column += part
    return columns


def fetch_records(names: Iterable[str], **query: object) -> list[dict[str, Any]]:
    columns = fetch_columns(names, **query)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def fetch_steps(refs: list[str], job_filter: dict[str, object]) -> list[dict[str, Any]]:
    """The running steps of each `JOB` or `JOB.STEP`, or with none named, all of them."""
    wanted = [ref.partition(".") for ref in refs]
    pages = connection.pages("steps", jobs=[job for job, _, _ in wanted], filter=job_filter)
    steps = [step for page in pages for step in page]
    if not any(dot for _, dot, _ in wanted):
        return steps
    return [step for step in steps if not _names_of(step).isdisjoint(refs)]


def _names_of(step: dict[str, Any]) -> set[str]:
    label = step["label"].partition(".")[0]
    jobs = {label, label.partition("_")[0], str(step["job_id"])}
    return jobs | {f"{job}.{step['step_id']}" for job in jobs}
