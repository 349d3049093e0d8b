"""`--mail-type`: a line to the job's owner through MailProg, at most once and never waited for."""

import re
import subprocess

import structlog
import trio

from ctld.model.jobs import Job, JobState
from protocol.values import format_duration

log = structlog.get_logger()

MAX_WAITING = 10_000
TIMEOUT_S = 60
# `mail` would take other text as an option, a file to write or a command to run.
_ADDRESS = re.compile(r"\w[\w.+=-]*(@[\w.-]+)?", re.ASCII)


def at_start(job: Job) -> str:
    """The subject of the mail that is due, if one is."""
    if job.run is None or not _wants(job, "BEGIN"):
        return ""
    queued = format_duration(int(max(0, job.run.started_at - job.submitted_at)))
    return f"{_title(job)} Began, Queued time {queued}"


def at_end(job: Job, requeued: bool) -> str:
    assert job.outcome
    state = job.outcome.state
    failed = state not in (JobState.COMPLETED, JobState.CANCELLED)
    if requeued:
        verb, kinds = "Requeued", ["REQUEUE"]
    else:
        verb, kinds = "Failed" if failed else "Ended", ["END"]
        kinds += ["FAIL"] * (state is not JobState.COMPLETED)
        kinds += ["TIME_LIMIT"] * (state is JobState.TIMEOUT)
    if not _wants(job, *kinds):
        return ""
    ran = format_duration(int(job.run.elapsed_s(job.ended_at)) if job.run else 0)
    return f"{_title(job)} {verb}, Run time {ran}, {state}, ExitCode {job.outcome.exit_code}"


def _wants(job: Job, *kinds: str) -> bool:
    """Without ARRAY_TASKS, the task that keeps the array's id speaks for all."""
    types = job.spec.options.mail_types
    speaks = job.array_id in (0, job.id) or "ARRAY_TASKS" in types
    return speaks and ("ALL" in types or any(kind in types for kind in kinds))


def _title(job: Job) -> str:
    name = "".join(letter if letter.isprintable() else "?" for letter in job.spec.name)
    if job.array_id and job.task >= 0:
        return f"Slurm Array Task Job_id={job.array_id}_{job.task} ({job.id}) Name={name}"
    return f"Slurm Job_id={job.id} Name={name}"


class Postman:
    def __init__(self) -> None:
        self._outbox, self._waiting = trio.open_memory_channel[tuple[int, list[str]]](MAX_WAITING)

    def send(self, program: str, job: Job, subject: str) -> None:
        if not program or not subject:
            return
        addresses = (job.spec.options.mail_user or job.spec.terms.user).split(",")
        if not all(map(_ADDRESS.fullmatch, addresses)):
            log.warning("no mail was sent: --mail-user is not an address", job=job.id)
            return
        try:
            self._outbox.send_nowait((job.id, [program, "-s", subject, ",".join(addresses)]))
        except trio.WouldBlock:
            log.warning("no mail was sent: too much is waiting", job=job.id)

    async def deliver(self) -> None:
        async for job_id, command in self._waiting:
            try:
                with trio.fail_after(TIMEOUT_S):
                    await trio.run_process(command, stdout=subprocess.DEVNULL)
            except (OSError, subprocess.CalledProcessError, trio.TooSlowError) as error:
                log.warning("MailProg failed", job=job_id, cause=str(error) or "it timed out")
