"""What users and the administrator ask for, and what they may expect of the answers."""

from collections.abc import Awaitable, Callable
from typing import Any

import trio

from ctld.commands.registry import Caller
from ctld.sim.chaos import steps
from ctld.sim.chaos.audit.auditor import Auditor
from ctld.sim.chaos.audit.ledger import Job
from ctld.sim.chaos.controllers import Controllers
from ctld.sim.chaos.jobs import RESERVATIONS, JobMaker
from ctld.sim.chaos.site import ACCOUNTS, ASSOCIATION_LIMITS, QOS, QOS_LIMITS, Site
from ctld.sim.chaos.stage import Stage
from ctld.sim.chaos.users import ROOT, USERS, Answer, Clients

Deed = Callable[[], Awaitable[object]]

_LISTED = ("job_id", "job_state", "state_reason", "priority", "start_time", "scheduled_nodes")
_RESERVATION_FLAGS = ("FLEX", "MAGNETIC", "MAINT", "IGNORE_JOBS", "OVERLAP", "HOURLY")


class Workload:
    def __init__(
        self, stage: Stage, site: Site, controllers: Controllers, auditor: Auditor
    ) -> None:
        self._stage, self._rng, self._site = stage, stage.dice("workload"), site
        self._controllers, self._auditor = controllers, auditor
        self.clients = Clients(stage, controllers, auditor)
        self.call = self.clients.call
        self._maker = JobMaker(stage, site)
        self._marks = 0

    def deeds(self, count: int) -> list[Deed]:
        """Half are submissions, which come early. The rest are of a few kinds only."""
        kinds: list[Deed] = [
            *(self._cancel, self._hold, self._suspend, self._requeue, self._update) * 2,
            *(self._ask, self._reserve, self._change_limit, self._srun, self._step) * 2,
            *(self._signal, self._wait, self._change_node, self._change_partition),
            *(self._reconfigure, self._prune),
        ]
        chosen = self._rng.sample(kinds, 6)
        later = [self._submit] * (count // 4) + self._rng.choices(chosen, k=count // 2)
        self._rng.shuffle(later)
        first: list[Deed] = [self._reserve] * self._rng.chance(0.2)
        return first + [self._submit] * (count - len(later)) + later

    async def sacctmgr(self, line: str) -> Answer:
        return await self.call(ROOT, "sacctmgr", words=line.split())

    async def _submit(self) -> None:
        caller, jobs, scripts = self._rng.choice(USERS), [], []
        for place in range(self._rng.choice((1, 1, 2, 3))):
            self._marks += 1
            jobs.append(self._maker.job(f"mark{self._marks}") | {"script": place})
            scripts.append(b"#!/bin/sh\n# mark%d\n" % self._marks)
        answer = await self.call(caller, "submit", jobs=jobs, blobs=scripts)
        job_ids = [each for each in answer.value or () if isinstance(each, int)]
        self._maker.job_ids += job_ids
        if job_ids and self._rng.chance(0.1):
            await self._expect_to_find(caller, job_ids[-1])

    async def _srun(self) -> None:
        owner = self._rng.choice(USERS)
        self._marks += 1
        job = self._maker.job(f"mark{self._marks}") | {"array": "", "command": (b"task",)}
        answer = await self.call(owner, "submit", jobs=[job])
        if answer.value and isinstance(job_id := answer.value[0], int):
            self._maker.job_ids.append(job_id)
            await steps.use_allocation(self._stage, self.clients, owner, job_id)

    async def _step(self) -> None:
        if running := [job for job, _ in self._auditor.ledger.runs()]:
            job = self._rng.choice(running)
            with trio.move_on_after(self._rng.choice((1, 10))):
                await steps.run_step(self._stage, self.clients, _owner(job), job.id)

    async def _expect_to_find(self, caller: Caller, job_id: int) -> None:
        found = await self.call(caller, "find_jobs", job=str(job_id))
        detail = f"job {job_id} was acknowledged, and then: {found.refusal}"
        self._stage.require(found.value or not found.is_current, "reads see writes", detail)

    def _target(self, running: bool | None = None) -> tuple[Caller, str]:
        """Mostly a job that lives, named by its owner or by root."""
        jobs = [
            job for job in self._auditor.ledger.jobs.values() if running in (None, bool(job.run))
        ]
        if not jobs or self._rng.chance(0.15):
            return ROOT, str(self._rng.choice(self._maker.job_ids or [1]))
        job = self._rng.choice(jobs)
        tasks = self._rng.choice(("", "_1", "_[0-2]")) if job.array_id else ""
        return self._rng.choice((_owner(job), ROOT)), f"{job.array_id if tasks else job.id}{tasks}"

    async def _cancel(self) -> None:
        caller, job = self._target()
        if self._rng.chance(0.1):
            await self.call(caller, "cancel", filter={"users": (self._rng.choice(USERS).user,)})
        else:
            await self.call(caller, "cancel", jobs=(job,))

    async def _signal(self) -> None:
        caller, job = self._target(running=True)
        await self.call(caller, "cancel", jobs=(job,), signal=10, batch=True)

    async def _for_a_while(self, caller: Caller, job: str, begin: str, end: str) -> None:
        await self.call(caller, begin, jobs=(job,))
        await trio.sleep(self._rng.choice((0, 0.5, 3)))
        await self.call(caller, end, jobs=(job,))

    async def _hold(self) -> None:
        await self._for_a_while(*self._target(), "hold", "release")

    async def _suspend(self) -> None:
        await self._for_a_while(ROOT, self._target(running=True)[1], "suspend", "resume")

    async def _requeue(self) -> None:
        caller, job = self._target(running=self._rng.choice((True, None)))
        await self.call(caller, "requeue", jobs=(job,), hold=self._rng.chance(0.2))

    async def _update(self) -> None:
        rng, maker = self._rng, self._maker
        caller, job = self._target(running=self._rng.chance(0.3))
        dependency = rng.choice(("", maker.dependency()))
        choices = (
            {"TimeLimit": rng.choice(("1", "UNLIMITED", "+1"))},
            {"EndTime": str(int(self._stage.now()) + rng.randint(1, 4))},
            {"StartTime": str(int(self._stage.now()) + rng.randint(0, 4))},
            {"Nice": rng.choice(("0", "800", "-800"))},
            {"Priority": rng.choice(("0", "7", "99999"))},
            {"Partition": ",".join(maker.some_of(self._site.partitions))},
            {"QOS": ",".join(maker.some_of(QOS))},
            {"NumNodes": rng.choice("12")},
            {"CPUsPerTask": rng.choice("12")},
            {"ArrayTaskThrottle": rng.choice("012")},
            {"ReservationName": rng.choice(("", RESERVATIONS[0]))},
            {"Dependency": dependency, "Comment": dependency},
        )
        await self.call(
            caller, "update_job", jobs=(job,), changes=list(rng.choice(choices).items())
        )

    async def _ask(self) -> None:
        caller, job = self._target()
        questions: tuple[tuple[str, dict[str, Any]], ...] = (
            ("jobs", {"columns": _LISTED, "each_candidate": self._rng.chance(0.5)}),
            ("why", {"job_ids": list(self._auditor.ledger.jobs)[-3:]}),
            ("history", {"job": job}),
            (self._rng.choice(("priorities", "shares", "nodes", "reservations")), {}),
        )
        op, fields = self._rng.choice(questions)
        await self.call(caller, op, **fields)

    async def _wait(self) -> None:
        caller, job = self._target()
        with trio.move_on_after(5):
            await self.call(caller, "wait", jobs=(job,))

    async def _change_node(self) -> None:
        node, state = self._rng.choice(self._site.nodes), self._rng.choice(("DRAIN", "DOWN"))
        if state == "DOWN":
            self._auditor.processes.excuse((node,))
        await self.call(ROOT, "update_node", nodes=node, state=state, reason="repairs")
        await trio.sleep(self._rng.choice((0, 1, 4)))
        await self.call(ROOT, "update_node", nodes=node, state="RESUME")

    async def _change_partition(self) -> None:
        name = self._rng.choice(self._site.partitions)
        for state in self._rng.choice(("DOWN", "DRAIN", "INACTIVE")), "UP":
            await self.call(ROOT, "set_partition", name=name, settings=[("State", state)])
            await trio.sleep(self._rng.choice((0, 1, 4)))

    async def _reserve(self) -> None:
        rng = self._rng
        name = rng.choice((RESERVATIONS[0], *RESERVATIONS))
        exists = name in self._auditor.ledger.reservations
        if exists and self._rng.chance(0.4):
            await self.call(ROOT, "delete_reservation", name=name)
            return
        starts_at = int(self._stage.now()) + rng.choice((0, 0, 3))
        settings = {
            "EndTime": str(starts_at + rng.randint(4, 15)),
            "Users": ",".join(each.user for each in rng.sample(USERS, 2)),
            "Nodes": ",".join(self._maker.some_of(self._site.nodes)),
        }
        if not exists:
            flags = {"IGNORE_JOBS": None} | dict.fromkeys(rng.sample(_RESERVATION_FLAGS, 2))
            settings |= {"StartTime": str(starts_at), "Flags": ",".join(flags)}
        pairs = list(settings.items())
        await self.call(ROOT, "set_reservation", name=name, settings=pairs, create=not exists)

    async def _change_limit(self) -> None:
        rng = self._rng
        what, limits = rng.choice(
            (
                *[(f"qos {rng.choice(QOS)}", QOS_LIMITS)] * 2,
                (f"account {rng.choice(list(ACCOUNTS.values()))}", ASSOCIATION_LIMITS),
            )
        )
        limit = rng.choice(limits)
        lifted = limit.rpartition("=")[0] + "=-1"
        await self.sacctmgr(f"modify {what} set {rng.choice((limit, lifted, 'Priority=70'))}")

    async def _reconfigure(self) -> None:
        self._controllers.config = self._site.revise()
        if leader := self._controllers.leader:
            leader.reconfigure()

    async def _prune(self) -> None:
        await self.call(ROOT, "prune-log", seq=self._auditor.seq)


def _owner(job: Job) -> Caller:
    return next(each for each in USERS if each.uid == job.spec.origin.uid)
