"""What `ctld replay --verify` does."""

from pathlib import Path

from ctld.cli.stored import ask_controller
lazy from ctld.log.checking import Live, verify
lazy from ctld.log.opening import open_reader
lazy from ctld.policy.wording import plural


def verify_folder(folder: Path) -> str:
    """Says what was compared. Raises `LogError` at the first difference."""
    with open_reader(folder) as reader:
        live = next((Live(*reply) for reply in ask_controller(folder, "digest")), None)
        found = verify(reader, live)
    events = plural(found.last_seq - found.first_seq + 1, "event")
    start = f" after the pruned {found.first_seq - 1}" if found.first_seq > 1 else ""
    derived = (
        f"{plural(found.snapshots, 'snapshot')}, {plural(found.finished, 'accounting record')}"
    )
    controller = " and the running controller" if live else "; no controller runs here"
    return f"OK: verified {events}{start} against {derived}{controller}"
