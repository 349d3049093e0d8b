"""sacct's fields: each one's width, the controller's columns that it needs, and its text."""

lazy from collections.abc import Callable
lazy from typing import Any

from protocol.values import NO_LIMIT, format_duration, format_memory

from .display import group_name, instant
from .running import as_text

type Field = tuple[int, str, Callable[..., str]]

UNITS = "KMGTP"

# Slurm has these and ctld does not measure them. They are taken, so that formats work, and blank.
_BLANK = """AdminComment:15 AssocID:7 AveCPU:10 AveCPUFreq:10 AveDiskRead:14 AveDiskWrite:14
AvePages:10 AveRSS:10 AveVMSize:10 BlockID:16 ConsumedEnergy:14 ConsumedEnergyRaw:17 Container:19
DBIndex:10 Layout:9 MaxDiskRead:12 MaxDiskReadNode:15 MaxDiskReadTask:15 MaxDiskWrite:12
MaxDiskWriteNode:16 MaxDiskWriteTask:16 MaxPages:8 MaxPagesNode:12 MaxPagesTask:14 MaxRSSNode:10
MaxRSSTask:10 MaxVMSize:10 MaxVMSizeNode:14 MaxVMSizeTask:14 McsLabel:12 MinCPU:10 MinCPUNode:10
MinCPUTask:10 QOSRAW:6 ReqCPUFreq:10 ReqCPUFreqGov:13 ReqCPUFreqMax:13 ReqCPUFreqMin:13
ReservationId:8 SubmitLine:20 TRESUsageInAve:14 TRESUsageInMax:14 TRESUsageInMaxNode:18
TRESUsageInMaxTask:18 TRESUsageInMin:14 TRESUsageInMinNode:18 TRESUsageInMinTask:18
TRESUsageInTot:14 TRESUsageOutAve:15 TRESUsageOutMax:15 TRESUsageOutMaxNode:19
TRESUsageOutMaxTask:19 TRESUsageOutMin:15 TRESUsageOutMinNode:19 TRESUsageOutMinTask:19
TRESUsageOutTot:15 WCKeyID:10"""

# Later versions of Slurm have these. They are no part of ALL, which keeps 22.05's columns.
LATER_FIELDS = ("Planned", "PlannedCPU", "PlannedCPURAW", "Restarts")


def field_table(units: str) -> dict[str, Field]:
    """`units` is one of UNITS, "raw" for no conversion, or empty for the largest that is exact."""

    def memory(size_mb: int) -> str:
        if units == "raw":
            return f"{size_mb}M"
        return _in_unit(size_mb * 1024, units) if units else format_memory(size_mb)

    def tres(amounts: Any) -> str:
        return ",".join(f"{n}={memory(c) if n == 'mem' else c}" for n, c in amounts or ())

    def rss(size_kb: int | None) -> str:
        if not size_kb or units == "raw":
            return _text(size_kb and size_kb * 1024)
        return _in_unit(size_kb, units or "K")

    def waited(show: Callable[[int], str], per_cpu: bool) -> Field:
        def text(step: str | None, eligible: int | None, start: int | None, cpus: int) -> str:
            wait_s = max(0, start - eligible) if start and eligible else 0
            return "" if step else show(wait_s * (cpus if per_cpu else 1))

        return 10, "step eligible start req_cpus", text

    fields: dict[str, Field] = {
        "Account": (10, "account", _text),
        "AllocCPUS": (10, "cpus", _text),
        "AllocNodes": (10, "alloc_tres", lambda tres: str(dict(tres).get("node", 0))),
        "AllocTRES": (10, "alloc_tres", tres),
        "Cluster": (10, "cluster", _text),
        "Comment": (14, "comment", _text),
        "Constraints": (19, "constraints", _text),
        "CPUTime": (10, "cpus elapsed_s", lambda cpus, s: format_duration(cpus * s)),
        "CPUTimeRAW": (10, "cpus elapsed_s", lambda cpus, s: str(cpus * s)),
        "DerivedExitCode": (15, "derived_exit", _exit),
        "Elapsed": (10, "elapsed_s", format_duration),
        "ElapsedRaw": (10, "elapsed_s", _text),
        "Eligible": (19, "eligible", _instant),
        "End": (19, "end", _instant),
        "ExitCode": (8, "exit", _exit),
        "Flags": (19, "proposer", lambda proposer: f"Sched{proposer}" if proposer else ""),
        "GID": (6, "gid", _text),
        "Group": (9, "gid", lambda gid: "" if gid is None else group_name(gid)),
        "JobID": (-12, "label", _text),
        "JobIDRaw": (-12, "raw_label", _text),
        "JobName": (10, "name", _text),
        "MaxRSS": (10, "max_rss_kb", rss),
        "NCPUS": (10, "cpus", _text),
        "NNodes": (8, "nodes", _text),
        "NodeList": (15, "nodelist", lambda nodes: nodes or "None assigned"),
        "NTasks": (8, "tasks", _text),
        "Partition": (10, "partition", _text),
        "Priority": (10, "priority", _text),
        "QOS": (10, "qos", _text),
        "Reason": (22, "reason", _text),
        "ReqCPUS": (8, "req_cpus", _text),
        "ReqMem": (10, "req_tres", lambda tres: memory(dict(tres).get("mem", 0)) if tres else ""),
        "ReqNodes": (8, "nodes", _text),
        "ReqTRES": (10, "req_tres", tres),
        "Reservation": (20, "reservation", _text),
        "Reserved": waited(format_duration, per_cpu=False),
        "ResvCPU": waited(format_duration, per_cpu=True),
        "ResvCPURAW": waited(str, per_cpu=True),
        "Start": (19, "start end", lambda at, end: "None" if end and at is None else _instant(at)),
        "State": (10, "state cancelled_by", lambda s, uid: s if uid is None else f"{s} by {uid}"),
        "Submit": (19, "submit", _instant),
        "Suspended": (10, "suspended_s", format_duration),
        "SystemComment": (15, "cause", _text),
        "SystemCPU": (10, "system_cpu_s", _cpu_time),
        "Timelimit": (10, "limit_s", lambda s: _limit(s, format_duration)),
        "TimelimitRaw": (10, "limit_s", lambda s: _limit(s, lambda s: str(-(-s // 60)))),
        "TotalCPU": (10, "user_cpu_s system_cpu_s", lambda user, system: _cpu_time(user + system)),
        "UID": (6, "uid", _text),
        "User": (9, "user", _text),
        "UserCPU": (10, "user_cpu_s", _cpu_time),
        "WCKey": (10, "wckey", _text),
        "WorkDir": (20, "work_dir", lambda path: as_text(path or b"")),
        "Planned": waited(format_duration, per_cpu=False),
        "PlannedCPU": waited(format_duration, per_cpu=True),
        "PlannedCPURAW": waited(str, per_cpu=True),
        "Restarts": (8, "restarts", _text),
    }
    for name, _, width in (item.partition(":") for item in _BLANK.split()):
        fields[name] = int(width), "step", lambda _: ""
    return fields


def _text(value: object) -> str:
    return "" if value is None else str(value)


def _instant(at: int | None) -> str:
    return instant(at or 0, "Unknown")


def _exit(status: tuple[int, int] | None) -> str:
    return f"{status[0]}:{status[1]}" if status else ""


def _limit(limit_s: int | None, show: Callable[[int], str]) -> str:
    if limit_s is None:
        return ""
    return (
        "Partition_Limit" if limit_s < 0 else "UNLIMITED" if limit_s >= NO_LIMIT else show(limit_s)
    )


def _cpu_time(seconds: float) -> str:
    if not 0 < seconds < 3600:
        return format_duration(seconds)
    minutes, ms = divmod(int(seconds * 1000), 60_000)
    return f"{minutes:02}:{ms // 1000:02}.{ms % 1000:03}"


def _in_unit(size_kb: int, unit: str) -> str:
    size = size_kb / 1024 ** UNITS.index(unit)
    return f"{size:.0f}{unit}" if size % 1 == 0 else f"{size:.2f}{unit}"
