"""One sacctmgr command, from its words to its events."""

import shlex
from collections.abc import Callable, Iterator

from ctld.commands.registry import Context, Decision, Refusal, decides
from ctld.commands.sacctmgr import associations, qos
from ctld.commands.sacctmgr.checks import (
    check_allowed,
    check_consistent,
    unknown_resources,
    unweighted_priorities,
)
from ctld.commands.sacctmgr.draft import Draft
from ctld.commands.sacctmgr.selection import Lists, split_names
from ctld.commands.sacctmgr.syntax import VERBS, Sentence, Term, parse
from ctld.model.accounts import ROOT
from ctld.model.state import State
from protocol import codec
from protocol.values import spelled_out


@codec.record
class Sacctmgr:
    """The reply has the `report` to print, any `warnings`, and the `new_users`."""

    words: tuple[str, ...]  # Such as ("add", "qos", "high", "Priority=100").
    commit: bool = True


def read_script(text: str) -> Iterator[tuple[int, Sacctmgr]]:
    """The changes in a file of commands, with or without `sacctmgr -i`, and their line numbers.

    Raises ValueError, which names the line.
    """
    joined = ""
    for number, line in enumerate([*text.splitlines(), ""], 1):
        joined += line.removesuffix("\\")
        if line.endswith("\\"):
            continue
        try:
            words = shlex.split(joined, comments=True)
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
        joined = ""
        words = words[1:] if words[:1] == ["sacctmgr"] else words
        words = [word for word in words if not word.startswith("-")]
        if words and VERBS.get(spelled_out(words[0], VERBS)) != "show":
            yield number, Sacctmgr(tuple(words))


def _modify_cluster(draft: Draft, lists: Lists, terms: list[Term]) -> None:
    associations.modify_accounts(draft, {"account": [ROOT]}, terms)


def _add_cluster(draft: Draft, lists: Lists, terms: list[Term]) -> None:
    """It exists from the start, but scripts written for Slurm begin by adding it."""
    name = draft.state.cluster.config.cluster_name
    draft.say("The one cluster exists already, under its ClusterName", [name])
    if terms:
        _modify_cluster(draft, lists, terms)


_CHANGES: dict[tuple[str, str], Callable[[Draft, Lists, list[Term]], None]] = {
    ("add", "account"): associations.add_accounts,
    ("modify", "account"): associations.modify_accounts,
    ("delete", "account"): associations.delete_accounts,
    ("add", "user"): associations.add_users,
    ("modify", "user"): associations.modify_users,
    ("delete", "user"): associations.delete_users,
    ("add", "coordinator"): associations.add_coordinators,
    ("delete", "coordinator"): associations.delete_coordinators,
    ("add", "qos"): qos.add_qos,
    ("modify", "qos"): qos.modify_qos,
    ("delete", "qos"): qos.delete_qos,
    ("add", "cluster"): _add_cluster,
    ("modify", "cluster"): _modify_cluster,
}
_NOTHING = {
    "add": "Nothing new added: it exists already",
    "modify": "Nothing modified: nothing matches",
    "delete": "Nothing deleted: nothing matches",
}


@decides(Sacctmgr, op="sacctmgr")
def _sacctmgr(state: State, command: Sacctmgr, context: Context) -> Decision:
    draft = Draft(state)
    try:
        _work_out(draft, parse(command.words))
        check_allowed(draft, context.caller)
        check_consistent(draft)
    except ValueError as error:
        raise Refusal(str(error)) from None
    reply = {
        "report": draft.report,
        "warnings": unknown_resources(draft) + unweighted_priorities(draft),
        "new_users": [name for name in draft.users if name not in draft.before.users],
    }
    return Decision(list(draft.events()) if command.commit else (), reply)


def _work_out(draft: Draft, sentence: Sentence) -> None:
    verb, entity = sentence.verb, sentence.entity
    if (verb, entity) not in _CHANGES:
        able = ", ".join(each for does, each in _CHANGES if does == verb)
        raise ValueError(f"Cannot {verb} {entity}: give one of {able}")
    lists, terms = split_names(draft.state.cluster.config, sentence)
    if verb == "modify" and not sentence.set:
        raise ValueError("You didn't give me anything to set: use 'set Key=Value'")
    if verb == "delete" and not lists.keys() - {"cluster"}:
        raise ValueError(f"Name the {entity} to delete")
    _CHANGES[verb, entity](draft, lists, terms + sentence.set)
    if not draft.report:
        raise Refusal(_NOTHING[verb], "nothing")
