"""Slurm's syntax for counts, durations, instants, memory, TRES and signals.

Every parser raises ValueError with a message that names the text and says what would do.
"""

import time
lazy from collections.abc import Iterable, Mapping

MAX_COUNT = 2**53  # Exact as a float, and well inside what msgpack and SQLite hold.
MAX_DURATION_S = 2**31 - 1
NO_LIMIT = MAX_DURATION_S  # How a time limit of UNLIMITED crosses the socket.
MAIL_TYPES = (
    *("NONE", "BEGIN", "END", "FAIL", "REQUEUE", "ALL", "INVALID_DEPEND", "STAGE_OUT"),
    *("TIME_LIMIT", "TIME_LIMIT_90", "TIME_LIMIT_80", "TIME_LIMIT_50", "ARRAY_TASKS"),
)

_DAY_S = 86400
_UNLIMITED_WORDS = ("unlimited", "infinite", "-1")
_UNIT_SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": _DAY_S, "weeks": 7 * _DAY_S}
_NAMED_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_NAMED_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_SIZE_UNITS = "KMGTP"


def is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 18


def parse_count(text: str) -> int:
    """A whole number, zero or more."""
    if not is_number(text) or int(text) > MAX_COUNT:
        raise ValueError(f"{text[:80]!r} is not a whole number from 0 to 2^53")
    return int(text)


def parse_scaled(text: str, most: int = MAX_COUNT) -> int:
    """A whole number. A suffix such as K or G multiplies it by a power of 1024."""
    power = _SIZE_UNITS.find(text[-1:].upper()) + 1 if text[1:] else 0
    digits = text[:-1] if power else text
    if not is_number(digits) or int(digits) << 10 * power > most:
        bound = "2^53" if most == MAX_COUNT else most
        raise ValueError(f"{text[:80]!r} is not a whole number from 0 to {bound}")
    return int(digits) << 10 * power


def parse_integer(text: str) -> int:
    """A whole number with an optional sign."""
    try:
        return -parse_count(text[1:]) if text[:1] == "-" else parse_count(text.removeprefix("+"))
    except ValueError:
        raise ValueError(f"{text[:80]!r} is not a whole number") from None


def parse_boolean(text: str) -> bool:
    word = text.lower()
    if word not in ("yes", "y", "true", "on", "1", "no", "n", "false", "off", "0"):
        raise ValueError(f"{text[:80]!r} is neither yes nor no")
    return word in ("yes", "y", "true", "on", "1")


def parse_list(text: str) -> list[str]:
    """Words between commas."""
    return [word for part in text.split(",") if (word := part.strip())]


def spelled_out(word: str, known: Iterable[str]) -> str:
    """The name that `word` spells in any case, else the first that it abbreviates, else none."""
    word = word.lower()
    begun = [name for name in known if word and name.lower().startswith(word)]
    return next((name for name in begun if len(name) == len(word)), begun[0] if begun else "")


def parse_duration_s(text: str) -> int | None:
    """M, M:S, H:M:S, D-H, D-H:M or D-H:M:S in seconds; None for UNLIMITED."""
    if text.lower() in _UNLIMITED_WORDS:
        return None
    days, dash, clock = text.rpartition("-")
    parts = clock.split(":")
    if len(parts) > 3 or not all(map(is_number, [*parts, days] if dash else parts)):
        raise ValueError(
            f"{text[:80]!r} is not a duration: use minutes, H:MM:SS, D-H or D-H:MM:SS, such as"
            " 120 or 2:00:00 for two hours"
        )
    units = (3600, 60, 1) if dash or len(parts) == 3 else (60, 1)
    seconds = int(days or 0) * _DAY_S + sum(int(n) * s for n, s in zip(parts, units, strict=False))
    if seconds > MAX_DURATION_S:
        raise ValueError(f"{text!r} is longer than 68 years: use UNLIMITED")
    return seconds


def parse_time_limit_s(text: str) -> int | None:
    """A duration rounded up to whole minutes; None for UNLIMITED, which 0 also means."""
    seconds = parse_duration_s(text)
    return -(-seconds // 60) * 60 if seconds else None


def format_duration(seconds: float | None) -> str:
    """[D-]HH:MM:SS, as scontrol and sacct print it."""
    if seconds is None:
        return "UNLIMITED"
    days, rest = divmod(int(seconds), _DAY_S)
    clock = f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
    return f"{days}-{clock}" if days else clock


def format_short_duration(seconds: float | None) -> str:
    """[[D-]H:]M:SS, as squeue and sinfo print it."""
    text = format_duration(seconds)
    if seconds is None or seconds >= _DAY_S:
        return text
    return text.removeprefix("00:").removeprefix("0")


def parse_instant(text: str, now: float, lean: int = 1) -> int:
    """A local date, time of day, `now+3hours` or word such as `noon`, in seconds since 1970.

    A bare time of day is the next such moment, today's or the last, as `lean` is 1, 0 or -1.
    """
    try:
        instant = _parse_instant(text.strip().lower(), int(now), lean)
        if not 0 <= instant < 2**37:
            raise ValueError
    except ValueError, OverflowError:
        raise ValueError(
            f"{text[:80]!r} is not a time: use YYYY-MM-DD[THH:MM[:SS]], HH:MM, now+2hours,"
            " tomorrow or midnight"
        ) from None
    return instant


def _parse_instant(text: str, now: int, lean: int) -> int:
    if text.startswith("now"):
        return now + _parse_offset_s(text[3:].replace(" ", ""))
    today = time.localtime(now)
    date: tuple[int, int, int] | None = None
    clock: tuple[int, int, int] | None = None
    for word in _instant_words(text):
        if clock is None and (word in _NAMED_HOURS or ":" in word or word.endswith(("am", "pm"))):
            clock = _parse_clock(word)
        elif date is None:
            date = _parse_date(word, today)
        else:
            raise ValueError
    if date is not None:
        return _local_instant(date, clock or (0, 0, 0))
    if clock is None:
        raise ValueError
    instant = _local_instant(today[:3], clock)
    if (instant - now) * lean >= 0:
        return instant
    return _local_instant(_parse_date("tomorrow" if lean > 0 else "yesterday", today), clock)


def _instant_words(text: str) -> list[str]:
    text = text.replace(" am", "am").replace(" pm", "pm")
    if text[:1].isdigit() and ":" in text and " " not in text:
        date, _, clock = text.partition("t")
        if "/" in date:
            date, _, clock = text.partition("-")
        text = f"{date} {clock}"
    elif text[10:11] == "t" and is_number(text[11:]):
        text = f"{text[:10]} {text[11:]}:00"
    return text.split()


def _parse_offset_s(text: str) -> int:
    if not text:
        return 0
    number = text.rstrip("abcdefghijklmnopqrstuvwxyz")
    unit = text[len(number) :]
    for name, seconds in _UNIT_SECONDS.items():
        if text[0] in "+-" and name.startswith(unit):
            return parse_integer(number) * seconds
    raise ValueError


def _parse_clock(word: str) -> tuple[int, int, int]:
    if word in _NAMED_HOURS:
        return _NAMED_HOURS[word], 0, 0
    half = word[-2:] if word.endswith(("am", "pm")) else ""
    parts = [parse_count(part) for part in word.removesuffix(half).split(":")]
    hour, minute, second = parts + [0] * (3 - len(parts))
    if hour > (12 if half else 23) or minute > 59 or second > 59:
        raise ValueError
    return (hour % 12 + 12 * (half == "pm") if half else hour), minute, second


def _parse_date(word: str, today: time.struct_time) -> tuple[int, int, int]:
    if word in _NAMED_DAYS:
        return today.tm_year, today.tm_mon, today.tm_mday + _NAMED_DAYS[word]
    if "-" in word:
        year, month, day = map(parse_count, word.split("-"))
    else:
        pairs = [word[start : start + 2] for start in range(0, len(word), 2)]
        parts = pairs if is_number(word) else word.replace(".", "/").split("/")
        month, day, year = map(parse_count, [*parts, str(today.tm_year)][: max(3, len(parts))])
    date = (year + 2000 if year < 100 else year, month, day)
    if time.localtime(_local_instant(date, (12, 0, 0)))[:3] != date:
        raise ValueError
    return date


def _local_instant(date: tuple[int, int, int], clock: tuple[int, int, int]) -> int:
    return int(time.mktime((*date, *clock, 0, 0, -1)))


def format_instant(instant: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(instant))


def parse_memory_mb(text: str) -> int:
    """A size such as 500, 4G, 6gb or 1.5GiB, rounded up to MiB, which is the default unit."""
    number = text.rstrip("KMGTPIBkmgtpib")
    unit = text[len(number) :].upper()
    whole, _, fraction = number.strip().partition(".")
    known_unit = not unit or (unit[0] in _SIZE_UNITS and unit[1:] in ("", "B", "IB"))
    if not known_unit or not is_number(whole + fraction):
        raise ValueError(f"{text[:80]!r} is not a size: use a number with K, M, G or T, such as 4G")
    scaled_kb = int(whole + fraction) << 10 * _SIZE_UNITS.index(unit[:1] or "M")
    size_mb: int = -(-scaled_kb // (1024 * 10 ** len(fraction)))
    if size_mb > 2**40:
        raise ValueError(f"{text!r} is larger than 1024P")
    return size_mb


def format_memory(size_mb: int) -> str:
    """In the largest unit that shows it exactly, to a half: 2500M, 4G, 1.50G."""
    if size_mb == 0:
        return "0"
    size, unit = float(size_mb), 1
    while size >= 1024 and size % 512 == 0 and unit < len(_SIZE_UNITS) - 1:
        size, unit = size / 1024, unit + 1
    return f"{size:.0f}{_SIZE_UNITS[unit]}" if size % 1 == 0 else f"{size:.2f}{_SIZE_UNITS[unit]}"


def parse_tres(text: str) -> dict[str, int]:
    """`cpu=4,mem=1G,gres/gpu=2` by lower-case name, memory in MiB. -1, "no limit", is kept."""
    amounts = {}
    for item in parse_list(text):
        name, equals, amount = (part.strip() for part in item.lower().partition("="))
        kind, slash, detail = name.partition("/")
        is_known = bool(detail) if kind in ("gres", "license") else not slash
        if not equals or not is_known or kind not in _TRES_KINDS:
            raise ValueError(
                f"{item[:80]!r} is not a TRES amount: use cpu=N, mem=SIZE, node=N, billing=N,"
                " gres/NAME=N or license/NAME=N"
            )
        parse = parse_memory_mb if name == "mem" else parse_scaled
        amounts[name] = -1 if amount == "-1" else parse(amount)
    return amounts


_TRES_KINDS = ("cpu", "mem", "energy", "node", "billing", "gres", "license")


def format_tres(amounts: Mapping[str, int]) -> str:
    """In the order given."""
    return ",".join(
        f"{name}={format_memory(amount) if name == 'mem' else amount}"
        for name, amount in amounts.items()
    )


def parse_signal(text: str) -> int:
    """A number, or a name with or without SIG, in any case."""
    import _signal  # type: ignore[import-not-found]  # `signal` would import enum.

    name = "SIG" + text.upper().removeprefix("SIG")
    number = int(text) if is_number(text) else getattr(_signal, name, 0)
    if not 0 < number < _signal.NSIG or "_" in name:
        raise ValueError(f"{text[:80]!r} is not a signal")
    return number
