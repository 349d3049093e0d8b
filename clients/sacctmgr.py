"""sacctmgr: accounts, users and QOS. The controller reads the words; this prints and asks."""

import sys
lazy import shlex

from . import connection, display
from .options import JSON, Option, Parser, Values
from .running import Failure, escape, report, warn
from .tables import TABLE_OPTIONS, render_table, split_width
lazy from .jsonout import print_json

PARSER = Parser(
    "sacctmgr",
    "[OPTIONS] add|modify|delete|show ENTITY [SPECS...]",
    [
        Option("i immediate", "", "commit changes without asking"),
        Option("s associations", "", "show the associations of accounts or users too"),
        Option("Q quiet", "", "do not report changes"),
        *TABLE_OPTIONS,
        JSON,
    ],
    epilogue="""\
ENTITY is account, user, qos, coordinator or cluster; show also takes association and tres.
With no command, sacctmgr reads one from each line of its input. Examples:

  sacctmgr add account physics Fairshare=10 GrpTRES=cpu=512
  sacctmgr add user ada account=physics
  sacctmgr add qos high Priority=100 MaxTRESPerUser=node=2
  sacctmgr modify user where name=ada set qos+=high
  sacctmgr modify account physics set RawUsage=0
  sacctmgr show association tree format=account%-20,user,share,qos

-1 removes a limit.""",
)


def main(argv: list[str]) -> int:
    options, words = PARSER.parse(argv)
    return _perform(words, options) if words else _perform_lines(options)


def _perform_lines(options: Values) -> int:
    status = 0
    for line in sys.stdin:
        try:
            own, words = PARSER.parse(shlex.split(line, comments=True))
            if words in (["exit"], ["quit"]):
                break
            if words:
                status |= _perform(words, options | own)
        except (Failure, ValueError) as failure:
            report("sacctmgr", Failure(f"{line.strip()[:80]}: {failure}"))
            status = 1
    return status


def _perform(words: list[str], options: Values) -> int:
    verb = words[0].lower()
    if verb == "help":
        PARSER.parse(["--help"])
    if verb and ("show".startswith(verb) or "list".startswith(verb)):
        _show(words + ["withassoc"] * ("associations" in options), options)
        return 0
    is_asked = "immediate" not in options
    if is_asked:
        _print(connection.call("sacctmgr", words=words, commit=False), is_quiet=False)
        if not _is_confirmed():
            raise Failure("Changes Discarded: answer y, or use -i to commit without being asked")
    reply = connection.call("sacctmgr", words=words)
    if not is_asked:
        _print(reply, is_quiet="quiet" in options)
    return 0


def _is_confirmed() -> bool:
    print("Would you like to commit changes?\n(N/y): ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _print(reply: dict[str, list[str]], is_quiet: bool) -> None:
    strangers = display.unknown_users(reply["new_users"])
    for warning in *reply["warnings"], *(f"There is no uid for user '{n}'" for n in strangers):
        warn(f"sacctmgr: warning: {warning}")
    if not is_quiet:
        sys.stdout.writelines(escape(line) + "\n" for line in reply["report"])


def _show(words: list[str], options: Values) -> None:
    pages = connection.pages("show_accounts", words=words)
    table, rows = pages[0], [row for page in pages for row in page["rows"]]
    if "json" in options:
        keys = [header.lower().replace(" ", "_") for header, _, _ in table["columns"]]
        print_json(**{table["section"]: [dict(zip(keys, r, strict=True)) for r in rows]})
        return
    columns = [(header, split_width(spec)[1] or width) for header, width, spec in table["columns"]]
    sys.stdout.write(render_table(columns, rows, options))
