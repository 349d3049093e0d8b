"""The kinds of value that keys take."""

import math
import re
from collections.abc import Callable

from ctld.model.jobs import NO_LIMIT, Amounts
from ctld.model.keys.table import Kind
from protocol import addresses, values

MAX_SETTING = 2**32 - 1

_NAME = re.compile(r"[\w@+][\w.@+$-]{0,127}")
_UNITS = "KMGTP"
_UNLIMITED = ("unlimited", "infinite", "-1")


def parse_name(text: str) -> str:
    """Names are printed in tables and joined into lists, so they hold no blank or separator."""
    if not _NAME.fullmatch(text):
        raise ValueError(
            f"{text[:80]!r} is not a name: use up to 128 letters, digits and any of . _ - @ +"
        )
    return text


def parse_scaled(text: str, most: int = MAX_SETTING) -> int:
    return values.parse_scaled(text, most)


def parse_factor(text: str) -> float:
    try:
        factor = float(text)
    except ValueError:
        factor = math.nan
    if not 0 <= factor <= MAX_SETTING:
        raise ValueError(f"{text[:80]!r} is not a number from 0 to {MAX_SETTING}")
    return factor


def _positive(text: str) -> int:
    if number := parse_scaled(text):
        return number
    raise ValueError("it must be at least 1")


def _megabytes(text: str) -> int:
    # To Slurm, 500k is 500 * 1024 of the key's own unit.
    scaled = text[-1:] in "kK" and text[:-1].isdigit()
    return parse_scaled(text) if scaled else values.parse_memory_mb(text)


def _unlimited_as(value: int, parse: Callable[[str], int]) -> Callable[[str], int]:
    return lambda text: value if text.lower() in _UNLIMITED else min(NO_LIMIT, parse(text))


def _duration_s(text: str) -> int:
    seconds = values.parse_duration_s(text)
    return NO_LIMIT if seconds is None else seconds


def _lifetime_s(text: str) -> int:
    if seconds := _duration_s(text):
        return seconds
    raise ValueError("it must be longer than 0")


def _show_duration(seconds: int) -> str:
    return values.format_duration(None if seconds == NO_LIMIT else seconds)


def choice[T](meanings: dict[str, T]) -> Kind:
    """One of some words, in any case. A value is shown by its first word."""
    by_lower = {word.lower(): meaning for word, meaning in meanings.items()}

    def parse(text: str) -> T:
        if text.lower() not in by_lower:
            raise ValueError(f"{text[:80]!r} is not one of {', '.join(filter(None, meanings))}")
        return by_lower[text.lower()]

    return Kind(parse, lambda value: next(w for w, each in meanings.items() if each == value))


def options[T](meanings: dict[str, T]) -> Kind:
    """Like `choice`, but a word that ctld lacks is reported as ignored, and means the first."""
    return choice(meanings | {"": next(iter(meanings.values()))})._replace(options=tuple(meanings))


def words(*choices: str) -> Kind:
    return choice({word: word for word in choices})


def show_list(names: tuple[str, ...]) -> str:
    return ",".join(names) or "(null)"


def _items(text: str) -> tuple[str, ...]:
    return () if text == "(null)" else tuple(dict.fromkeys(values.parse_list(text)))


def _access_list(text: str) -> tuple[str, ...]:
    return () if text.upper() == "ALL" else _items(text)


def _feature(text: str) -> str:
    if not text.isprintable() or re.search(r"[&|*()\[\] ]", text):
        raise ValueError(f"{text[:80]!r} could not be named in a constraint")
    return text


def _program(text: str) -> str:
    if text and not text.startswith("/"):
        raise ValueError(f"{text[:80]!r} is not an absolute path")
    return text


def _counted(text: str) -> Amounts:
    """`gpu:a100:4,scratch:800G,mesher`: names with counts, which default to 1."""
    amounts: dict[str, int] = {}
    for item in values.parse_list(re.sub(r"\((S:[\d,-]*|null)\)", "", text).lower()):
        parts = [part for part in re.split("[:*]", item) if part != "no_consume"]
        counted = len(parts) > 2 or (
            len(parts) == 2 and re.fullmatch(r"-?[\d.]*[kmgtp]?", parts[1])
        )
        count = parse_scaled(parts.pop(), 2**50) if counted else 1
        if not 0 < len(parts) <= 2:
            raise ValueError(f"{item[:80]!r} is not NAME, NAME:COUNT or NAME:TYPE:COUNT")
        name = ":".join(map(parse_name, parts))
        amounts[name] = amounts.get(name, 0) + count
    return tuple(sorted((name, count) for name, count in amounts.items() if count))


def _weights(text: str, separator: str) -> list[tuple[str, str]]:
    pairs = [item.rpartition(separator) for item in values.parse_list(text)]
    for name, _, weight in pairs:
        if not name:
            raise ValueError(f"{weight[:80]!r} is not NAME{separator}WEIGHT")
    return sorted({name: weight for name, _, weight in pairs}.items())


def _tres_name(name: str) -> str:
    return next(iter(values.parse_tres(f"{name}=0")))


def _signed_weight(text: str) -> int:
    return -parse_scaled(text[1:]) if text.startswith("-") else parse_scaled(text)


def _tres_weights(text: str) -> Amounts:
    return tuple((_tres_name(n), _signed_weight(w)) for n, w in _weights(text.lower(), "="))


def _feature_weights(text: str) -> Amounts:
    return tuple((_feature(n), _signed_weight(w)) for n, w in _weights(text, ":"))


def _billing_weight(name: str, text: str) -> float:
    """`Mem=0.25G` bills 0.25 for each GiB."""
    power = _UNITS.find(text[-1:].upper()) + 1 if text else 0
    if not power:
        return parse_factor(text)
    return parse_factor(text[:-1]) / 1024.0 ** (power - 2 if name == "mem" else power)


def _billing_weights(text: str) -> tuple[tuple[str, float], ...]:
    return tuple((_tres_name(n), _billing_weight(n, w)) for n, w in _weights(text.lower(), "="))


def _exit_codes(text: str) -> tuple[int, ...]:
    """`1-9,18`."""
    codes: set[int] = set()
    for item in _items(text):
        low, _, high = item.partition("-")
        first, last = parse_scaled(low, 255), parse_scaled(high or low, 255)
        if last < first:
            raise ValueError(f"the range {item} runs backwards")
        codes.update(range(first, last + 1))
    return tuple(sorted(codes))


def _show_pairs(separator: str) -> Callable[[Amounts], str]:
    return lambda pairs: show_list(tuple(f"{name}{separator}{value}" for name, value in pairs))


TEXT = Kind(str)
NAME = Kind(parse_name)
FEATURES = Kind(lambda text: tuple(map(_feature, _items(text))), show_list)
DENIED = Kind(lambda text: _items(text.lower()), show_list)
GROUPS = Kind(_access_list, lambda names: ",".join(names) or "ALL")
ACCOUNTS = Kind(lambda text: _access_list(text.lower()), GROUPS.show)
PROGRAM = Kind(_program, lambda path: path or "(null)")
ADDRESS = Kind(lambda text: text and str(addresses.parse_address(text)), PROGRAM.show)
HOSTS = Kind(lambda text: tuple(map(addresses.parse_host, values.parse_list(text))), show_list)
BOOLEAN = Kind(values.parse_boolean, lambda value: "YES" if value else "NO")
SWITCH = Kind(values.parse_boolean, lambda value: str(int(value)))
COUNT = Kind(parse_scaled)
POSITIVE = Kind(_positive)
CEILING = Kind(
    _unlimited_as(NO_LIMIT, parse_scaled), lambda n: "UNLIMITED" if n == NO_LIMIT else str(n)
)
MEGABYTES = Kind(_megabytes)
MEMORY_CEILING = Kind(_unlimited_as(0, _megabytes), lambda size: str(size or "UNLIMITED"))
SECONDS = Kind(_unlimited_as(NO_LIMIT, parse_scaled), "{} sec".format)
MINUTES = Kind(_duration_s, lambda s: "UNLIMITED" if s == NO_LIMIT else f"{s // 60} min")
DURATION = Kind(_duration_s, _show_duration)
LIFETIME = Kind(_lifetime_s, _show_duration)
DURATION_OR_NONE = Kind(_unlimited_as(0, _duration_s), _show_duration)
TIME_LIMIT = Kind(lambda text: values.parse_time_limit_s(text) or NO_LIMIT, _show_duration)
EXIT_CODES = Kind(_exit_codes, lambda codes: show_list(tuple(map(str, codes))))
COUNTED = Kind(_counted, _show_pairs(":"))
TRES_WEIGHTS = Kind(_tres_weights, _show_pairs("="))
FEATURE_WEIGHTS = Kind(_feature_weights, _show_pairs(":"))
BILLING_WEIGHTS = Kind(_billing_weights, _show_pairs("="))

_MODES = {"OFF": "OFF", "CANCEL": "CANCEL", "REQUEUE": "REQUEUE"}
PREEMPT_MODE = options(_MODES)
OWN_PREEMPT_MODE = options(_MODES | {"CLUSTER": "", "ON": ""})
