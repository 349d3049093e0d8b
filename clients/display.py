"""How the query commands spell users, instants and the like, and how they repeat themselves."""

import os
import sys
import time
lazy import grp
lazy import pwd
lazy from collections.abc import Callable

from protocol.values import format_instant, is_number, parse_count, parse_list

from .options import Option, Values
from .running import now

ITERATE = Option("i iterate", "SECONDS", "print it again at this interval", parse_count)


def instant(seconds: float, otherwise: str = "N/A") -> str:
    """Under SLURM_TIME_FORMAT, which is `standard`, `relative` or a format for strftime."""
    if not seconds:
        return otherwise
    style = os.environ.get("SLURM_TIME_FORMAT", "standard")
    if style == "relative":
        style = _relative_style(seconds)
    return (
        time.strftime(style, time.localtime(seconds)) if "%" in style else format_instant(seconds)
    )


def _relative_style(seconds: float) -> str:
    then, today = time.localtime(seconds), time.localtime(now())
    days = round((_noon(then) - _noon(today)) / 86400)
    if abs(days) <= 1:
        return ("Ystday %H:%M", "%H:%M:%S", "Tomorr %H:%M")[days + 1]
    if 1 < days < 7:
        return "%a %H:%M"
    return "%-d %b %H:%M" if abs(days) <= 365 else "%-d %b %Y"


def _noon(day: time.struct_time) -> float:
    return time.mktime((*day[:3], 12, 0, 0, 0, 0, -1))


def banner_time(seconds: float) -> str:
    return time.strftime("%a %b %d %H:%M:%S %Y", time.localtime(seconds))


def or_null(text: str) -> str:
    return text or "(null)"


def user_name(uid: int) -> str:
    """The uid in digits if it has no name; the controller's own doings have a negative one."""
    try:
        return "ctld" if uid < 0 else pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


def parse_users(text: str) -> list[str]:
    """Names or uids, as names."""
    return [
        user_name(int(word)) if is_number(word) and int(word) < 2**32 else word
        for word in parse_list(text)
    ]


def unknown_users(names: list[str]) -> list[str]:
    unknown = []
    for name in names:
        try:
            is_number(name) or pwd.getpwnam(name)
        except KeyError, ValueError:
            unknown.append(name)
    return unknown


def show(render: Callable[[], str], values: Values) -> None:
    """Print a listing, under the date if it is --long, and again and again under --iterate."""
    interval_s = values.get("iterate")
    is_dated = (interval_s or values.get("long")) and not values.get("noheader")
    while True:
        listing = render()
        sys.stdout.write(f"{banner_time(now())}\n{listing}" if is_dated else listing)
        if not interval_s:
            return
        print(flush=True)
        time.sleep(min(interval_s, 2**31))
