"""Runs the five actors, and starts each again when it dies."""

import traceback
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import structlog
import trio

from ctld.actors import backfill, job_store, main_scheduler, node_manager, priority
from ctld.actors.post import ACTORS, BACKFILL, JOB_STORE, MAIN_SCHEDULER, NODE_MANAGER, PRIORITY
from ctld.actors.replica import perform
from ctld.actors.world import World
from ctld.commands.quarantine import Quarantine
from ctld.log.interface import Log, LogError
from ctld.model.jobs import Job
from ctld.policy.sieve import Candidate

log = structlog.get_logger()

CRASHES_BEFORE_HOLD = 3
_FIRST_PAUSE_S = 0.01
_LONGEST_PAUSE_S = 2.0

Actors = dict[str, Callable[[], Awaitable[None]]]


def all_actors(
    world: World, event_log: Log, arrivals: trio.MemoryReceiveChannel[node_manager.Arrival]
) -> Actors:
    return {
        JOB_STORE: partial(job_store.run, world, event_log),
        NODE_MANAGER: partial(node_manager.run, world, arrivals, event_log.epoch),
        **scheduling_actors(world),
    }


def scheduling_actors(world: World) -> Actors:
    return {
        PRIORITY: partial(priority.run, world),
        MAIN_SCHEDULER: partial(main_scheduler.run, world),
        BACKFILL: partial(backfill.run, world),
    }


class Supervisor:
    def __init__(self, world: World, actors: Actors) -> None:
        self._world = world
        self._actors = actors
        self.killers: dict[str, Callable[[], None]] = {}  # Also of actors in another process.
        self._crashes: Counter[int] = Counter()  # By the job that was being handled.
        world.post.on_overflow = self.kill

    async def run(self, names: Sequence[str] = ACTORS) -> None:
        """Raises `LogError` if the log fails, since only a new process can tell what it holds."""
        async with trio.open_nursery() as nursery:
            for name in names:
                nursery.start_soon(self._keep_alive, name, nursery, name=name)

    def kill(self, name: str) -> None:
        """It dies at its next checkpoint, with whatever it was doing, and starts again at once."""
        if killer := self.killers.get(name):
            killer()

    async def _keep_alive(self, name: str, nursery: trio.Nursery) -> None:
        pause_s = _FIRST_PAUSE_S
        while True:
            began = trio.current_time()
            crash = await self._live(name)
            self._world.count(f"restarts_{name}")
            self._world.post.forget(name)
            if name == JOB_STORE:  # A commit may have landed that it never published.
                for other in ACTORS:
                    self.kill(other)
            if crash:
                log.error("an actor has crashed", actor=name, exc_info=crash)
                self._blame(name, crash, nursery)
                if trio.current_time() - began > _LONGEST_PAUSE_S:
                    pause_s = _FIRST_PAUSE_S
                await trio.sleep(pause_s)
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
            else:
                log.info("an actor was killed, and starts again", actor=name)

    async def _live(self, name: str) -> Exception | None:
        try:
            with trio.CancelScope() as life:
                self.killers[name] = life.cancel
                await self._actors[name]()
        except LogError:
            raise
        except Exception as crash:
            return crash
        return None

    def _blame(self, name: str, crash: Exception, nursery: trio.Nursery) -> None:
        if not (job_id := job_in_hand(first_cause(crash))):
            return
        self._crashes[job_id] += 1
        if self._crashes[job_id] >= CRASHES_BEFORE_HOLD:
            del self._crashes[job_id]
            log.error("holding a job that keeps crashing an actor", job=job_id, actor=name)
            cause = (
                f"it crashed the {name} actor {CRASHES_BEFORE_HOLD} times ({type(crash).__name__})"
            )
            nursery.start_soon(perform, self._world, Quarantine(job_id, cause))


def first_cause(error: BaseException) -> BaseException:
    return first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def job_in_hand(crash: BaseException) -> int:
    """The job that the innermost code was working on, or 0.

    Reading it from the traceback costs the hot paths nothing, and covers code yet to be written.
    """
    for frame, _ in reversed(list(traceback.walk_tb(crash.__traceback__))):
        for name in ("candidate", "job", "job_id"):
            match frame.f_locals.get(name):
                case Candidate(job_id=job_id) | Job(id=job_id) | int(job_id):
                    return job_id
    return 0
