"""Two posts joined by a socket, here in one process."""

import contextlib
import socket

import pytest
import trio
import trio.testing

from ctld.actors import line, post
from ctld.actors.line import Line
from ctld.actors.messages import Committed, Gap, Rerank
from ctld.actors.post import BACKFILL, JOB_STORE, PRIORITY, SCHEDULING
from ctld.actors.split_post import SplitPost


@contextlib.asynccontextmanager
async def joined():
    first, second = SplitPost(), SplitPost(first_ticket=1000)
    here, there = socket.socketpair()
    with here, there:
        lines = Line(here), Line(there)
        async with (
            first.joined(lines[0], SCHEDULING),
            second.joined(lines[1], [JOB_STORE]),
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(lines[0].serve, first.take)
            nursery.start_soon(lines[1].serve, second.take)
            yield first, second, nursery
            nursery.cancel_scope.cancel()


async def catch_up(first, second):
    """Returns once the second has all that the first has sent."""
    first.tell(PRIORITY, Rerank())
    assert (await second.receive(PRIORITY)).message == Rerank()


async def test_letters_of_any_length_arrive_in_order(monkeypatch):
    monkeypatch.setattr(line, "_PART_BYTES", 40)
    commits = [Committed(1, bytes(size)) for size in (*range(100), 100_000, 0)]
    async with joined() as (first, second, _):
        for commit in commits:
            first.tell_all(SCHEDULING, commit)
        for actor in SCHEDULING:
            assert [(await second.receive(actor)).message for _ in commits] == commits


async def test_a_question_is_asked_again_when_its_actor_restarts():
    async def actor(first):
        await first.receive(JOB_STORE)
        first.forget(JOB_STORE)
        first.reply((await first.receive(JOB_STORE)).ticket, b"answer")

    async with joined() as (first, second, nursery):
        nursery.start_soon(actor, first)
        assert await second.ask(JOB_STORE, Rerank()) == b"answer"


async def test_the_actor_learns_that_nobody_waits_for_its_answer():
    async with joined() as (first, second, _):
        async with trio.open_nursery() as asking:
            asking.start_soon(first.ask, BACKFILL, Gap(1))
            ticket = (await second.receive(BACKFILL)).ticket
            assert second.is_awaited(ticket)
            asking.cancel_scope.cancel()
        await catch_up(first, second)
        assert not second.is_awaited(ticket)


async def test_forgetting_drops_only_what_was_sent_before():
    async with joined() as (first, second, _):
        first.tell(BACKFILL, Gap(1))
        first.forget(BACKFILL)
        first.tell(BACKFILL, Gap(2))
        await catch_up(first, second)
        assert [each.message for each in await second.receive_all(BACKFILL)] == [Gap(2)]


async def test_a_full_mailbox_overflows_where_it_lies_and_a_question_waits_for_room(monkeypatch):
    monkeypatch.setattr(post, "MAILBOX_SIZE", 1)
    overflowed = []
    async with joined() as (first, second, nursery):
        second.on_overflow = overflowed.append
        first.tell(BACKFILL, Gap(1))
        first.offer(BACKFILL, Gap(2))
        first.tell(BACKFILL, Gap(3))
        nursery.start_soon(first.ask, BACKFILL, Gap(4))
        await trio.testing.wait_all_tasks_blocked()
        await catch_up(first, second)
        assert overflowed == [BACKFILL]
        assert [(await second.receive(BACKFILL)).message.seq for _ in range(2)] == [1, 4]


@pytest.mark.timeout(60)
async def test_a_line_that_is_not_read_is_given_up(monkeypatch):
    monkeypatch.setattr(line, "MAX_FRAMES_UNSENT", 10)
    here, there = socket.socketpair()
    with here, there:
        unread = Line(here)
        for _ in range(100):
            unread.send(Committed(1, bytes(100_000)))
        await unread.serve(pytest.fail)
