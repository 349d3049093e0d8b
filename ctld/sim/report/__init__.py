"""A report as one HTML file that needs no network. The page draws its charts from every attempt."""

import base64
import gzip
import heapq
import json
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import jinja2
import numpy as np
from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from ctld.model.queue import Numbering
from ctld.sim.records import Course, Record
from ctld.sim.summary import by_job
from ctld.sim.tables import Table, span

_LONGEST_WAITS_LISTED = 15
_WAIT_BINS_S = {
    "under 1 s": 1,
    "1-10 s": 10,
    "10-60 s": 60,
    "1-10 min": 600,
    "10-60 min": 3600,
    "1-4 h": 4 * 3600,
    "4-12 h": 12 * 3600,
    "12-24 h": 86400,
    "1-3 d": 3 * 86400,
    "3-7 d": 7 * 86400,
    "over 7 d": np.inf,
}


def write_report(
    path: Path,
    title: str,
    notes: Sequence[str],
    tables: Sequence[Table],
    courses: Mapping[str, Course],
    is_dated: bool,
) -> None:
    """The first table is the summary, and goes above the charts."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__name__, ""), autoescape=True)
    data = json.dumps(_data(courses, is_dated), separators=(",", ":")).encode()
    longest = [_longest_waits(name, course) for name, course in courses.items()]
    page = templates.get_template("page.html").render(
        title=title,
        notes=notes,
        summary=tables[0],
        tables=[*tables[1:], *longest],
        data=base64.b64encode(gzip.compress(data, 4, mtime=0)).decode(),
        plotly=get_plotlyjs(),
    )
    path.write_text(page, "utf-8", "backslashreplace")


def _data(courses: Mapping[str, Course], is_dated: bool) -> dict[str, object]:
    began_at = min(record.queued_at for each in courses.values() for record in each.records)
    texts: Numbering[str] = Numbering()
    drawn = [_columns(name, course, began_at, texts) for name, course in courses.items()]
    local = time.localtime(began_at)
    return {
        "localStart": began_at + local.tm_gmtoff if is_dated else None,
        "zone": local.tm_zone,
        "courses": drawn,
        "texts": texts.values,
        "waitBins": list(_WAIT_BINS_S),
    }


def _columns(name: str, course: Course, began_at: float, texts: Numbering[str]) -> object:
    records = sorted(course.records, key=lambda each: each.started_at)
    nodes = Numbering(course.cpus)
    waits_s = [times.wait_s for _, times in by_job(course.records) if times.started]

    def seconds(times: Iterable[float]) -> object:
        return (np.fromiter(times, float) - began_at).round(3).tolist()

    return {
        "name": name,
        "nodes": nodes.values,
        "nodeCpus": list(course.cpus.values()),
        "label": [each.label for each in records],
        "jobName": [texts.number(each.name) for each in records],
        "user": [texts.number(each.route.user) for each in records],
        "state": [texts.number(each.state) for each in records],
        "queued": seconds(each.queued_at for each in records),
        "started": seconds(each.started_at for each in records),
        "ended": seconds(each.ended_at for each in records),
        "shares": [len(each.shares) for each in records],
        "shareNode": [nodes.numbers[share.node] for each in records for share in each.shares],
        "shareCpus": [share.cpus for each in records for share in each.shares],
        "waits": np.histogram(waits_s, [-np.inf, *_WAIT_BINS_S.values()])[0].tolist(),
    }


def _longest_waits(name: str, course: Course) -> Table:
    def wait_s(record: Record) -> float:
        return record.started_at - record.queued_at

    ran = (each for each in course.records if each.shares)
    rows: list[tuple[str, ...]] = [
        (
            *(each.label, each.name, each.route.user, each.route.partition),
            *(f"{sum(s.cpus for s in each.shares):,}", span(each.run_s), span(wait_s(each))),
        )
        for each in heapq.nlargest(_LONGEST_WAITS_LISTED, ran, wait_s)
    ]
    header = ("Job", "Name", "User", "Partition", "CPUs", "Ran", "Waited")
    return Table(f"Longest waits: {name.lower()}", header, rows, text_columns=4)
