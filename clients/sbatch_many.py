"""sbatch --many: a job for each line of a file, over one connection."""

import os

from . import connection, scripts
from .job_values import read_file
from .running import Failure, report, warn
from .sbatch import PARSER, JobReader, announcement, wait_status
from .submission import Submission, merge
lazy from .options import Values

# One request, with the line number and the options of each of its jobs.
type Batch = tuple[Submission, list[tuple[int, Values]]]

MAX_FILE_BYTES = 256 * 1024 * 1024
_JOBS_PER_REQUEST = 250
_BLOB_BYTES_PER_REQUEST = 4 * 1024 * 1024


def submit_many(given: Values, operands: list[str]) -> int:
    """Every line is read before any job is sent, so a typing mistake submits nothing.

    A job that the controller refuses does not stop the others.
    """
    if operands or given.get("test_only"):
        raise PARSER.misuse("--many takes neither a script nor --test-only")
    path = given.pop("many")
    batches = _read_batches(path, given)
    status, awaited = 0, []
    for submission, lines in batches:
        try:
            results = submission.send()
        except Failure:
            first, last = lines[0][0], lines[-1][0]
            warn(f"sbatch: {path}: stopped at lines {first}-{last}; no later line was sent")
            raise
        printed = []
        for result, (number, values) in zip(results, lines, strict=True):
            if isinstance(result, Failure):
                report("sbatch", scripts.located(result, path, number))
                status = 1
                continue
            printed.append(announcement(result, values))
            if values.get("wait"):
                awaited.append(result)
        print("".join(printed), end="", flush=True)
    return max(status, wait_status(awaited)) if awaited else status


def _read_batches(path: str, given: Values) -> list[Batch]:
    text = os.fsdecode(scripts.plain_text(read_file(0 if path == "-" else path, MAX_FILE_BYTES)))
    reader = JobReader()
    batches: list[Batch] = []
    clusters = set()
    warned: set[str] = set()
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if not (words := scripts.split_words(line, like_shell=True)):
                continue
            if not batches or _is_full(batches[-1][0]):
                batches.append((Submission(warned), []))
            values = _add_line(reader, batches[-1][0], words, given)
        except Failure as error:
            raise scripts.located(error, path, number) from None
        batches[-1][1].append((number, values))
        clusters.add(tuple(values.get("clusters", ())))
    if not batches:
        raise Failure(f"{path} has no lines of sbatch arguments")
    for names in clusters:
        connection.check_cluster(list(names))
    return batches


def _add_line(reader: JobReader, submission: Submission, words: list[str], given: Values) -> Values:
    own, operands = PARSER.parse(words[1:] if words[0] == "sbatch" else words)
    if "many" in own or "test_only" in own:
        raise Failure("--many and --test-only cannot be used on a line")
    values = merge(given, own)
    if not operands and "wrap" not in values:
        raise Failure("The line names no script and has no --wrap")
    return reader.add(submission, values, operands)


def _is_full(submission: Submission) -> bool:
    return (
        len(submission.jobs) >= _JOBS_PER_REQUEST
        or submission.blob_bytes >= _BLOB_BYTES_PER_REQUEST
    )
