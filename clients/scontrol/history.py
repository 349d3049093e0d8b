"""`scontrol history`: all that has happened to a job."""

lazy from typing import Any

from protocol.instants import spelled

from ..connection import pages
from ..display import instant, user_name
from ..running import escape
from .wait import job_refs
lazy from ..jsonout import print_json
lazy from ..options import Values

_COLUMNS = ("seq", "time", "uid", "type", "text")


def history(words: list[str], options: Values) -> int:
    jobs: list[dict[str, Any]] = []
    for ref in job_refs("history", words):
        for page in pages("history", job=ref):
            if "events" in page:
                jobs[-1]["events"] += map(_event, page["events"])
            elif "note" in page:
                jobs[-1].update(page)
            else:
                jobs.append({**page, "events": []})
    if options.get("json"):
        print_json(jobs=jobs)
    else:
        print("\n\n".join("\n".join(map(escape, _lines(job))) for job in jobs))
    return 0


def _event(row: list[Any]) -> dict[str, Any]:
    event = dict(zip(_COLUMNS, row, strict=True))
    return event | {"text": spelled(event["text"], instant)}


def _lines(job: dict[str, Any]) -> list[str]:
    lines = [job["summary"] + "."]
    for event in job["events"]:
        when = instant(event["time"]) + "  " if event["time"] else ""
        by = f" (by {user_name(event['uid'])})" if event["uid"] >= 0 else ""
        lines.append(f"  {when}{event['text']}{by}")
    return [*lines, "", job["note"]] if "note" in job else lines
