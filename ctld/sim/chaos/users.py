"""Clients. Like the real commands, one repeats its request, under one id, until it is answered."""

from typing import Any, NamedTuple

import trio

from ctld.commands.registry import Caller
from ctld.sim.chaos.controllers import Controllers
from ctld.sim.chaos.network import End, Machine
from ctld.sim.chaos.stage import Stage
from protocol import codec, framing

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
    def __init__(self, stage: Stage, controllers: Controllers) -> None:
        self._stage, self._controllers = stage, controllers
        self.machine = Machine()

    async def call(self, caller: Caller, op: str, /, **fields: object) -> Answer:
        request_id, pause_s = self._stage.rng.randbytes(16), 0.05
        frame = framing.pack_frame({"op": op, "id": request_id, **fields})
        while True:
            with trio.move_on_after(_PATIENCE_S):
                try:
                    reply, is_current = await self._try(caller, frame)
                    if reply.get("code") != "retry":
                        return Answer(
                            request_id, reply.get("ok"), reply.get("error", ""), is_current
                        )
                except (OSError, trio.BrokenResourceError):
                    pass
            await trio.sleep(pause_s * self._stage.rng.uniform(0.5, 1.5))
            pause_s = min(2 * pause_s, 1)

    async def _try(self, caller: Caller, frame: bytes) -> tuple[dict[str, Any], bool]:
        near, far, life = self._controllers.dial(self.machine, numbered=False)
        life.admit_client(far, caller)
        try:
            self._stage.stir()
            await near.send_all(frame)
            return await _last_page(near), life.epoch == self._controllers.epoch
        finally:
            near.close()


async def _last_page(stream: End) -> dict[str, Any]:
    while True:
        if not (message := await stream.receive_some()):
            raise ConnectionResetError
        page: dict[str, Any] = codec.unpack(message[framing.HEADER_BYTES :])
        if not page.get("more"):
            return page
