"""One table of options serves a command's arguments, directives, variables and --help.

The syntax is that of getopt_long: clusters of short options, `--name=value` or `--name value`,
and any unambiguous abbreviation of a long name.
"""

lazy import difflib
lazy from collections.abc import Callable, Iterable, Mapping, Sequence
lazy from typing import Any

from protocol.values import parse_list, spelled_out

from .running import Failure
lazy from . import helptext

type Values = dict[str, Any]


class Option:
    """One row of a command's table.

    names      "t time", "jobs job": a one-letter name is short; the first long one is the main one.
    value      Its placeholder in --help: "" for a flag, in brackets if it may be left out.
               Braces stand for brackets round a part that may be left out at its start.
    parse      Text to value; it raises ValueError with the cause.
    key        Where the value goes: by default the main name, with underscores.
    const      The value of a flag, or of an option whose value was left out.
    adds       Repeats are joined with `+` (lists, or counts of a flag) instead of the last winning.
    variables  Environment variables that set it, separated by blanks. One that starts with an
               underscore takes the parser's prefix, as SBATCH_ACCOUNT and SALLOC_ACCOUNT do.
    """

    __slots__ = ("adds", "const", "help", "key", "name", "names", "parse", "value", "variables")

    def __init__(
        self,
        names: str,
        value: str,
        help: str,
        parse: Callable[[str], object] = str,
        *,
        key: str = "",
        const: object = True,
        adds: bool = False,
        variables: str = "",
    ) -> None:
        self.names = names.split()
        self.name = self.names[1 if len(self.names[0]) == 1 < len(self.names) else 0]
        self.value = value
        self.help = help
        self.parse = parse
        self.key = key or self.name.replace("-", "_")
        self.const = const
        self.adds = adds
        self.variables = variables

    def store(self, text: str | None, values: Values) -> None:
        """Raises ValueError if `text` is not a value of this option."""
        value = self.const if text is None else self.parse(text)
        values[self.key] = values[self.key] + value if self.adds and self.key in values else value


class Ignored(Option):
    """A Slurm option that changes nothing here."""

    def __init__(self, names: str, value: str = "", variables: str = "") -> None:
        super().__init__(names, value, "", variables=variables)


class Unsupported(Option):
    """A Slurm option that is refused, since ignoring it would change what the user gets."""

    __slots__ = ("reason",)

    def __init__(self, names: str, value: str, reason: str, variables: str = "") -> None:
        super().__init__(names, value, "", variables=variables)
        self.reason = reason


HELP = Option("help", "", "show this help")
USAGE = Option("usage", "", "show a short usage message")
VERSION = Option("V version", "", "show the version")
JSON = Option("json", "", "print JSON, with Slurm's key names")
CLUSTERS = Option(
    "M clusters cluster",
    "NAME",
    "refuse unless this is the cluster's name",
    parse_list,
    variables="_CLUSTERS SLURM_CLUSTERS",
)


class Parser:
    """A command's options. --help, --usage and --version come with every one.

    With `stops_at_operand`, all that follows the first operand belongs to that operand.
    An option replaces an earlier one of the same main name.
    """

    def __init__(
        self,
        command: str,
        usage: str,
        options: Iterable[Option],
        *,
        epilogue: str | Callable[[], str] = "",
        stops_at_operand: bool = False,
        error_status: int = 1,
        variable_prefix: str = "",
    ) -> None:
        self.command = command
        self.usage = usage
        self.options = [*{each.name: each for each in options}.values(), HELP, USAGE, VERSION]
        self.variable_prefix = variable_prefix or command.upper()
        self.epilogue = epilogue
        self.stops_at_operand = stops_at_operand
        self.error_status = error_status
        self._by_name = {name: option for option in self.options for name in option.names}
        self._by_name.setdefault("h", HELP)

    def parse(self, words: Sequence[str], into: Values | None = None) -> tuple[Values, list[str]]:
        """The options' values by key, for those given, and the operands."""
        values = {} if into is None else into
        operands: list[str] = []
        rest = list(reversed(words))
        while rest:
            word = rest.pop()
            if word == "--":
                break
            if word.startswith("--"):
                self._take_long(word, rest, values)
            elif word.startswith("-") and word != "-":
                self._take_short(word, rest, values)
            else:
                operands.append(word)
                if self.stops_at_operand:
                    break
        return values, operands + rest[::-1]

    def parse_variables(self, environment: Mapping[str, str]) -> Values:
        """A flag's variable turns it on if it is empty, `yes` or a number other than 0."""
        values: Values = {}
        for option in self.options:
            for variable in self.variables_of(option):
                text = environment.get(variable)
                if text is None:
                    continue
                if option.value and (text or option.value[0] == "["):
                    self._store(option, text or None, values, source=f" in {variable}")
                elif not option.value and (text.lower() in ("", "yes") or _is_nonzero(text)):
                    self._store(option, None, values)
        return values

    def variables_of(self, option: Option) -> list[str]:
        prefix = self.variable_prefix
        return [prefix + name if name[0] == "_" else name for name in option.variables.split()]

    def parse_all(self, words: Sequence[str], environment: Mapping[str, str]) -> Values:
        """For a command with no operands: its variables, overridden by its arguments."""
        values, operands = self.parse(words)
        if operands:
            raise self.misuse(f"unrecognized argument '{operands[0]}'")
        return self.parse_variables(environment) | values

    def misuse(self, problem: str) -> Failure:
        advice = f'Try "{self.command} --help" for more information'
        return Failure(f"{self.command}: {problem}\n{advice}", self.error_status, bare=True)

    def _take_long(self, word: str, rest: list[str], values: Values) -> None:
        name, equals, attached = word[2:].partition("=")
        option = self._find_long(name, word)
        if equals and not option.value:
            raise self.misuse(f"option '--{option.name}' doesn't allow an argument")
        text = attached if equals else None
        if text is None and option.value[:1] not in ("", "["):
            if not rest:
                raise self.misuse(f"option '--{option.name}' requires an argument")
            text = rest.pop()
        self._store(option, text, values)

    def _take_short(self, word: str, rest: list[str], values: Values) -> None:
        for position, letter in enumerate(word[1:], 2):
            option = self._by_name.get(letter)
            if option is None:
                raise self.misuse(f"invalid option -- '{letter}'")
            if not option.value:
                self._store(option, None, values)
                continue
            text = word[position:] or None
            if text is None and option.value[0] != "[":
                if not rest:
                    raise self.misuse(f"option requires an argument -- '{letter}'")
                text = rest.pop()
            self._store(option, text, values)
            return

    def _find_long(self, name: str, word: str) -> Option:
        if len(name) > 1 and name in self._by_name:
            return self._by_name[name]
        long_names = [known for known in self._by_name if len(known) > 1]
        matches = {self._by_name[known]: known for known in long_names if known.startswith(name)}
        if len(matches) == 1:
            return next(iter(matches))
        if matches and name:
            choices = " ".join(f"'--{known}'" for known in matches.values())
            raise self.misuse(f"option '{word}' is ambiguous; possibilities: {choices}")
        hint = suggestion(name, long_names, prefix="--")
        raise self.misuse(f"unrecognized option '{word}'{hint}")

    def _store(self, option: Option, text: str | None, values: Values, source: str = "") -> None:
        if option in (HELP, USAGE, VERSION):
            print(helptext.answer(self, option.name))
            raise SystemExit(0)
        if isinstance(option, Unsupported):
            message = f"--{option.name}{source} is not supported: {option.reason}"
            raise Failure(message, self.error_status)
        try:
            option.store(text, values)
        except ValueError as error:
            message = f"Invalid --{option.name} specification{source}: {error}"
            raise Failure(message, self.error_status) from None


def suggestion(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A clause to end an error with, naming the nearest known word; empty if none is near."""
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower()[:80], by_lower, n=1, cutoff=0.7)
    return f"; did you mean '{prefix}{by_lower[nearest[0]]}'?" if nearest else ""


def match_word(word: str, known: Iterable[str], what: str) -> str:
    """As `spelled_out`, but it raises ValueError, which calls the word a `what`."""
    names = list(known)
    if found := spelled_out(word, names):
        return found
    raise ValueError(f"unknown {what} '{word[:80]}'{suggestion(word, names)}")


def _is_nonzero(text: str) -> bool:
    return text.isdigit() and bool(text.strip("0"))
