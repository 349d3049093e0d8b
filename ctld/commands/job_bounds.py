"""The stated bounds on what a job may carry, and checks that need no knowledge of the cluster.

Whatever would fail only at launch, such as a NUL in an argument, is refused here instead.
"""

import functools
from collections.abc import Iterable
from typing import Any

from ctld.commands.registry import Refusal
from ctld.model.jobs import NO_LIMIT, UNSET, Amounts, Options, Shape, Terms
from protocol.values import MAIL_TYPES

MIB = 1024 * 1024
MAX_SCRIPT_BYTES = 4 * MIB
MAX_ENVIRONMENT_BYTES = MIB
MAX_ARGUMENT_BYTES = MIB // 2  # With the environment, inside the 2 MiB that execve allows.
MAX_STRING_BYTES = 128 * 1024 - 1  # The kernel's bound on one variable or argument.
MAX_PATH_BYTES = 4095
MAX_NAME_LENGTH = 1024
MAX_TEXT_LENGTH = 65_536  # A comment, a constraint or a host list.
MAX_LIST_LENGTH = 255
MAX_NICE = 2**31 - 3
MAX_INSTANT = 2**37
MAX_GRES = 2**50  # Some are counted in bytes.

_COUNT = (0, NO_LIMIT)
_MEMORY = (UNSET, 2**40)
_RANGES: dict[str, tuple[int, int]] = {
    "mem_per_node": _MEMORY,
    "mem_per_cpu": _MEMORY,
    "mem_per_gpu": _MEMORY,
    "limit_s": (UNSET, NO_LIMIT),
    "min_limit_s": (UNSET, NO_LIMIT),
    "nice": (-MAX_NICE, MAX_NICE),
    "priority": (UNSET, 2**32 - 1),
    "warning_signal": (0, 64),
    "warning_lead_s": (0, 65535),
    "deadline": (0, MAX_INSTANT),
    "begin_at": (0, MAX_INSTANT),
    "umask": (0, 0o777),
}
_RANGES |= dict.fromkeys(("gres_per_node", "gres_per_task", "gres_per_job"), (0, MAX_GRES))
# What users call each field, where that is not its name as an option.
_CALLED = {
    "min_nodes": "--nodes",
    "max_nodes": "--nodes",
    "tasks": "--ntasks",
    "tasks_per_node": "--ntasks-per-node",
    "min_cpus_per_node": "--mincpus",
    "mem_per_node": "--mem",
    "gres_per_node": "--gres",
    "gres_per_task": "--gpus-per-task",
    "gres_per_job": "--gpus",
    "name": "--job-name",
    "partitions": "--partition",
    "reservations": "--reservation",
    "limit_s": "--time",
    "min_limit_s": "--time-min",
    "begin_at": "--begin",
    "warning_signal": "the signal of --signal",
    "warning_lead_s": "the time of --signal",
    "mail_types": "--mail-type",
    "work_dir": "the working directory",
    "submit_dir": "the current directory",
    "argument": "an argument",
    "umask": "the umask",
}
_LONG_TEXTS = ("comment", "constraint", "prefer", "nodelist", "exclude")


def invalid(cause: str) -> Refusal:
    return Refusal(cause, "invalid")


def too_large(what: str, size: int, limit: int, unit: str = "bytes") -> Refusal:
    return Refusal(f"{what} has {size} {unit}, over the limit of {limit}", "too_large")


def check_value(field: str, value: Any) -> None:
    """Hold one field of a job to the bounds of its name and type."""
    if isinstance(value, str):
        limit = MAX_TEXT_LENGTH if field in _LONG_TEXTS else MAX_NAME_LENGTH
        _check_string(field, len(value), limit, "\0" in value)
    elif isinstance(value, bytes):
        _check_string(field, len(value), MAX_PATH_BYTES, 0 in value)
    elif isinstance(value, tuple):
        if len(value) > MAX_LIST_LENGTH:
            raise too_large(_called(field), len(value), MAX_LIST_LENGTH, "items")
        for item in value:
            check_value(field, item)
    else:
        lowest, highest = _RANGES.get(field, _COUNT)
        if not lowest <= value <= highest:
            raise invalid(
                f"{_called(field)} must be from {max(lowest, 0) if lowest == UNSET else lowest}"
                f" to {highest}, not {value}"
            )


def _called(field: str) -> str:
    return _CALLED.get(field) or f"--{field.replace('_', '-')}"


def _check_string(field: str, size: int, limit: int, has_nul: bool) -> None:
    if size > limit:
        raise too_large(_called(field), size, limit, "characters")
    if has_nul:
        raise invalid(f"{_called(field)} contains a NUL character")


def _check_fields(row: Shape | Terms | Options) -> None:
    for (field, default), value in zip(row._field_defaults.items(), row, strict=True):
        if value != default:
            check_value(field, value)


@functools.lru_cache(1024)
def tidy_shape(shape: Shape) -> Shape:
    """The shape in the one form that equal requests share."""
    _check_fields(shape)
    if (shape.mem_per_node, shape.mem_per_cpu, shape.mem_per_gpu).count(UNSET) < 2:
        raise invalid("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive")
    if shape.max_nodes and shape.max_nodes < shape.min_nodes:
        raise invalid(f"the node range {shape.min_nodes}-{shape.max_nodes} runs backwards")
    if not (shape.gres_per_node or shape.gres_per_task or shape.gres_per_job or shape.licenses):
        return shape
    return shape._replace(
        gres_per_node=_tidy_amounts(shape.gres_per_node),
        gres_per_task=_tidy_amounts(shape.gres_per_task),
        gres_per_job=_tidy_amounts(shape.gres_per_job),
        licenses=_tidy_amounts(shape.licenses),
    )


def _tidy_amounts(amounts: Amounts) -> Amounts:
    totals: dict[str, int] = {}
    for name, count in amounts:
        totals[name.lower()] = totals.get(name.lower(), 0) + count
    return tuple(sorted(each for each in totals.items() if each[1]))


@functools.lru_cache(1024)
def check_terms(terms: Terms) -> None:
    _check_fields(terms)
    if 0 in (terms.limit_s, terms.min_limit_s):
        raise invalid("a time limit must be at least one second")
    if UNSET < terms.limit_s < terms.min_limit_s:
        raise invalid("--time-min is longer than --time")


def check_options(options: Options) -> None:
    _check_fields(options)
    if unknown := set(options.mail_types).difference(MAIL_TYPES):
        raise invalid(f"{min(unknown)!r} is not a mail type: use {', '.join(sorted(MAIL_TYPES))}")
    address = options.mail_user
    if not address.isprintable() or any(
        each.strip()[:1] in ("-", "|", "/") for each in address.split(",")
    ):
        raise invalid(f"{address!r} is not a mail address")


def check_directory(field: str, path: bytes) -> None:
    check_value(field, path)
    if not path.startswith(b"/"):
        raise invalid(f"{_called(field)} must be an absolute path")


def check_script(script: bytes) -> None:
    if len(script) > MAX_SCRIPT_BYTES:
        raise too_large("the batch script", len(script), MAX_SCRIPT_BYTES)
    if not script.startswith(b"#!"):
        raise invalid("the batch script does not start with #! and the path to an interpreter")
    if 0 in script:
        raise invalid("the batch script contains a NUL character")


def check_environment(blob: bytes) -> None:
    if len(blob) > MAX_ENVIRONMENT_BYTES:
        refusal = too_large("the environment", len(blob), MAX_ENVIRONMENT_BYTES)
        raise Refusal(f"{refusal}: pass less with --export", refusal.code)
    *entries, rest = blob.split(b"\0")
    if rest or any(entry.find(b"=") < 1 for entry in entries):
        raise invalid("the environment has an entry that is not NAME=value")
    longest = max(entries, key=len, default=b"")
    if len(longest) > MAX_STRING_BYTES:
        name = longest.partition(b"=")[0][:80].decode(errors="backslashreplace")
        raise too_large(f"the variable {name}", len(longest), MAX_STRING_BYTES)


def check_arguments(arguments: Iterable[bytes]) -> None:
    total = 0
    for argument in arguments:
        _check_string("argument", len(argument), MAX_STRING_BYTES, 0 in argument)
        total += len(argument) + 9  # Its NUL and its pointer.
    if total > MAX_ARGUMENT_BYTES:
        raise too_large("the argument list", total, MAX_ARGUMENT_BYTES)
