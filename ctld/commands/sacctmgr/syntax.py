"""sacctmgr's sentences: `modify user where name=ada set qos+=high`."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ctld.model.keys.table import nearest
from protocol.values import parse_list, spelled_out

MAX_NAMES = 20_000

VERBS = {
    "add": "add", "create": "add", "modify": "modify", "update": "modify", "delete": "delete",
    "remove": "delete", "show": "show", "list": "show",
}  # fmt: skip
_ENTITIES = {
    "accounts": "account", "acct": "account", "associations": "association", "users": "user",
    "qos": "qos", "clusters": "cluster", "coordinators": "coordinator", "tres": "tres",
}  # fmt: skip
# In full, and cut as short as they may be. Any other word is a name.
_SWITCHES = {
    "withassociations": "withass", "withcoordinators": "withcoo", "withsubaccounts": "withsub",
    "withdeleted": "withdel", "woplimits": "wopl", "tree": "tree",
}  # fmt: skip
_TERM = re.compile(r"(\w+)([+-]?)=(.*)", re.DOTALL)


class Term(NamedTuple):
    key: str
    sign: str  # "+" or "-" for += and -=.
    value: str


class Sentence(NamedTuple):
    """In `add`, there is no `set`, and `where` holds the settings too."""

    verb: str
    entity: str
    where: list[Term]
    set: list[Term]
    switches: frozenset[str]


def look_up[T](word: str, table: Mapping[str, T], what: str) -> T:
    """The entry that `word` spells, in any case, or else the first that it abbreviates."""
    if found := spelled_out(word, table):
        return table[found]
    meant = nearest(word, table)
    hint = f"did you mean {meant}?" if meant else f"use one of {', '.join(table)}"
    raise ValueError(f"Unknown {what} '{word[:80]}': {hint}"[:400])


def parse(words: Sequence[str]) -> Sentence:
    """Raises ValueError."""
    if len(words) < 2:
        raise ValueError("Give a command and what it is for, such as 'add account physics'")
    verb, entity = look_up(words[0], VERBS, "command"), look_up(words[1], _ENTITIES, "entity")
    clauses: dict[str, list[Term]] = {"where": [], "set": []}
    clause, switches = "where", set()
    for word in words[2:]:
        lower = word.lower()
        if lower in clauses:
            clause = lower if verb == "modify" else clause
        elif verb == "show" and (switch := _switch(lower)):
            switches.add(switch)
        elif term := _TERM.fullmatch(word):
            clauses[clause].append(Term(term[1], term[2], term[3].strip("\"'")))
        elif clause == "where" and "=" not in word:
            clauses[clause].append(Term("Name", "", word))
        else:
            raise ValueError(f"Unknown option '{word[:80]}': expected Key=Value")
    return Sentence(verb, entity, clauses["where"], clauses["set"], frozenset(switches))


def _switch(word: str) -> str:
    full = spelled_out(word, _SWITCHES)
    return full if full and word.startswith(_SWITCHES[full]) else ""


def take_lists(
    terms: list[Term], keys: Mapping[str, str]
) -> tuple[dict[str, list[str]], list[Term]]:
    """The comma lists under these keys, by what each key stands for, and the other terms."""
    lists: dict[str, list[str]] = {}
    others = []
    for term in terms:
        if term.sign or not (key := spelled_out(term.key, keys)):
            others.append(term)
            continue
        names = lists.setdefault(keys[key], [])
        names += parse_list(term.value if keys[key] in _CASED else term.value.lower())
        if len(names) > MAX_NAMES:
            raise ValueError(f"One command may name at most {MAX_NAMES} of anything")
    return {key: list(dict.fromkeys(names)) for key, names in lists.items()}, others


_CASED = ("user", "partition", "format")
