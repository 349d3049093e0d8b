"""Plays workloads on all the cores that this process may use."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from ctld.sim.records import Course, Record
from ctld.sim.relay import Leg, Relay
from ctld.sim.workload import Unusable, Workload
from protocol.codec import builder, encode, unpack

MOST_PROCESSES = 16  # It may be a login node.
_FORK = multiprocessing.get_context("fork")  # A fork has the workload without its being sent.
_build_records = builder(tuple[Record, ...])


class _Player(NamedTuple):
    relay: Relay
    leg: Leg
    process: BaseProcess


def play(workloads: Sequence[Workload], progress: Callable[[int], None]) -> list[Course]:
    """`progress` is told now and then how many attempts have ended. Raises `Unusable`."""
    relays = [Relay(workload) for workload in workloads]
    cores = min(os.process_cpu_count() or 1, MOST_PROCESSES)
    players: dict[Connection, _Player] = {}
    try:
        for relay in relays:
            _start(players, relay, relay.first_leg)
        while players:
            for relay in relays:
                while len(players) < cores and (leg := relay.new_leg()):
                    try:
                        _start(players, relay, leg)
                    except OSError:  # A limit on processes or files. The leg before plays on.
                        leg.is_wanted, cores = False, len(players)
            _hear(players)
            for pipe in [pipe for pipe, player in players.items() if not player.leg.is_wanted]:
                _stop(players, pipe)
            progress(sum(relay.attempts_ended for relay in relays) // len(relays))
    finally:
        for pipe in list(players):
            _stop(players, pipe)
    return [relay.course for relay in relays]


def _start(players: dict[Connection, _Player], relay: Relay, leg: Leg) -> None:
    reader, writer = _FORK.Pipe(duplex=False)

    def play_leg() -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # One message on Ctrl-C is enough.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # So that it ends if its parent is killed.
        signal.pthread_sigmask(signal.SIG_SETMASK, unblocked)
        for pipe in reader, *players:
            pipe.close()
        for piece in relay.play(leg):
            records, piece.course.records = encode(piece.course.records), []
            writer.send((records, piece))  # Records would take twice as long to pickle.

    unblocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # Until it is on record.
    try:
        process = _FORK.Process(target=play_leg)
        process.start()
        players[reader] = _Player(relay, leg, process)
    finally:
        writer.close()
        signal.pthread_sigmask(signal.SIG_SETMASK, unblocked)


def _hear(players: dict[Connection, _Player]) -> None:
    for pipe in wait(players):
        assert isinstance(pipe, Connection)
        relay, leg, _ = players[pipe]
        if leg.is_wanted:
            try:
                records, piece = pipe.recv()
            except EOFError, OSError:
                raise Unusable("a simulation has died, perhaps for lack of memory") from None
            piece.course.records += _build_records(unpack(records))
            relay.take(leg, piece)


def _stop(players: dict[Connection, _Player], pipe: Connection) -> None:
    process = players.pop(pipe).process
    process.kill()
    process.join()
    process.close()
    pipe.close()
