"""`scontrol create|update|delete partition`."""

from .. import connection
from ..running import Failure
from .records import only_name, parse_assignments
lazy from ..options import Values


def create(words: list[str], options: Values) -> int:
    return _set(words, "Error creating the partition", create=True)


def update(words: list[str], options: Values) -> int:
    return _set(words, "slurm_update error", create=False)


def delete(words: list[str], options: Values) -> int:
    try:
        connection.call("delete_partition", name=only_name("partition", words))
    except connection.Refused as refused:
        raise Failure(f"delete_partition {' '.join(words)}: {refused}", bare=True) from None
    return 0


def _set(words: list[str], trouble: str, create: bool) -> int:
    pairs = parse_assignments(words)
    names = [pair for pair in pairs if "partitionname".startswith(pair[0].lower())]
    if len(names) != 1:
        raise Failure("Name one partition, with PartitionName=NAME")
    settings = [pair for pair in pairs if pair not in names]
    if not (settings or create):
        raise Failure("No changes specified")
    try:
        connection.call("set_partition", name=names[0][1], settings=settings, create=create)
    except connection.Refused as refused:
        raise Failure(f"{trouble}: {refused}", bare=True) from None
    return 0
