"""scancel: cancel or signal jobs and steps."""

import os
import sys

from protocol.values import is_number, parse_list, parse_signal

from . import connection, display, job_list
from .options import CLUSTERS, Ignored, Option, Parser, Values
from .running import Failure, escape, warn

_SIGKILL = 9
# To cancel a job that is gone already is no error, as in Slurm.
_GONE = ("invalid_job", "finished")

# fmt: off
PARSER = Parser("scancel", "[OPTION...] [JOB[_TASKS][.STEP]...]", [
    Option("A account", "NAMES", "only jobs of these accounts", parse_list, key="accounts",
           variables="_ACCOUNT"),
    Option("b batch", "", "signal only the batch script's shell", variables="_BATCH"),
    CLUSTERS,
    Option("f full", "", "signal the script, its children and all steps", variables="_FULL"),
    Option("i interactive", "", "ask before each job", variables="_INTERACTIVE"),
    Option("me", "", "only your own jobs"),
    Option("n name jobname", "NAME", "only jobs with this name", lambda name: [name], key="names",
           variables="_NAME"),
    Option("w nodelist", "NODES", "only jobs on these nodes", key="nodes"),
    Option("p partition", "NAMES", "only jobs in these partitions", parse_list, key="partitions",
           variables="_PARTITION"),
    Option("q qos", "NAMES", "only jobs under these QOS", parse_list, variables="_QOS"),
    Option("Q quiet", "", "say nothing of jobs that have already ended"),
    Option("R reservation", "NAMES", "only jobs in these reservations", parse_list,
           key="reservations"),
    Option("s signal", "SIGNAL", "send this signal to the steps instead", parse_signal),
    Option("t state", "STATES", "only jobs that are PENDING, RUNNING or SUSPENDED",
           job_list.parse_states, key="states", variables="_STATE"),
    Option("u user", "NAMES", "only jobs of these users", display.parse_users, key="users",
           variables="_USER"),
    Option("v verbose", "", "name each job", variables="_VERBOSE"),
    Option("wckey", "KEY", "only jobs with this key", lambda key: [key], key="wckeys",
           variables="_WCKEY"),
    Ignored("ctld"),
    Ignored("H hurry"),
])
# fmt: on


def main(argv: list[str]) -> int:
    given, operands = PARSER.parse(argv)
    values = PARSER.parse_variables(os.environ) | given
    refs = job_list.split_refs(" ".join(operands))
    if not all(map(job_list.split_refs, operands)):
        raise Failure("Invalid job id: it is empty")
    _check(refs, values)
    connection.check_cluster(values.get("clusters"))
    jobs = [ref for ref in refs if "." not in ref]
    status = max((_cancel_step(ref, values) for ref in refs if "." in ref), default=0)
    if refs and not jobs:
        return status
    if values.get("interactive") and not (jobs := _chosen(jobs, values)):
        return status
    return max(status, *(_cancel_jobs(batch, values) for batch in job_list.in_batches(jobs)))


def _check(refs: list[str], values: Values) -> None:
    for ref in refs:
        job, dot, step = ref.partition(".")
        if not job_list.is_ref(job) or (dot and not is_number(step) and step != "batch"):
            raise Failure(f"Invalid job id {ref}")
    # An unset shell variable in `scancel -u me -p "$queue"` must not widen what is cancelled.
    for option in PARSER.options:
        if option.value and values.get(option.key) in ("", [], [""]):
            raise Failure(f"--{option.name} was given an empty value")
    if unknown := display.unknown_users(values.get("users", [])):
        raise Failure(f"Invalid user name: {unknown[0]}")
    if values.get("me"):
        values["users"] = [display.user_name(os.getuid())]
    if not refs and not job_list.filter_of(values) and "states" not in values:
        raise Failure("No job identification provided")


def _cancel_jobs(jobs: list[str], values: Values) -> int:
    request = {key: values[key] for key in ("signal", "batch", "full", "verbose") if key in values}
    job_filter = job_list.filter_of(values) | {"states": values.get("states", [])}
    signal = values.get("signal", _SIGKILL)
    doing = "Terminating job" if signal == _SIGKILL else f"Signal {signal} to job"
    status, before = 0, 0
    while True:
        reply = connection.call("cancel", jobs=jobs, filter=job_filter, before=before, **request)
        for label in reply["done"]:
            warn(f"scancel: {doing} {label}")
        for ref, code, message in reply["errors"]:
            if values.get("verbose"):
                warn(f"scancel: {doing} {ref}")
            status = max(status, _report(f"job id {ref}", code, message, values))
        if not (before := reply["before"]):
            return status


def _cancel_step(ref: str, values: Values) -> int:
    job, _, step = ref.partition(".")
    is_narrowed = job_list.filter_of(values) or values.keys() & {"states", "interactive"}
    if is_narrowed and not _chosen([job], values, f".{step}"):
        return 0
    if step == "batch":
        return _cancel_jobs([job], values | {"batch": True})
    try:
        connection.call("cancel_step", job=job, step=int(step), signal=values.get("signal", 0))
    except connection.Refused as error:
        return _report(f"job step id {ref}", error.code, error.message, values)
    return 0


def _report(what: str, code: str, message: str, values: Values) -> int:
    is_cancel = values.get("signal", _SIGKILL) == _SIGKILL
    is_harmless = code in _GONE and (is_cancel or "quiet" in values)
    if not is_harmless or values.get("verbose"):
        warn(f"scancel: error: Kill job error on {what}: {message}")
    return 0 if is_harmless else 1


def _chosen(jobs: list[str], values: Values, step: str = "") -> list[str]:
    """Those that match the filters and, under --interactive, are confirmed."""
    found = job_list.fetch_records(
        ("label", "name", "partition"),
        jobs=jobs,
        filter=job_list.filter_of(values),
        states=values.get("states", []),
        hidden=True,
    )
    return [job["label"] for job in found if "interactive" not in values or _agrees(job, step)]


def _agrees(job: Values, step: str) -> bool:
    question = "Cancel job_id={label}{step} name={name} partition={partition} [y/n]? "
    print(escape(question.format(**job, step=step)), end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
