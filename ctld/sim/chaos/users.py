"""Clients. Like the real commands, one repeats its request, under one id, until it is answered."""

import contextlib
from typing import Any, NamedTuple

import trio

from ctld.commands.registry import Caller
from ctld.sim.chaos.audit.auditor import Auditor
from ctld.sim.chaos.controllers import Controllers
from ctld.sim.chaos.network import End, Machine
from ctld.sim.chaos.stage import Stage
from protocol import codec, framing

Page = dict[str, Any]

ROOT = Caller(0, 0, "root", ("root",), "login", owns_cluster=True)
USERS = tuple(
    Caller(uid, uid, name, (name,), "login") for uid, name in enumerate(("ann", "bob", "cy"), 1001)
)
_PATIENCE_S = 3.0


class Answer(NamedTuple):
    request_id: bytes
    value: Any  # The last page.
    refusal: str
    is_current: bool  # False if it came from a controller that had been succeeded.


class Clients:
    def __init__(self, stage: Stage, controllers: Controllers, auditor: Auditor) -> None:
        self._stage, self._controllers, self._auditor = stage, controllers, auditor
        self._rng = stage.dice("clients")
        self.machine = Machine()

    async def call(self, caller: Caller, op: str, /, **fields: object) -> Answer:
        return await self.request(caller, op, fields, _PATIENCE_S)

    async def request(
        self, caller: Caller, op: str, fields: dict[str, Any], patience_s: float
    ) -> Answer:
        request_id, pause_s = self._rng.randbytes(16), 0.05
        frame = framing.pack_frame({"op": op, "id": request_id, **fields})
        while True:
            with (
                trio.move_on_after(patience_s),
                contextlib.suppress(OSError, trio.BrokenResourceError),
            ):
                reply, is_current = await self._try(caller, frame, is_stream=op == "step_stream")
                if reply.get("code") != "retry":
                    answer = Answer(request_id, reply.get("ok"), reply.get("error", ""), is_current)
                    self._stage.report(self._auditor.answered(op, *answer))
                    return answer
            await trio.sleep(pause_s * self._rng.uniform(0.5, 1.5))
            pause_s = min(2 * pause_s, 1)

    async def _try(self, caller: Caller, frame: bytes, is_stream: bool) -> tuple[Page, bool]:
        near, far, life = self._controllers.dial(self.machine, numbered=False)
        life.admit_client(far, caller)
        near.may_repeat = not is_stream
        try:
            self._stage.stir()
            await near.send_all(frame)
            return await _last_page(near), life.epoch == self._controllers.epoch
        finally:
            near.close()


async def _last_page(stream: End) -> Page:
    frames = framing.FrameReader()
    while message := await stream.receive_some():
        frames.feed(message)
        while body := frames.next_body():
            page: Page = codec.unpack(body)
            if "error" in page or "ended" in page or ("ok" in page and not page.get("more")):
                return page
    raise ConnectionResetError
