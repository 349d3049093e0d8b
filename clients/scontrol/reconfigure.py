"""`scontrol reconfigure`."""

from .. import connection
from ..running import Failure, warn
lazy from ..options import Values


def reconfigure(words: list[str], options: Values) -> int:
    if words:
        raise Failure("reconfigure takes no arguments: it reads the controller's own file again")
    try:
        ignored = connection.call("reconfigure")
    except connection.Refused as refused:
        raise Failure(f"{refused}\nThe configuration in force has not changed.") from None
    for note in () if "quiet" in options else ignored:
        warn(f"{note} is ignored")
    return 0
