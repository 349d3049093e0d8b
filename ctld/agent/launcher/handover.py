"""What a launcher with no living task leaves for the next, so that it need not stay running.

A launcher that finds nothing cannot know what ran before it, and takes a new incarnation.
"""

import os

from ctld.agent.launcher import orders
from ctld.agent.launcher.parent import Held

_FILE = "handover"


def new_incarnation() -> str:
    return os.urandom(8).hex()


def leave(incarnation: str, held: dict[orders.RunId, Held]) -> None:
    messages: list[orders.Message] = [orders.Inventory(incarnation, (_boot_id(),))]
    for run, kept in held.items():
        messages += [orders.Keep(run, kept.memo, ()), *kept.exits.values()]
    replace_durably(_FILE, orders.pack(messages))


def take() -> tuple[str, dict[orders.RunId, Held]]:
    try:
        with open(_FILE, "rb") as file:
            head, *messages = orders.Reader().feed(file.read())
    except FileNotFoundError, ValueError:
        return new_incarnation(), {}
    # Were the file to come back after a crash, runs started since would seem never to have begun.
    os.unlink(_FILE)
    _sync_folder_of(_FILE)
    held: dict[orders.RunId, Held] = {}
    for message in messages:
        if isinstance(message, orders.Keep):
            held[message.run] = Held()
            held[message.run].memo = message.memo
        elif isinstance(message, orders.Exited):
            held[message.run].exits[message.task] = message
    assert isinstance(head, orders.Inventory)
    if head.memos == (_boot_id(),) or not held:
        return head.incarnation, held
    # Memos count time from the boot, so only runs that have an exit to report are of any use.
    return new_incarnation(), {run: kept for run, kept in held.items() if kept.exits}


def replace_durably(path: str, content: bytes) -> None:
    """Only this user can read the file."""
    with open(os.open(f"{path}.new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    os.replace(f"{path}.new", path)
    _sync_folder_of(path)


def _sync_folder_of(path: str) -> None:
    folder = os.open(os.path.dirname(path) or ".", os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _boot_id() -> bytes:
    with open("/proc/sys/kernel/random/boot_id", "rb") as file:
        return file.read()
