"""sbatch: submit a batch script."""

import os

from protocol.values import parse_boolean

from . import connection, job_values, scripts
from .job_options import JOB_OPTIONS
from .options import Ignored, Option, Parser, Unsupported, Values
from .running import Failure, warn
from .submission import Submission, exported_environment, fit_nodes_to_tasks, merge
lazy from .pbs import read_foreign_directives
lazy from .sbatch_many import submit_many
lazy from .scontrol.wait import exit_status, wait_for

# fmt: off
_BATCH_OPTIONS = [
    Option("a array", "INDEXES", "submit an array, such as 1-100%10 for ten tasks at a time",
           variables="_ARRAY_INX"),
    Option("e error", "PATTERN", "write standard error here", os.fsencode, variables="_ERROR"),
    Option("export", "ALL|NONE|NAMES", "which variables the job gets; NAME=VALUE sets one",
           variables="_EXPORT"),
    Option("export-file", "FILE", "take the variables from NUL-separated NAME=VALUE entries"),
    Option("ignore-pbs", "", "do not read #PBS or #BSUB lines", variables="_IGNORE_PBS"),
    Option("i input", "PATTERN", "read standard input from here", os.fsencode, variables="_INPUT"),
    Option("kill-on-invalid-dep", "yes|no", "cancel the job if its dependency can never be met",
           parse_boolean, key="kill_on_invalid_dependency"),
    Option("many", "FILE", "submit a job for each line of sbatch arguments; - is standard input"),
    Option("no-requeue", "", "never run the job again", key="requeue", const=False,
           variables="_NO_REQUEUE"),
    Option("open-mode", "append|truncate", "how to open the output files", job_values.appends,
           key="append", variables="_OPEN_MODE"),
    Option("o output", "PATTERN", "write standard output here; %j is the job, %a an array's task",
           os.fsencode, variables="_OUTPUT"),
    Option("parsable", "", "print only the job id"),
    Option("requeue", "", "run the job again after a node fails or it is preempted",
           variables="_REQUEUE"),
    Option("test-only", "", "say when the job would start, and submit nothing"),
    Option("W wait", "", "return when the job ends, with its exit code", variables="_WAIT"),
    Option("wrap", "COMMAND", "run this shell command instead of a script", os.fsencode),
    Ignored("get-user-env", "[MODE]"),
    Unsupported("batch", "FEATURES", "the script runs on the job's first node"),
]
# fmt: on

_REQUEST_VARIABLES = (
    b"SLURM_NTASKS",
    b"SLURM_NPROCS",
    b"SLURM_CPUS_PER_",
    b"SLURM_MEM_PER_",
    b"SLURM_GPUS",
    b"SLURM_STEP",
    b"SLURM_RESTART_COUNT",
)
_NOT_DIRECTIVES = frozenset(("--help", "--many", "--usage", "--version", "--wrap", "-h", "-V"))

PARSER = Parser(
    "sbatch",
    "[OPTION...] [SCRIPT [ARGUMENT...]]",
    JOB_OPTIONS + _BATCH_OPTIONS,
    epilogue="Options override SBATCH_* variables, which override the script's #SBATCH lines.",
    stops_at_operand=True,
    error_status=255,
)


def main(argv: list[str]) -> int:
    given, operands = PARSER.parse(argv)
    given = merge(PARSER.parse_variables(os.environ), given)
    if "many" in given:
        return submit_many(given, operands)
    submission = Submission()
    values = JobReader().add(submission, given, operands)
    connection.check_cluster(values.get("clusters"))
    if values.get("test_only"):
        warn(f"sbatch: {submission.estimate()}")
        return 0
    job_id = submission.send_one()
    print(announcement(job_id, values), end="", flush=True)
    return wait_status([job_id]) if values.get("wait") else 0


def announcement(job_id: int, values: Values) -> str:
    if values.get("parsable"):
        return f"{job_id}\n"
    return "" if values.get("quiet") else f"Submitted batch job {job_id}\n"


def wait_status(job_ids: list[int]) -> int:
    try:
        rows = wait_for([str(job_id) for job_id in job_ids])
    except connection.Unreachable as error:
        advice = f"The job was submitted and may still run: 'scontrol wait {job_ids[0]}' waits on."
        raise Failure(f"{error.summary}\n{advice}") from None
    for label, state, _, _, cause in rows:
        if cause and state == "FAILED":  # It may have had no output file to say so in.
            warn(f"sbatch: job {label} failed: {cause}")
    return exit_status(rows)


class JobReader:
    """Turns sbatch's arguments into jobs. It reads each script and environment only once."""

    def __init__(self) -> None:
        self._scripts: dict[tuple[str, bool], tuple[bytes, Values]] = {}
        self._environments: dict[tuple[str, str], bytes] = {}

    def add(self, submission: Submission, given: Values, operands: list[str]) -> Values:
        """Add the job, and give the values of all its options."""
        if "wrap" in given:
            if operands:
                raise Failure("Script arguments not permitted with --wrap option")
            script = (
                b"#!/bin/sh\n# This script was created by sbatch --wrap.\n\n%s\n" % given["wrap"]
            )
            values, command = {"name": "wrap"} | given, []
        else:
            script, directives = self._script(operands[0] if operands else "", given)
            values = merge(directives, given)
            command = [os.path.abspath(operands[0]), *operands[1:]] if operands else []
        fit_nodes_to_tasks("sbatch", values)
        export = (values.get("export", "ALL"), values.get("export_file", ""))
        if export not in self._environments:
            self._environments[export] = _without_enclosing_request(exported_environment(*export))
        submission.add(values, command, self._environments[export], script)
        return values

    def _script(self, path: str, given: Values) -> tuple[bytes, Values]:
        key = (path, "ignore_pbs" in given)
        if key not in self._scripts:
            script = scripts.clean_script(job_values.read_file(path or 0, scripts.MAX_SCRIPT_BYTES))
            name = os.fsencode(os.path.basename(path)).decode(errors="replace") or "sbatch"
            directives = read_directives(script, path or "standard input", ignore_pbs=key[1])
            self._scripts[key] = script, {"name": name} | directives
        return self._scripts[key]


def _without_enclosing_request(environment: bytes) -> bytes:
    """Inside a job, sbatch must not pass on its size, which srun would take for the new job's."""
    if "SLURM_JOB_ID" not in os.environ:
        return environment
    entries = environment.split(b"\0")
    return b"\0".join(entry for entry in entries if not entry.startswith(_REQUEST_VARIABLES))


def read_directives(script: bytes, path: str, ignore_pbs: bool) -> Values:
    values: Values = {}
    for number, text in scripts.find_directives(script, b"#SBATCH"):
        try:
            _take_directive(scripts.directive_words(text), values)
        except Failure as error:
            raise scripts.located(error, path, number) from None
    if late := scripts.late_directive(script, b"#SBATCH"):
        warn(f"Warning: #SBATCH lines after the first command are ignored ({path}, line {late})")
    if (
        not ignore_pbs
        and "ignore_pbs" not in values
        and (b"\n#PBS" in script or b"\n#BSUB" in script)
    ):
        values = merge(read_foreign_directives(script, path, PARSER), values)
    return values


def _take_directive(words: list[str], values: Values) -> None:
    if misplaced := _NOT_DIRECTIVES.intersection(word.partition("=")[0] for word in words):
        raise Failure(f"{min(misplaced)} cannot be used in a script", PARSER.error_status)
    _, stray = PARSER.parse(words, values)
    if stray and stray[0].lower() in ("hetjob", "packjob"):
        raise Failure("heterogeneous jobs are not supported", PARSER.error_status)
    if stray:
        raise Failure(f"Invalid directive found in batch script: {stray[0]}", PARSER.error_status)
