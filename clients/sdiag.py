"""sdiag: what the controller has done since it started, and how long that took."""

import os
lazy from collections.abc import Iterator

from . import connection
from .display import banner_time
from .options import CLUSTERS, JSON, Ignored, Option, Parser, Unsupported
lazy from .jsonout import print_json

type Counters = dict[str, float]

_JOB_COUNTS = ("submitted", "started", "completed", "canceled", "failed")
# The counters' prefix, the title, and the prefix of Slurm's JSON keys.
_PASSES = (
    ("main", "Main schedule statistics (microseconds):", "schedule"),
    ("backfill", "Backfilling stats", "bf"),
    ("priority", "Priority statistics (microseconds):", "priority"),
    ("commit", "Event log commits (microseconds):", "commit"),
)

PARSER = Parser(
    "sdiag",
    "[OPTION...]",
    [
        CLUSTERS,
        JSON,
        Option("i sort-by-id", "", "sort requests by name", key="order", const="message_type"),
        Option("t sort-by-time", "", "sort them by total time", key="order", const="total_time"),
        Option("T sort-by-time2", "", "sort them by mean time", key="order", const="ave_time"),
        Ignored("a all"),
        Unsupported("r reset", "", "the counters run from the controller's start"),
    ],
)


def main(argv: list[str]) -> int:
    values = PARSER.parse_all(argv, os.environ)
    connection.check_cluster(values.get("clusters"))
    counters = connection.call("diagnostics")
    requests = _requests(counters, values.get("order", "count"))
    if values.get("json"):
        print_json(statistics=_statistics(counters) | {"rpcs_by_message_type": requests})
    else:
        print("\n".join([*_job_lines(counters), *_actor_lines(counters), *_rpc_lines(requests)]))
    return 0


def _with_prefix(counters: Counters, prefix: str) -> dict[str, int]:
    names = sorted(name for name in counters if name.startswith(prefix))
    return {name.removeprefix(prefix): int(counters[name]) for name in names}


def _cycles(counters: Counters, name: str) -> dict[str, int]:
    count = int(counters.get(f"{name}_cycles", 0))
    last, most, total = (1e6 * counters.get(f"{name}_{k}_s", 0) for k in ("last", "max", "total"))
    return {"last": int(last), "max": int(most), "total": count, "mean": int(total / (count or 1))}


def _requests(counters: Counters, order: str) -> list[dict[str, str | int]]:
    requests: list[dict[str, str | int]] = []
    for op, count in _with_prefix(counters, "rpc_count_").items():
        total = int(1e6 * counters.get(f"rpc_s_{op}", 0))
        requests.append(
            {"message_type": op, "count": count, "ave_time": total // count, "total_time": total}
        )
    return sorted(requests, key=lambda each: each[order], reverse=order != "message_type")


def _statistics(counters: Counters) -> dict[str, object]:
    return {
        "req_time": int(counters["now"]),
        "req_time_start": int(counters.get("started_at", 0)),
        "log_position": counters["seq"],
        **{f"jobs_{name}": 0 for name in _JOB_COUNTS},
        **{f"jobs_{name}": count for name, count in _with_prefix(counters, "jobs_").items()},
        **{
            f"{key}_cycle_{measure}": value
            for name, _, key in _PASSES
            for measure, value in _cycles(counters, name).items()
        },
        "schedule_queue_length": counters["queue_length"],
        "bf_backfilled_jobs": int(counters.get("jobs_backfilled", 0)),
        "actor_restarts": _with_prefix(counters, "restarts_"),
    }


def _job_lines(counters: Counters) -> Iterator[str]:
    now = int(counters["now"])
    since = int(counters.get("started_at", now))
    yield "*" * 55
    yield f"sdiag output at {banner_time(now)} ({now})"
    yield f"Data since      {banner_time(since)} ({since})"
    yield "*" * 55
    yield f"Log position:   {counters['seq']}"
    for names in (_JOB_COUNTS, ("pending", "running", "suspended")):
        yield ""
        for name in names:
            yield f"{f'Jobs {name}:':<15} {int(counters.get(f'jobs_{name}', 0))}"


def _actor_lines(counters: Counters) -> Iterator[str]:
    for name, title, _ in _PASSES:
        cycles = _cycles(counters, name)
        yield f"\n{title}"
        if name == "backfill":
            count = int(counters.get("jobs_backfilled", 0))
            yield f"\tTotal backfilled jobs (since last slurm start): {count}"
        yield f"\tLast cycle:   {cycles['last']}"
        yield f"\tMax cycle:    {cycles['max']}"
        yield f"\tTotal cycles: {cycles['total']}"
        yield f"\tMean cycle:   {cycles['mean']}"
        if name == "main":
            yield f"\tLast queue length: {counters['queue_length']}"
    restarts = _with_prefix(counters, "restarts_")
    yield f"\nActor restarts: {sum(restarts.values())}"
    yield from (f"\t{actor}: {count}" for actor, count in restarts.items() if count)


def _rpc_lines(requests: list[dict[str, str | int]]) -> Iterator[str]:
    yield "\nRemote Procedure Call statistics by message type"
    form = "\t{message_type:<24} count:{count:<6} ave_time:{ave_time:<6} total_time:{total_time}"
    yield from (form.format(**each) for each in requests)
