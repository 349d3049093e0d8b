"""`--mail-type`: a line to the job's owner through MailProg, at most once and never waited for."""

import os
import re
import subprocess
from collections.abc import Callable, Iterable

import structlog
import trio

from ctld.actors.node_manager.fleet import Fleet
from ctld.agent.deadlines import Deadlines
from ctld.agent.launcher.orders import RunId
from ctld.agent.tails import Tail
from ctld.model.jobs import NO_LIMIT, Job, JobState
from protocol.values import format_duration

log = structlog.get_logger()

MAX_WAITING = 10_000
TIMEOUT_S = 60
REMINDER_PERCENTS = (50, 80, 90)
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
    types = job.spec.options.mail_types
    return _speaks(job) and ("ALL" in types or any(kind in types for kind in kinds))


def _speaks(job: Job) -> bool:
    """Without ARRAY_TASKS, the task that keeps the array's id speaks for all."""
    return job.array_id in (0, job.id) or "ARRAY_TASKS" in job.spec.options.mail_types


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
        async with trio.open_nursery() as nursery:
            async for job_id, command in self._waiting:
                try:
                    await _run(job_id, command, nursery)
                except OSError as error:
                    log.warning("MailProg failed", job=job_id, cause=str(error))


async def _run(job_id: int, command: list[str], nursery: trio.Nursery) -> None:
    """Its output is read for as long as it comes, since a mailer may go on in the background."""
    reader, writer = os.pipe()
    tail = Tail(reader)
    nursery.start_soon(tail.follow)
    try:
        with trio.fail_after(TIMEOUT_S):
            await trio.run_process(command, stdout=writer, stderr=writer)
    except (subprocess.CalledProcessError, trio.TooSlowError) as error:
        cause = str(error) or "it timed out"
        log.warning("MailProg failed", job=job_id, cause=cause, output=tail.text())
    finally:
        os.close(writer)


class Reminders:
    """TIME_LIMIT_50 and the like. One that falls due while no controller runs is not sent."""

    def __init__(self, fleet: Fleet, postman: Postman, now: Callable[[], float]) -> None:
        self._fleet, self._postman, self._now = fleet, postman, now
        self._due: Deadlines[tuple[RunId, int]] = Deadlines()
        self._sleep = trio.CancelScope()

    def track(self, jobs: Iterable[Job]) -> None:
        """A job's time limit may have changed, or it may have been suspended."""
        for job in jobs:
            if not (job.spec.options.mail_types and job.run and _speaks(job)):
                continue
            run = job.run
            is_ticking = run.limit_s != NO_LIMIT and run.suspended_at is None and not run.stop
            for percent in REMINDER_PERCENTS:
                key = (job.id, job.attempt), percent
                left_s = run.limit_s * percent / 100 - run.elapsed_s(self._now())
                if not is_ticking:
                    self._due.clear(key)
                elif left_s > 0 and f"TIME_LIMIT_{percent}" in job.spec.options.mail_types:
                    self._due.set(key, trio.current_time() + left_s)
            self._sleep.deadline = self._due.soonest

    def forget(self, run: RunId) -> None:
        for percent in REMINDER_PERCENTS if self._due else ():
            self._due.clear((run, percent))

    async def serve(self) -> None:
        while True:
            with trio.move_on_at(self._due.soonest) as self._sleep:
                await trio.sleep_forever()
            for key, percent in self._due.take_due(trio.current_time()):
                job = self._fleet.attempts[key].job
                assert job.run
                ran = format_duration(round(job.run.elapsed_s(self._now())))
                subject = f"{_title(job)} Reached {percent}% of time limit, Run time {ran}"
                self._postman.send(self._fleet.config.mail_program, job, subject)
