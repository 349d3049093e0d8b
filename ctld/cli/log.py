"""`ctld log`: the events."""

import sys
import time
from collections.abc import Callable, Iterable
from typing import Annotated
lazy import json
lazy import pwd

import typer

from clients.running import escape, warn
from ctld.cli import help_pages, log_upkeep
from ctld.cli.common import Json, StateDir, state_folder
from ctld.cli.stored import reading_option, reporting_log_failures
from protocol.values import format_instant, is_number, parse_list
lazy from clients.job_list import split_refs
lazy from clients.options import match_word
lazy from ctld.commands.targets import parse_ref
lazy from ctld.log import listing
lazy from ctld.log.listing import Filter, Logged, as_plain, event_types
lazy from ctld.log.opening import open_reader
lazy from ctld.queries.narration import describe
lazy from protocol.hostlist import expand

_FOLLOW_PAUSE_S = 0.1


def _many(name: str, metavar: str, help: str) -> object:
    return typer.Option(name, metavar=metavar, help=help)


def log(
    context: typer.Context,
    state_dir: StateDir = None,
    jobs: Annotated[list[str] | None, _many("--job", "J", "These jobs, arrays or tasks.")] = None,
    users: Annotated[
        list[str] | None, _many("--user", "U", "These users' jobs, and what they did.")
    ] = None,
    nodes: Annotated[
        list[str] | None, _many("--node", "N", "These nodes, and jobs while on them.")
    ] = None,
    types: Annotated[list[str] | None, _many("--type", "T", "These types of event.")] = None,
    since: Annotated[str, typer.Option(metavar="SEQ|TIME", help="From this event on.")] = "",
    until: Annotated[str, typer.Option(metavar="SEQ|TIME", help="Up to this event.")] = "",
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more.")] = False,
    as_json: Json = False,
) -> None:
    """Print the events, or look after the log. The controller need not run.

    A TIME is such as 2027-01-05T23:00, now-3hours, or 14:30 for the last time it was 14:30.
    """
    if context.invoked_subcommand:
        context.obj = state_dir
        return
    if follow and until:
        raise typer.BadParameter("--follow and --until exclude each other")
    show = _json_line if as_json else _readable_line
    with reporting_log_failures(), open_reader(state_folder(state_dir)) as reader:
        wanted = _filter(jobs or [], users or [], nodes or [], types or [])
        with reading_option("--since"):
            after = listing.last_seq_before(reader, since or "0", time.time())
        with reading_option("--until"):
            last = listing.last_seq_by(reader, until, time.time()) if until else reader.last_seq()
        events = listing.Listing(reader, wanted, after)
        printed = _print(events.until(last), show)
        if (pruned := reader.pruned_seq()) and not since:
            warn(
                f"Events up to {pruned} have been pruned."
                " If they were archived, give the archive as --state-dir."
            )
        elif not printed and not follow:
            warn("No event matches.")
        while follow:
            time.sleep(_FOLLOW_PAUSE_S)
            _print(events.until(reader.last_seq()), show)


def _filter(jobs: list[str], users: list[str], nodes: list[str], types: list[str]) -> Filter:
    with reading_option("--job"):
        refs = tuple(map(parse_ref, split_refs(",".join(jobs))))
    with reading_option("--node"):
        names = frozenset(expand(",".join(nodes)))
    with reading_option("--type"):
        words = (word.replace("_", "").replace("-", "") for word in parse_list(",".join(types)))
        kinds = frozenset(match_word(word, event_types(), "type") for word in words)
    return Filter(refs, {user: _uid(user) for user in parse_list(",".join(users))}, names, kinds)


def _uid(user: str) -> int | None:
    try:
        return int(user) if is_number(user) else pwd.getpwnam(user).pw_uid
    except KeyError:
        return None  # The log may be another machine's.


def _print(events: Iterable[Logged], show: Callable[[Logged], str]) -> int:
    count = 0
    for logged in events:
        sys.stdout.write(f"{show(logged)}\n")
        count += 1
    sys.stdout.flush()
    return count


def _readable_line(logged: Logged) -> str:
    at, kind = logged.entry.time, type(logged.event).__name__
    when = f"{format_instant(at)}.{int(at % 1 * 1000):03}"
    return f"{logged.seq:>7} {when} {kind:<14} {escape(describe(logged.event))}"


def _json_line(logged: Logged) -> str:
    return json.dumps(as_plain(logged))


def register(app: typer.Typer) -> None:
    group = typer.Typer(
        cls=help_pages.Group, callback=log, invoke_without_command=True, rich_markup_mode=None
    )
    for command in log_upkeep.COMMANDS:
        group.command(cls=help_pages.Command)(command)
    app.add_typer(group, name="log")
