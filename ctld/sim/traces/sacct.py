"""An export from `sacct -P`: a header, then a row for each job or step, with any columns."""

import csv
import datetime
import functools
import itertools
import re
from collections.abc import Callable, Mapping

from ctld.model.jobs import NO_LIMIT, UNSET, JobState, Shape, Terms
from ctld.sim.traces.trace import LATEST_INSTANT, Lines, Skip, Trace, TraceJob
from ctld.sim.workload import Attempt
from protocol.values import is_number, parse_duration_s, parse_list, parse_memory_mb

Row = Mapping[str, str]

COMMAND = (
    "sacct -a -X -P -S START -o JobID,JobName,User,Account,Partition,QOS,Submit,Eligible,Start,End,"
    "Elapsed,Timelimit,AllocTRES,State"
)
_DELIMITERS = "|\t;,"
_CPU_COLUMNS = ("alloccpus", "ncpus", "reqcpus")
_TRES_COLUMNS = ("alloctres", "reqtres")
_FREE_TEXT_COLUMNS = ("jobname", "comment", "submitline", "constraints", "workdir")
_NOTHING = frozenset(("", "unknown", "none", "n/a", "invalid", "partition_limit"))
_UNENDED = ("PENDING", "RUNNING", "SUSPENDED")
# The others would have the simulation run the job again, and the export has a row for that.
_KEPT_STATES = ("FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY")
_COUNT = re.compile(r"\d+(\.00?)?|\d{1,3}(,\d{3})+|\d+(\.\d+)?((?P<unit>[KM])|E\+?\d+)")


def is_header(line: str) -> bool:
    return not {"jobid", "jobidraw", "submit"}.isdisjoint(_header(line)[1])


def _header(line: str) -> tuple[str, list[str]]:
    delimiter = max(_DELIMITERS, key=line.count)
    names = line.lstrip("#").split(delimiter) if delimiter in line else []
    return delimiter, [re.sub(r'[\s_"]', "", name).lower() for name in names]


def read(lines: Lines) -> Trace:
    """Raises ValueError if a column is missing."""
    lines = itertools.dropwhile(lambda numbered: not is_header(numbered[1]), lines)
    delimiter, columns = _header(next(lines)[1])
    _require_columns(set(columns))
    trace, changes = Trace(), []
    for number, line in lines:
        if "submit" in line.lower() and is_header(line):  # Exports are often joined.
            delimiter, columns = _header(line)
            continue
        if not line.strip(f'{delimiter} "'):
            continue
        try:
            row = _row(line, delimiter, columns)
            job = _job(row, number)
            started_at = _get(row, _instant, "start") or job.at
        except Skip as cause:
            cause_text, *detail = cause.args
            trace.skipped.add(cause_text, ": ".join([f"line {number}", *detail]))
        else:
            trace.jobs.append(job)
            changes += [(started_at, job.cpus), (started_at + job.attempt.run_s, -job.cpus)]
    in_use = itertools.accumulate(cpus for _, cpus in sorted(changes))
    trace.pool_cpus = max(itertools.chain(in_use, (job.cpus for job in trace.jobs)), default=0)
    trace.pool_source = "the most that the export shows in use at once"
    return trace


def _require_columns(columns: set[str]) -> None:
    present = {
        "Submit": "submit" in columns,
        "Elapsed": columns & {"elapsed", "elapsedraw"} or columns >= {"start", "end"},
        "AllocCPUS or AllocTRES": columns & {*_CPU_COLUMNS, *_TRES_COLUMNS},
    }
    if missing := [name for name, found in present.items() if not found]:
        raise ValueError(f"it has no column {', nor '.join(missing)}. Export it with: {COMMAND}")


def _row(line: str, delimiter: str, columns: list[str]) -> Row:
    """sacct quotes nothing, so a name may hold the delimiter. A spreadsheet quotes."""
    cells = line.split(delimiter)
    if '"' in line:
        try:
            quoted = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            cells = quoted if len(quoted) == len(columns) else cells
        except csv.Error:
            raise Skip("a field is too long") from None
    extra = len(cells) - len(columns)
    text = next((columns.index(name) for name in _FREE_TEXT_COLUMNS if name in columns), None)
    if extra > 0 and columns[-1] and not "".join(cells[-extra:]).strip():
        del cells[-extra:]
    elif extra > 0 and text is not None:
        cells[text : text + extra + 1] = [delimiter.join(cells[text : text + extra + 1])]
    elif extra and any(columns[len(cells) :] or ["surplus"]):
        raise Skip("it does not have as many fields as the header")
    return dict(zip(columns, map(str.strip, cells), strict=False))


def _get[T](row: Row, parse: Callable[[str], T], *columns: str) -> T | None:
    """From the first of these columns that says something."""
    for column in columns:
        if (text := row.get(column, "")).lower() not in _NOTHING:
            try:
                if value := parse(text):
                    return value
            except (ValueError, OverflowError) as error:
                raise Skip(f"its {column} cannot be read", str(error)) from None
    return None


def _job(row: Row, number: int) -> TraceJob:
    label = row.get("jobid") or row.get("jobidraw") or str(number)
    label = label.removesuffix(".0") if row.get("user") else label  # As a spreadsheet has numbers.
    if "." in label:
        raise Skip("it is a step, not a job")
    state = row.get("state", "").upper().partition(" ")[0].rstrip("+")
    if state in _UNENDED or row.get("end", "").lower() == "unknown":
        raise Skip("it had not ended")
    submitted_at = _get(row, _instant, "submit")
    if submitted_at is None:
        raise Skip("it has no submit time")
    # The export does not say what a job depended on, only when it was free to start.
    at = max(submitted_at, _get(row, _instant, "eligible") or 0)
    run_s, limit_s = _run_s(row, state), _limit_s(row)
    tres = _get(row, _tres, *_TRES_COLUMNS) or {}
    cpus = _get(row, _count, *_CPU_COLUMNS) or tres.get("cpu")
    if not cpus:
        raise Skip("it has no count of CPUs")
    ending = JobState(state) if state in _KEPT_STATES else JobState.COMPLETED
    attempt = Attempt(run_s, ending, NO_LIMIT if limit_s == UNSET else limit_s)
    name, shape = row.get("jobname", ""), _shape(row, cpus, tres)
    return TraceJob(at, label, name, cpus, shape, _terms(row, limit_s), attempt)


def _run_s(row: Row, state: str) -> float:
    started_at, ended_at = _get(row, _instant, "start"), _get(row, _instant, "end")
    run_s = _get(row, _count, "elapsedraw") or _get(row, parse_duration_s, "elapsed")
    if run_s is None and started_at and ended_at:
        run_s = round(ended_at - started_at)
    if not run_s and "start" in row and not started_at:
        raise Skip("it never started")
    if not run_s and state == "CANCELLED":
        # Slurm also gives a start to a job that was cancelled as it waited, but no resources.
        if "alloctres" not in row:
            raise Skip("it was cancelled with no run time, and only AllocTRES says if it started")
        if not _get(row, _tres, "alloctres"):
            raise Skip("it never started")
    if run_s is None and not (row.get("elapsed") or row.get("elapsedraw")):
        raise Skip("it has no run time")
    if run_s and not 0 < run_s < NO_LIMIT:
        raise Skip("it ends before it starts, or decades later")
    return run_s or 0


def _limit_s(row: Row) -> int:
    def parse(text: str) -> int:
        seconds = parse_duration_s(text.removesuffix(".0"))
        return NO_LIMIT if seconds is None else seconds

    return _get(row, parse, "timelimit", "timelimitraw") or UNSET


def _terms(row: Row, limit_s: int) -> Terms:
    user, account = row.get("user") or row.get("uid") or "unknown", row.get("account", "").lower()
    partitions, qos = parse_list(row.get("partition", "")), parse_list(row.get("qos", "").lower())
    return Terms(user, account, tuple(partitions), tuple(qos), limit_s=limit_s)


def _shape(row: Row, cpus: int, tres: Mapping[str, int]) -> Shape:
    """An export has only totals, so each CPU counts as a task."""
    given = _get(row, _count, "allocnodes", "nnodes") or (row.get("alloctres") and tres.get("node"))
    nodes = min(cpus, given or _get(row, _count, "reqnodes") or tres.get("node", 0))
    # Slurm says that a job which named no count asked for one node, and gives it what it needs.
    shape = Shape(nodes, nodes, cpus) if given or nodes > 1 else Shape(tasks=cpus)
    gres = {name[5:]: count for name, count in tres.items() if name.startswith("gres/") and count}
    for typed in [name for name in gres if ":" in name]:
        gres.pop(typed.partition(":")[0], None)
    licenses = [(name[8:], count) for name, count in tres.items() if name.startswith("license/")]
    shape = shape._replace(gres_per_job=tuple(sorted(gres.items())), licenses=tuple(licenses))
    text = row.get("reqmem", "").rstrip("?")
    memory_mb = tres.get("mem") or _get({"reqmem": text.rstrip("cn")}, parse_memory_mb, "reqmem")
    if not memory_mb:
        return shape
    if "mem" not in tres and text[-1] in "cn":  # Before Slurm 21.08: for each CPU, or node.
        memory_mb *= cpus if text[-1] == "c" else max(nodes, 1)
    return shape._replace(mem_per_cpu=max(1, memory_mb // cpus))


@functools.lru_cache(4096)
def _tres(text: str) -> dict[str, int]:
    pairs = (item.lower().partition("=") for item in parse_list(text))
    return {
        name: parse_memory_mb(amount) if name == "mem" else _count(amount)
        for name, _, amount in pairs
        if name in ("cpu", "mem", "node") or name.startswith(("gres/", "license/"))
    }


def _count(text: str) -> int:
    """sacct shortens 1536 to 1.50K, and a spreadsheet writes 1,536 or 1.536E+03."""
    found = _COUNT.fullmatch(text.upper())
    if found is None:
        raise ValueError(f"{text[:80]!r} is not a whole number")
    unit: int = 1024 ** " KM".index(found["unit"] or " ")
    return round(float(found[0].rstrip("KM").replace(",", "")) * unit)


def _instant(text: str) -> float:
    is_epoch = is_number(text) and len(text) > 8
    iso = text.replace("/", "-")
    try:
        instant = int(text) if is_epoch else datetime.datetime.fromisoformat(iso).timestamp()
    except ValueError:
        raise ValueError(
            f"{text[:80]!r} is not YYYY-MM-DDTHH:MM:SS; export again without SLURM_TIME_FORMAT"
        ) from None
    if not 0 < instant < LATEST_INSTANT:
        raise ValueError(f"{text[:80]!r} is out of range")
    return instant
