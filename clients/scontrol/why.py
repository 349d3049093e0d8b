"""`scontrol why`: what keeps a job from starting, and what would help."""

lazy from collections.abc import Iterator
lazy from typing import Any

from protocol.instants import spelled

from ..connection import call
from ..display import instant
from ..running import escape
from .wait import in_task_order, job_refs
lazy from ..jsonout import print_json
lazy from ..options import Values

_LABEL_WIDTH = len("To start sooner: ")


def why(words: list[str], options: Values) -> int:
    refs = job_refs("why", words)
    jobs = [job for ref in refs for job in call("why", job_ids=call("find_jobs", job=ref))]
    jobs = in_task_order(jobs, lambda job: job["job"])
    for part in [*jobs, *(candidate for job in jobs for candidate in job["candidates"])]:
        part["lines"] = [[label, spelled(text, instant)] for label, text in part["lines"]]
    if options.get("json"):
        print_json(jobs=jobs)
    else:
        print("\n\n".join("\n".join(map(escape, _lines(job))) for job in jobs))
    return 0


def _lines(job: dict[str, Any]) -> Iterator[str]:
    candidates = job["candidates"]
    yield job["summary"]
    yield from _labelled(job["lines"])
    if len(candidates) > 1:
        yield f"It has {len(candidates)} ways to run, and takes the first that opens."
    for candidate in candidates:
        yield ""
        yield f"In {candidate['title']}:"
        yield from _labelled(candidate["lines"])


def _labelled(lines: list[list[str]]) -> Iterator[str]:
    return (f"  {label and label + ':':{_LABEL_WIDTH}}{text}" for label, text in lines)
