"""scontrol: show and change jobs, nodes, partitions and reservations.

This module only finds a command's handler, `handler(words, options) -> exit status`, and imports
no other.
"""

import os
import sys

from .. import connection
from ..options import CLUSTERS, JSON, Ignored, Option, Parser, Values, match_word, suggestion
from ..running import Failure, call_main
lazy from ..scripts import split_words

# A command's words, its handler, its arguments and what it does. A word may be abbreviated, and
# then the earliest command that fits wins.
# fmt: off
COMMANDS = [
    ("show job", "show_jobs.show_jobs", "[JOB]", "every detail of a job, even one long ended"),
    ("show node", "show_cluster.show_nodes", "[NODES]", "the state and resources of nodes"),
    ("show partition", "show_cluster.show_partitions", "[NAME]", "the settings of partitions"),
    ("show reservation", "reservations.show", "[NAME]", "the reservations"),
    ("show step", "show_jobs.show_steps", "[JOB[.STEP]]", "the steps that run"),
    ("show config", "show_cluster.show_config", "", "the configuration in force"),
    ("show licenses", "show_cluster.show_licenses", "[NAME]", "the licences and their use"),
    ("show hostnames", "hosts.show_hostnames", "[NODES]", "expand a host list, or this job's"),
    ("show hostlist", "hosts.show_hostlist", "NAMES|FILE", "fold names into a host list"),
    ("show hostlistsorted", "hosts.show_sorted_hostlist", "NAMES|FILE", "sort them, then fold"),
    ("why", "why.why", "JOB...", "why a job waits, and what would start it sooner"),
    ("hold", "control.hold", "JOB...", "keep pending jobs from starting"),
    ("history", "history.history", "JOB...", "all that has happened to a job"),
    ("wait", "wait.wait", "JOB...", "return the moment these jobs have ended"),
    ("update job", "control.update_job", "JOB KEY=VALUE...", "change a job"),
    ("update node", "control.update_node", "NODES State=STATE [Reason=TEXT]",
     "drain, resume or take down nodes"),
    ("update reservation", "reservations.update", "NAME KEY=VALUE...",
     "change a reservation"),
    ("update partition", "partitions.update", "NAME KEY=VALUE...",
     "change a partition"),
    ("create reservation", "reservations.create", "KEY=VALUE...", "set nodes aside for a time"),
    ("create partition", "partitions.create", "NAME KEY=VALUE...", "add a partition"),
    ("delete reservation", "reservations.delete", "NAME", "remove a reservation"),
    ("delete partition", "partitions.delete", "NAME", "remove a partition"),
    ("uhold", "control.user_hold", "JOB...", "hold so that the owner can release"),
    ("release", "control.release", "JOB...", "let held jobs go"),
    ("requeue", "control.requeue", "JOB...", "run batch jobs again from the top"),
    ("requeuehold", "control.requeue_and_hold", "JOB...", "requeue and hold"),
    ("suspend", "control.suspend", "JOB...", "stop the processes and the clock of running jobs"),
    ("resume", "control.resume", "JOB...", "continue suspended jobs"),
    ("write batch_script", "show_jobs.write_script", "JOB [FILE|-]", "save a job's script"),
    ("ping", "show_cluster.ping", "", "say whether the controller answers"),
    ("reconfigure", "reconfigure.reconfigure", "", "read the configuration file again"),
    ("kill-actor", "control.kill_actor", "NAME", "crash one actor, to see it recover"),
]
# fmt: on

_UNSUPPORTED = {
    "listpids": "use ps on the node",
    "notify": "ctld sends no messages to jobs",
    "pidinfo": "read SLURM_JOB_ID in /proc/PID/environ",
    "reboot": "drain the node, then reboot it",
    "setdebug": "the controller's diagnostics are set when it starts",
    "shutdown": "use ctld stop",
    "takeover": "a standby takes over by itself",
    "top": "raise Nice on your other jobs",
}
_KEY_NOTE = "`update job 5` is also `update JobId=5`; so are NodeName=, PartitionName= and so on."
_CHANGING_VERBS = ("update", "create", "delete")
# The keys that say what `update`, `create` and `delete` are about. The first that is there wins.
_SUBJECT_KEYS = {
    "job": "jobid",
    "node": "nodename",
    "reservation": "reservationname",
    "partition": "partitionname",
}


def synopses() -> dict[str, str]:
    """Each command as it is typed, and what it does."""
    return {f"{words} {arguments}".strip(): purpose for words, _, arguments, purpose in COMMANDS}


def _describe_commands() -> str:
    lines = (f"  {synopsis}\n      {purpose}" for synopsis, purpose in synopses().items())
    return "\n".join(
        ["Commands (with none, they are read from standard input):", *lines, "", _KEY_NOTE]
    )


PARSER = Parser(
    "scontrol",
    "[OPTION...] [COMMAND]",
    [
        Option("a all", "", "show hidden partitions and their jobs too", variables="_ALL"),
        CLUSTERS,
        Option("d details", "", "show a job's planned start, or what it holds on each node"),
        JSON,
        Option("o oneliner", "", "print each record on one line"),
        Option("Q quiet", "", "print only errors"),
        Ignored("federation"),
        Ignored("hide"),
        Ignored("local"),
        Ignored("sibling"),
        Ignored("v verbose"),
    ],
    epilogue=_describe_commands,
)


def main(argv: list[str]) -> int:
    given, words = PARSER.parse(argv)
    options = PARSER.parse_variables(os.environ) | given
    connection.check_cluster(options.get("clusters"))
    return _run(words, options) if words else _run_lines(options)


def _run(words: list[str], options: Values) -> int:
    verbs = dict.fromkeys(command[0].partition(" ")[0] for command in COMMANDS)
    verb = _match(words[0], [*verbs, "help", "version", *_UNSUPPORTED], "keyword")
    if verb in _UNSUPPORTED:
        raise Failure(f"{verb} is not supported: {_UNSUPPORTED[verb]}")
    if verb in ("help", "version"):
        PARSER.parse([f"--{verb}"])
    handlers = {
        name.partition(" ")[2]: handler
        for name, handler, _, _ in COMMANDS
        if name.partition(" ")[0] == verb
    }
    subject, rest = "", words[1:]
    if "" not in handlers:
        if not rest:
            raise Failure(f"too few arguments for keyword:{verb}", bare=True)
        find = _subject_by_key if verb in _CHANGING_VERBS else _subject_by_word
        subject, rest = find(rest, list(handlers))
    module, _, function = handlers[subject].partition(".")
    handler = getattr(__import__(f"{__name__}.{module}", fromlist=[function]), function)
    status: int = handler(rest, options)
    return status


def _match(word: str, known: list[str], what: str) -> str:
    try:
        return match_word(word, known, what)
    except ValueError:
        raise Failure(f"invalid {what}: {word[:80]}{suggestion(word, known)}", bare=True) from None


def _subject_by_word(words: list[str], subjects: list[str]) -> tuple[str, list[str]]:
    """`job 5`, `jobs` or `JobId=5`."""
    word, _, value = words[0].partition("=")
    word = word.lower()
    spellings = {f"{each}s": each for each in subjects if each[-1] != "s"}
    spellings |= {key: each for each, key in _SUBJECT_KEYS.items()} | {"configuration": "config"}
    spelt = _match(word, [*subjects, *(k for k in spellings if spellings[k] in subjects)], "entity")
    return spellings.get(spelt, spelt), [value, *words[1:]] if value else words[1:]


def _subject_by_key(words: list[str], subjects: list[str]) -> tuple[str, list[str]]:
    """`JobId=5 ...`, `job 5 ...` or `reservation Nodes=...`."""
    if "=" not in words[0]:
        subject, rest = _subject_by_word(words, subjects)
        if rest and "=" not in rest[0]:
            rest[0] = f"{_SUBJECT_KEYS[subject]}={rest[0]}"
        return subject, rest
    keys = [word.partition("=")[0].lower() for word in words]
    for subject in subjects:
        for at, key in enumerate(keys):
            if len(key) >= 3 and _SUBJECT_KEYS[subject].startswith(key):
                own = _SUBJECT_KEYS[subject] + words[at][len(key) :]
                return subject, [own, *words[:at], *words[at + 1 :]]
    if "job" in subjects and {"name", "jobname"} & set(keys):
        return "job", words
    expected = ", ".join(f"{_SUBJECT_KEYS[subject]}=" for subject in subjects)
    raise Failure(f"No valid entity in command: it needs one of {expected}", bare=True)


def _run_lines(options: Values) -> int:
    """With no command, take one from each line of standard input."""

    def run_line(line: list[str]) -> int:
        words = split_words(line[0], like_shell=True)
        return _run(words, options) if words else 0

    status = 0
    while True:
        if sys.stdin.isatty():
            print("scontrol: ", end="", flush=True)
        line = sys.stdin.readline()
        if not line or line.strip().lower() in ("exit", "quit"):
            return status
        status = max(status, call_main("scontrol", run_line, [line]))
