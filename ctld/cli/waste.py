"""`ctld waste`."""

import time
from typing import Annotated, Any
lazy import json
lazy import os

import typer

from clients.running import Failure
from ctld.cli.common import Json, StateDir, reporting_failures
from protocol.values import parse_instant
lazy from clients import connection
lazy from clients.tables import render_table
lazy from protocol.paths import SOCKET_NAME, SOCKET_VARIABLE

_MB_S_IN_A_GB_HOUR = 1024 * 3600
_COLUMNS = {
    "user": ("User", -16, "{}"),
    "jobs": ("Jobs", 7, "{}"),
    "mean_asked_mb": ("ReqMem", 10, "{:.0f}M"),
    "mean_used_mb": ("MaxRSS", 10, "{:.0f}M"),
    "asked_gb_hours": ("AskedGBh", 12, "{:.3f}"),
    "unused_gb_hours": ("UnusedGBh", 12, "{:.3f}"),
    "unused_share": ("Unused", 7, "{:.0%}"),
    "mean_priority_bought": ("PriorityBought", 14, "{:.0f}"),
}


def waste(
    since: Annotated[str, typer.Option(metavar="TIME", help="Jobs ended since.")] = "now-30days",
    until: Annotated[str, typer.Option(metavar="TIME", help="Jobs ended until.")] = "now",
    state_dir: StateDir = None,
    as_json: Json = False,
) -> None:
    """Rank users by memory asked for and unused, with the priority that it bought them.

    ReqMem, MaxRSS and PriorityBought are means over the user's jobs.
    """
    if state_dir:
        os.environ[SOCKET_VARIABLE] = str(state_dir / SOCKET_NAME)
    with reporting_failures():
        tallies = connection.call("waste", start=_instant(since), end=_instant(until) + 1)
    users = sorted(map(_figures, tallies), key=lambda user: -user["unused_gb_hours"])
    if as_json:
        print(json.dumps({"users": users}))
        return
    rows = [[form.format(user[key]) for key, (*_, form) in _COLUMNS.items()] for user in users]
    print(render_table([column[:2] for column in _COLUMNS.values()], rows, {}), end="")


def _instant(text: str) -> int:
    try:
        return parse_instant(text, time.time(), lean=0)
    except ValueError as error:
        raise Failure(str(error)) from None


def _figures(tally: dict[str, Any]) -> dict[str, Any]:
    jobs = tally["jobs"]
    return {
        "user": tally["user"],
        "jobs": jobs,
        "mean_asked_mb": tally["asked_mb"] / jobs,
        "mean_used_mb": tally["used_mb"] / jobs,
        "asked_gb_hours": tally["asked_mb_s"] / _MB_S_IN_A_GB_HOUR,
        "unused_gb_hours": tally["unused_mb_s"] / _MB_S_IN_A_GB_HOUR,
        "unused_share": tally["unused_mb_s"] / (tally["asked_mb_s"] or 1),
        "mean_priority_bought": tally["priority"] / jobs,
    }


def register(app: typer.Typer) -> None:
    app.command()(waste)
