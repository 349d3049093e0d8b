"""sshare: the shares, usage and fair-share factor of each association."""

import os
import sys
lazy from collections.abc import Callable
lazy from typing import Any

from protocol.values import parse_list

from . import connection, display
from .options import CLUSTERS, JSON, Option, Parser, Values, match_word
from .running import Failure
from .tables import TABLE_OPTIONS, render_table, split_width
lazy from .jsonout import print_json

type Share = dict[str, Any]


def _figure(key: str, is_shown: Callable[[Share], object]) -> Callable[[Share], str]:
    return lambda share: f"{share[key]:f}" if is_shown(share) else ""


def _minutes(key: str) -> Callable[[Share], str]:
    return lambda share: ",".join(f"{name}={count}" for name, count in share[key].items())


def _raw_shares(share: Share) -> str:
    return (
        "" if not share["parent"] else "parent" if share["shares"] is None else str(share["shares"])
    )


FIELDS: dict[str, tuple[int, Callable[[Share], str]]] = {
    "Account": (-20, lambda share: " " * share["depth"] + share["account"]),
    "User": (10, lambda share: share["user"]),
    "Cluster": (10, lambda share: share["cluster"]),
    "Partition": (12, lambda share: share["partition"]),
    "RawShares": (10, _raw_shares),
    "NormShares": (11, _figure("norm_shares", bool)),
    "RawUsage": (11, lambda share: str(int(share["raw_usage"]))),
    "NormUsage": (11, _figure("norm_usage", lambda share: share["parent"])),
    "EffectvUsage": (13, _figure("effective_usage", bool)),
    "FairShare": (10, _figure("factor", lambda share: share["user"])),
    "LevelFS": (10, _figure("level", lambda share: _raw_shares(share).isdigit())),
    "GrpTRESMins": (30, _minutes("budget")),
    "GrpTRESRaw": (30, _minutes("used_minutes")),
    "TRESRunMins": (30, _minutes("running_minutes")),
}
_USUAL = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare"
_LONG = _USUAL.replace("RawUsage", "RawUsage,NormUsage") + ",LevelFS,GrpTRESMins,TRESRunMins"

PARSER = Parser(
    "sshare",
    "[OPTIONS]",
    [
        Option("A accounts", "NAMES", "only these accounts and those below", parse_list, adds=True),
        Option("a all", "", "show every user, not only you"),
        Option("u users", "USERS", "show these users", display.parse_users, adds=True),
        Option("U Users", "", "show only users, not accounts"),
        Option("m partition", "", "show the partition of each association"),
        Option("l long", "", "show more columns"),
        Option("o format", "FIELDS", "the columns, as in Account%-30,FairShare", parse_list),
        Option("e helpformat", "", "list the fields"),
        Option("h noheader", "", ""),
        *TABLE_OPTIONS,
        CLUSTERS,
        JSON,
    ],
    epilogue="Fields: " + " ".join(FIELDS),
)


def main(argv: list[str]) -> int:
    values = PARSER.parse_all(argv, os.environ)
    connection.check_cluster(values.get("clusters"))
    if "helpformat" in values:
        print("\n".join(FIELDS))
        return 0
    columns = _columns(values)
    pages = connection.pages(
        "shares",
        users=() if "all" in values else values.get("users") or [display.user_name(os.geteuid())],
        accounts=[name.lower() for name in values.get("accounts", ())],
    )
    shares = [share for page in pages for share in page]
    if "Users" in values:
        shares = [share | {"depth": 0} for share in shares if share["user"]]
    if "json" in values:
        _print_json(shares)
    else:
        rows = ([FIELDS[name][1](share) for name, _ in columns] for share in shares)
        sys.stdout.write(render_table(columns, rows, values))
    return 0


def _columns(values: Values) -> list[tuple[str, int]]:
    usual = _LONG if "long" in values else _USUAL
    usual = usual.replace("User", "User,Partition") if "partition" in values else usual
    columns = []
    for word, width in map(split_width, values.get("format") or parse_list(usual)):
        try:
            name = match_word(word, FIELDS, "field")
        except ValueError as error:
            raise Failure(f"Invalid field requested: {error}") from None
        columns.append((name, width or FIELDS[name][0]))
    return columns


def _print_json(shares: list[Share]) -> None:
    described = [
        {
            "name": share["user"] or share["account"],
            "type": ["USER" if share["user"] else "ASSOCIATION"],
            **{key: share[key] for key in ("cluster", "parent", "partition", "shares")},
            "shares_normalized": share["norm_shares"],
            "usage": int(share["raw_usage"]),
            "usage_normalized": share["norm_usage"],
            "effective_usage": share["effective_usage"],
            # JSON has no infinity.
            "fairshare": {
                "factor": share["factor"],
                "level": min(share["level"], sys.float_info.max),
            },
        }
        for share in shares
    ]
    print_json(shares={"shares": described})
