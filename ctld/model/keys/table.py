"""What a key is, and how `Key=Value` pairs become the fields of a record."""

import difflib
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from protocol.values import parse_list

Fields = dict[str, Any]

_TYPO_SIMILARITY = 0.85
_ALTERNATIVES = (
    {"def_mem_per_cpu", "def_mem_per_node"},
    {"max_mem_per_cpu", "max_mem_per_node"},
    {"sockets", "sockets_per_board"},
)


class Kind(NamedTuple):
    """A value's syntax. `parse` raises ValueError with the cause."""

    parse: Callable[[str], Any]
    show: Callable[[Any], str] = str
    # If there are any, the value is a list of options, and `parse` is given only these.
    options: tuple[str, ...] = ()


class Key(NamedTuple):
    names: str  # Other spellings follow the first. Several rows may share one.
    field: str
    kind: Kind
    help: str

    @property
    def name(self) -> str:
        return self.names.split()[0]

    def show(self, record: object) -> str:
        return self.kind.show(operator.attrgetter(self.field)(record))


class Reading(NamedTuple):
    fields: Fields
    ignored: list[str]  # The key, or those of its options, that ctld has no use for.


class KeyTable:
    """`foreign` names what Slurm has and ctld has not, so that it is not taken for a typo."""

    def __init__(self, keys: Iterable[Key], foreign: str = "") -> None:
        self.keys = list(keys)
        self._foreign = set(foreign.lower().split())
        self._rows: dict[str, list[Key]] = {}
        for key in self.keys:
            for name in key.names.split():
                self._rows.setdefault(name.lower(), []).append(key)

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._rows

    def read(self, name: str, text: str) -> Reading:
        """Raises ValueError, which names the key."""
        rows = self._rows.get(name.lower())
        if rows is None:
            self._refuse_typo(name, [key.name for key in self.keys], "key")
            return Reading({}, [name])
        try:
            text, unused = self._sift(text, [each for key in rows for each in key.kind.options])
            fields = {key.field: key.kind.parse(text) for key in rows}
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        return Reading(fields, [f"{name}={option}" for option in unused])

    def read_strictly(self, name: str, text: str) -> Fields:
        """For a command, where nothing may be ignored."""
        fields, ignored = self.read(name, text)
        if ignored:
            raise ValueError(f"{ignored[0][:80]} is not a setting that ctld has")
        return fields

    def _sift(self, text: str, options: list[str]) -> tuple[str, list[str]]:
        if not options:
            return text, []
        known = {option.lower() for option in options}
        kept, unused = [], []
        for item in parse_list(text):
            option = item.partition("=")[0]
            if option.lower() in known:
                kept.append(item)
            else:
                self._refuse_typo(option, options, "option")
                unused.append(option)
        return ",".join(kept), unused

    def _refuse_typo(self, word: str, known: list[str], what: str) -> None:
        if word.lower() not in self._foreign and (meant := nearest(word, known, _TYPO_SIMILARITY)):
            raise ValueError(f"unknown {what} {word[:80]}; did you mean {meant}?")


def nearest(word: str, known: Iterable[str], similarity: float = 0.7) -> str:
    """The known word that is most like `word`, in any case; empty if none is near."""
    by_lower = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word.lower()[:80], by_lower, n=1, cutoff=similarity)
    return by_lower[matches[0]] if matches else ""


def override(earlier: Fields, later: Fields) -> Fields:
    """A later key also displaces an earlier one that says the same thing another way."""
    displaced = {name for pair in _ALTERNATIVES if pair & later.keys() for name in pair}
    return {name: value for name, value in earlier.items() if name not in displaced} | later
