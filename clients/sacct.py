"""sacct: jobs and their steps, running or long finished."""

import os
import sys
import time
lazy import grp
lazy import pwd
lazy from collections.abc import Callable, Sequence
lazy from typing import Any

from protocol.values import (
    NO_LIMIT,
    format_instant,
    is_number,
    parse_count,
    parse_duration_s,
    parse_instant,
    parse_list,
    spelled_out,
)

from . import connection
from .job_list import in_batches, is_ref, parse_states, split_refs
from .options import JSON, Ignored, Option, Parser, Values, suggestion
from .running import Failure, as_text, escape, now
from .sacct_fields import LATER_FIELDS, UNITS, Field, field_table
from .tables import TABLE_OPTIONS, render_table, split_width
lazy from .sacct_json import print_jobs

_DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_BRIEF = "JobID,State,ExitCode"
_LONG = (
    "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,"
    "MaxRSSNode,MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,"
    "MinCPUTask,AveCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,AveCPUFreq,ReqCPUFreqMin,"
    "ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,"
    "MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,"
    "ReqTRES,AllocTRES,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,"
    "TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,"
    "TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,TRESUsageOutTot"
)
_ONE_OF = ("account", "partition", "qos", "wckey", "cluster", "gid", "reason", "constraints")
_REFS_IN_A_REQUEST = 10_000


def _instant(text: str) -> int:
    return parse_instant(text, now(), lean=0)


def _range(text: str) -> tuple[int, int]:
    least, dash, most = text.partition("-")
    return parse_count(least), parse_count(most if dash else least)


def _seconds(text: str) -> int:
    seconds = parse_duration_s(text)
    return NO_LIMIT if seconds is None else seconds


def _unit(text: str) -> str:
    if len(text) != 1 or text.upper() not in UNITS:
        raise ValueError(f"use one of {', '.join(UNITS)}")
    return text.upper()


def _state_names(text: str) -> list[str]:
    try:
        return parse_states(text)
    except ValueError:
        raise Failure(
            f"sacct: fatal: unrecognized job state value '{text[:80]}'", bare=True
        ) from None


def _gids(text: str) -> list[int]:
    try:
        return [int(g) if is_number(g) else grp.getgrnam(g).gr_gid for g in parse_list(text)]
    except KeyError:
        raise Failure(f"Invalid group id: {text[:80]}") from None


def _list(names: str, help: str, key: str, parse: Callable[[str], Any] = parse_list) -> Option:
    return Option(names, "LIST", help, parse, key=key, adds=True)


PARSER = Parser(
    "sacct",
    "[OPTIONS]",
    [
        Option("a allusers", "", "every user's jobs (the default for root, and with -j)"),
        _list("A accounts", "only these accounts", "account"),
        Option("b brief", "", f"the fields {_BRIEF}", key="format", const=[_BRIEF], adds=True),
        Option("B batch-script", "", "print the scripts of the jobs given with -j"),
        _list("C constraints", "only jobs with these constraints", "constraints"),
        Option("delimiter", "TEXT", "separate the fields of -p and -P with this"),
        Option("D duplicates", "", "every attempt of a requeued job, not only the last"),
        Option("e helpformat", "", "list the fields"),
        Option("E endtime", "TIME", "the end of the time window", _instant),
        Option("env-vars", "", "print the environments of the jobs given with -j"),
        _list("g gid group", "only these groups", "gid", _gids),
        Option("i nnodes", "N[-N]", "only jobs with this many nodes", _range, key="nodes"),
        Option("I ncpus", "N[-N]", "only jobs with this many CPUs", _range, key="cpus"),
        Option("j jobs", "LIST", "only these JOB[_TASK][.STEP]", lambda text: [text], adds=True),
        JSON,
        Option("k timelimit-min", "TIME", "only this time limit, or from it to -K's", _seconds),
        Option("K timelimit-max", "TIME", "the longest time limit, with -k", _seconds),
        Option("l long", "", "many fields", key="format", const=[_LONG], adds=True),
        Option("L allclusters local federation", "", "no effect: there is one cluster"),
        _list("M clusters", "only if the cluster is one of these, or all", "cluster"),
        _list("name", "only jobs with these names", "names"),
        Option("noconvert", "", "leave sizes in their stored units", key="units", const="raw"),
        Option("N nodelist", "NODES", "only jobs that ran on any of these nodes"),
        Option("o format fields", "LIST", "FIELD[%WIDTH],... or ALL", lambda t: [t], adds=True),
        _list("q qos", "only these QOS", "qos"),
        _list("r partition", "only these partitions", "partition"),
        _list("R reason", "only jobs that wait for these reasons", "reason"),
        _list("s state", "only jobs in these states during the window", "states", _state_names),
        Option("S starttime", "TIME", "the start of the time window", _instant),
        Option("T truncate", "", "cut start and end times to the window"),
        _list("u uid user", "only these users", "users"),
        Option("units", "UNIT", "show sizes in K, M, G, T or P", _unit),
        _list("W wckeys", "only these wckeys", "wckey"),
        Option("X allocations", "", "jobs only, without their steps"),
        *TABLE_OPTIONS,
        Ignored("v verbose"),
    ],
)


def main(argv: list[str]) -> int:
    values = PARSER.parse_all(argv, os.environ)
    table = field_table(values.get("units", ""))
    if values.get("helpformat"):
        names = [name.ljust(19) for name in sorted(table, key=str.lower)]
        print("\n".join(" ".join(names[at : at + 4]) for at in range(0, len(names), 4)))
    elif values.get("batch_script") or values.get("env_vars"):
        _print_stored(values)
    elif values.get("json"):
        print_jobs(values)
    else:
        _print_table(values, table)
    return 0


def _print_stored(values: Values) -> None:
    is_script = "batch_script" in values
    if "jobs" not in values:
        what = "scripts" if is_script else "environments"
        advice = (
            f"When requesting job {what} you must also request specific jobs with the '-j' option."
        )
        raise Failure(f"sacct: fatal: {advice}", bare=True)
    for ref in _refs(",".join(values["jobs"])):
        label, data = connection.call("sacct_text", job=ref, environment=not is_script)
        lines = as_text(data).replace("\0", "\n").splitlines() or ["NONE"]
        print(f"Batch Script for {label}" if is_script else f"Environment used for {label}")
        print("-" * 80)
        print("".join("\t".join(map(escape, line.split("\t"))) + "\n" for line in lines))


def _print_table(values: Values, table: dict[str, Field]) -> None:
    specs = ",".join(values.get("format") or [os.environ.get("SACCT_FORMAT") or _DEFAULT])
    headings = [each for spec in parse_list(specs) for each in _headings(spec, table)]
    columns = list({column: 0 for name, _ in headings for column in table[name][1].split()})
    rows = [row for rows in fetch(values, columns) for row in rows]
    raw = {column: [row[at] for row in rows] for at, column in enumerate(columns)}
    texts = [
        map(table[name][2], *map(raw.__getitem__, table[name][1].split()), strict=True)
        for name, _ in headings
    ]
    sys.stdout.write(render_table(headings, zip(*texts, strict=True), values))


def _headings(spec: str, table: dict[str, Field]) -> list[tuple[str, int]]:
    """A name may be cut short. The first field in alphabetical order that begins so is meant."""
    word, width = split_width(spec.strip())
    names = sorted((name for name in table if name not in LATER_FIELDS), key=str.lower)
    if word.lower() != "all":
        if not (found := spelled_out(word, (*names, *LATER_FIELDS))):
            raise Failure(f'Invalid field requested: "{word[:80]}"{suggestion(word, table)}')
        names = [found]
    return [(name, table[name][0] if width is None else width) for name in names]


def fetch(values: Values, columns: Sequence[str]) -> list[list[Any]]:
    """The rows of each job: its own, then its steps'. Each row starts with these columns."""
    refs = _refs(",".join(values.get("jobs", ())))
    query = {
        "columns": [*columns, "step"],
        "names": values.get("names", ()),
        "states": values.get("states", ()),
        "nodes": values.get("nodelist", ""),
        "with_steps": not values.get("allocations"),
        "every_attempt": "duplicates" in values,
        "truncate": "truncate" in values,
        **_users(values),
        **_window(values),
        **_filters(values),
    }
    whole = [ref for ref, steps in refs.items() if steps is None]
    jobs = _ask(query, whole) if whole or not refs else []
    for ref, steps in refs.items():
        if steps is not None:
            for family, task, rows in _ask(query, [ref]):
                kept = [row for row in rows if row[-1] in steps] if query["with_steps"] else rows
                jobs.append((family, task, kept))
    # An array's tasks in order, then those that have not started.
    jobs.sort(key=lambda job: (job[0], job[1] < 0, job[1]))
    return [rows for _, _, rows in jobs if rows]


def fetch_records(values: Values, columns: str) -> list[list[Values]]:
    """Like `fetch`, with each row as a dict. The columns are separated by blanks."""
    names = [*columns.split(), "step"]
    jobs = fetch(values, names[:-1])
    return [[dict(zip(names, row, strict=True)) for row in rows] for rows in jobs]


def _ask(query: dict[str, Any], refs: list[str]) -> list[Any]:
    batches = in_batches(refs, _REFS_IN_A_REQUEST)
    pages = (page for some in batches for page in connection.pages("sacct", jobs=some, **query))
    return [job for page in pages for job in page]


def _refs(text: str) -> dict[str, set[str] | None]:
    """Each job with the steps named of it, or None for all."""
    refs: dict[str, set[str] | None] = {}
    for item in split_refs(text):
        job, dot, step = item.partition(".")
        if not is_ref(job):
            raise Failure(f"sacct: fatal: Bad job/step specified: {item[:80]}", bare=True)
        steps = refs.get(job, set())
        refs[job] = steps | {step} if dot and steps is not None else None
    return refs


def _users(values: Values) -> dict[str, object]:
    if "users" not in values or values.get("allusers"):
        is_everyone = values.get("allusers") or "jobs" in values or os.getuid() == 0
        return {"users": {}} if is_everyone else {}
    users = {}
    for word in values["users"]:
        try:
            user = pwd.getpwuid(int(word)) if is_number(word) else pwd.getpwnam(word)
            users[user.pw_name] = user.pw_uid
        except KeyError, OverflowError:
            if not is_number(word):
                raise Failure(f"Invalid user id: {word[:80]}") from None
            users[word] = int(word)  # One who has left, and whose jobs remain.
    return {"users": users}


def _window(values: Values) -> dict[str, float | None]:
    """Slurm's defaults. None is the controller's present."""
    start, end = values.get("starttime"), values.get("endtime")
    if start is not None and end is not None and start > end:
        when = f"({format_instant(start)}) requested is after end time ({format_instant(end)})"
        raise Failure(f"Start time {when}.")
    if "states" in values and end is None:
        end = start
    if start is None and ("jobs" in values or "states" not in values):
        start = 0 if "jobs" in values else _midnight()
    if end is None:
        return {"start": start, "end": None} if "states" in values else {"start": start}
    return {"start": start, "end": end + 0.999999}  # All of that second.


def _midnight() -> int:
    return int(time.mktime((*time.localtime(now())[:3], 0, 0, 0, 0, 0, -1)))


def _filters(values: Values) -> dict[str, object]:
    one_of = {column: values[column] for column in _ONE_OF if values.get(column)}
    if {"all", "-1"} & set(one_of.get("cluster", ())):
        del one_of["cluster"]
    between: Values = {column: values[column] for column in ("nodes", "cpus") if column in values}
    if (least := values.get("timelimit_min")) is not None:
        between["limit_s"] = least, values.get("timelimit_max", least)
    return {"one_of": one_of, "between": between}
