"""Instants inside sentences. The controller marks them, and the reader's time zone spells them."""

lazy from collections.abc import Callable

from .values import is_number

_MARK = "\0"  # No job's name or comment can hold it.


def marked(instant: float) -> str:
    return f"{_MARK}{int(instant)}{_MARK}"


def spelled(text: str, spell: Callable[[float], str]) -> str:
    parts = text.split(_MARK)
    parts[1::2] = [
        spell(int(part)) if is_number(part) and len(part) < 13 else part for part in parts[1::2]
    ]
    return "".join(parts)
