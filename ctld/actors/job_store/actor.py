"""The job store's loop: decide and apply all that has arrived, commit once, and only then reply."""

import math

import structlog
import trio

from ctld.actors import messages as m
from ctld.actors.job_store.batch import Batch, HeldReply
from ctld.actors.job_store.chores import Chores
from ctld.actors.job_store.desk import Desk, internal_error
from ctld.actors.job_store.intray import Intray
from ctld.actors.job_store.publisher import Publisher
from ctld.actors.post import JOB_STORE, NO_TICKET, Letter
from ctld.actors.world import World
from ctld.commands.engine import Tick, execute, first_answer, next_alarm
from ctld.commands.permissions import Action, require
from ctld.commands.registry import SYSTEM, Context, Refusal
from ctld.log.interface import DiskFull, Log
from ctld.log.pending import PendingHistory
from ctld.model.state import State
from ctld.queries.asking import accepted, checked, open_frame, refused
from ctld.queries.registry import QUERIES
from protocol import codec

log = structlog.get_logger()

LONG_QUEUE_ROWS = 50_000
_RETRY_WHEN_FULL_S = 0.5
# Alarms are in wall time, which can be stepped, so none is trusted to a longer sleep than this.
_LONGEST_SLEEP_S = 60.0


async def run(world: World, event_log: Log) -> None:
    await JobStore(world, event_log, await world.run_blocking(event_log.recover)).run()


class JobStore:
    def __init__(self, world: World, event_log: Log, state: State) -> None:
        self._world = world
        self._log = event_log
        self._history = PendingHistory(event_log.history())
        self._intray = Intray(world.post)
        self._publisher = Publisher(world)
        self._chores = Chores(world, event_log, state.loaded_seq)
        self._state = state
        self._desk = Desk(world, state, self._history)
        self._full: Refusal | None = None
        self._full_until = self._retry_at = -math.inf
        self._postponed: list[Letter] = []  # The actors' own commands, while the disk is full.

    async def run(self) -> None:
        while True:
            await self._tell_if_queue_is_long()
            batch = Batch()
            await self._gather(batch)
            if batch.entries:
                await self._commit(batch)
            for held in batch.replies:
                self._reply(held)
            for letter in batch.reads:
                self._read(letter)
            if self._intray.has_more:
                await trio.lowlevel.checkpoint()  # So that the replies leave before more is begun.
            self._chores.consider_snapshot(self._state)
            await self._chores.step(self._state.seq, self._intray.has_more)

    async def _tell_if_queue_is_long(self) -> None:
        is_long = self._world.queue_is_long
        if self._state.cluster.queue.live_rows >= LONG_QUEUE_ROWS and not is_long.is_set():
            is_long.set()
            await trio.sleep(0.01)  # Actors that now move withdraw their requests for a copy.

    async def _gather(self, batch: Batch) -> None:
        letter = None
        with trio.move_on_at(self._wake_at()):
            letter = await self._world.post.receive(JOB_STORE)
        if trio.current_time() >= self._retry_at:
            postponed, self._postponed = self._postponed, []
            alarm_at = next_alarm(self._state)
            if alarm_at is not None and alarm_at <= self._world.now():
                postponed.append(Letter(m.Perform(codec.encode(Tick()), SYSTEM), NO_TICKET))
            for each in postponed:
                self._take(each, batch)
        for each in self._intray.letters(letter, batch):
            self._take(each, batch)

    def _wake_at(self) -> float:
        if self._chores.pending or self._intray.has_more:
            return -math.inf
        if self._postponed:
            return self._retry_at
        if (alarm_at := next_alarm(self._state)) is None:
            return math.inf
        sleep_s = min(alarm_at - self._world.now(), _LONGEST_SLEEP_S)
        return max(trio.current_time() + sleep_s, self._retry_at)

    def _take(self, letter: Letter, batch: Batch) -> None:
        message, seq, request_id = letter.message, self._state.seq, b""
        try:
            if isinstance(message, m.Perform):
                command, request_id = codec.decode(message.command), message.request_id
            elif isinstance(message, m.Request) and message.op not in QUERIES:
                envelope = open_frame(message.frame)
                command, request_id = checked(envelope), envelope.request_id
            else:
                batch.reads.append(letter)
                return
            if self._full and trio.current_time() < self._full_until:
                self._turn_away(letter, request_id, self._full)
                return
            if request_id and first_answer(self._state, message.caller.uid, request_id):
                log.info("a request was repeated", request=request_id.hex(), uid=message.caller.uid)
            context = Context(
                message.caller, self._world.now(), self._history, self._desk.standings.catalog
            )
            result = execute(self._state, command, context, request_id)
        except Refusal as refusal:
            assert self._state.seq == seq, "a command was refused after it had changed the state"
            batch.replies.append(HeldReply(letter, None, refusal))
            return
        except Exception as error:
            if isinstance(message, m.Perform):
                raise
            # Answered at once, or the client would ask again and crash the job store again.
            self._reply(HeldReply(letter, None, internal_error(error)))
            log.exception(
                "a command failed", op=message.op, uid=message.caller.uid, request=request_id.hex()
            )
            if self._state.seq != seq:
                raise
            return
        batch.add(result)
        batch.replies.append(HeldReply(letter, result.reply, None, request_id))

    async def _commit(self, batch: Batch) -> None:
        commit = batch.as_commit()
        try:
            with self._world.timing("commit"):
                await self._world.run_blocking(self._log.append, commit)
        except DiskFull as error:
            await self._forget(batch, error)
            return
        if self._full:
            self._full = None
            log.info("the log has room again")
        self._publisher.publish(batch, commit, self._state, self._history)
        self._desk.wake(batch)
        self._history.clear()

    async def _forget(self, batch: Batch, error: DiskFull) -> None:
        """The state is ahead of the log, so it is built again from the log."""
        if not self._full:
            log.error("refusing changes until the log has room", cause=str(error))
        self._full = Refusal(f"nothing was changed: {error}", "disk_full")
        began = trio.current_time()
        self._history.clear()
        self._state = await self._world.run_blocking(self._log.recover)
        earlier, self._desk = self._desk, Desk(self._world, self._state, self._history)
        earlier.hand_over(self._desk)
        # Each try may cost another rebuild, so most of the time is left for queries.
        self._full_until = trio.current_time() + 4 * (trio.current_time() - began)
        self._retry_at = max(self._full_until, trio.current_time() + _RETRY_WHEN_FULL_S)
        for held in batch.replies:
            self._turn_away(held.letter, held.request_id, self._full)
        batch.replies.clear()

    def _turn_away(self, letter: Letter, request_id: bytes, refusal: Refusal) -> None:
        if earlier := first_answer(self._state, letter.message.caller.uid, request_id):
            self._reply(HeldReply(letter, earlier.reply, None))
        elif letter.message.caller != SYSTEM:
            self._reply(HeldReply(letter, None, refusal))
        elif letter.ticket != NO_TICKET:
            self._postponed.append(letter)

    def _reply(self, held: HeldReply) -> None:
        (message, ticket), reply, refusal, _ = held
        answer: m.Response | m.Performed
        if isinstance(message, m.Request):
            answer = m.Response(refused(refusal) if refusal else accepted(reply))
        else:
            answer = m.Performed(self._state.seq, reply, str(refusal or ""))
        self._world.post.reply(ticket, codec.encode(answer))

    def _read(self, letter: Letter) -> None:
        (message, ticket), state, post = letter, self._state, self._world.post
        match message:
            case m.Request() | m.NextPage():
                self._desk.answer(message, ticket)
            case m.Subscribe() if post.is_awaited(ticket):
                post.reply(ticket, self._publisher.subscribe(message.actor, state, self._history))
            case m.Locate():
                post.reply(ticket, codec.encode(m.Foresee(state.seq, message.job_ids)))
            case m.Ranked() if message.ranks.made_under == state.cluster.version:
                self._desk.standings.adopt(message.ranks)
            case m.Prune():
                self._chores.prune(message.seq, ticket)
            case m.Permit():
                try:
                    require(state, message.caller, Action[message.action])
                    self._reply(HeldReply(letter, None, None))
                except Refusal as refusal:
                    self._reply(HeldReply(letter, None, refusal))
