"""The file of --multi-prog: on each line, ranks, a program and its arguments."""

import os
import shlex

from protocol.values import parse_count

from ..job_values import read_file
from ..running import Failure
from ..scripts import plain_text


def commands_by_rank(path: str, extra: list[str], task_count: int) -> list[list[str]]:
    """`%t` stands for the rank, and `%o` for its place among those of its line."""
    commands: dict[int, list[str]] = {}
    text = os.fsdecode(plain_text(read_file(path))).replace("\\\n", " ")
    for line in text.split("\n"):
        try:
            ranks, *command = shlex.split(line, comments=True) or ["*", ""]
            if not command:
                raise ValueError("it names no program")
            unset = [r for r in _ranks(ranks, task_count) if r not in commands and command[0]]
        except ValueError as error:
            raise Failure(f"{path}: cannot use the line {line.strip()[:80]!r}: {error}") from None
        for offset, rank in enumerate(unset):
            words = (word.replace("%t", str(rank)).replace("%o", str(offset)) for word in command)
            commands[rank] = [*words, *extra]
    if missing := set(range(task_count)) - commands.keys():
        raise Failure(f"{path} names no program for task {min(missing)}")
    return [commands[rank] for rank in range(task_count)]


def _ranks(text: str, task_count: int) -> list[int]:
    if text == "*":
        return list(range(task_count))
    ranks: list[int] = []
    for item in text.split(","):
        low, dash, high = item.partition("-")
        first, last = parse_count(low), parse_count(high if dash else low)
        if not first <= last < task_count:
            raise ValueError(f"{item} is not among the ranks, which are 0 to {task_count - 1}")
        ranks += range(first, last + 1)
    return ranks
