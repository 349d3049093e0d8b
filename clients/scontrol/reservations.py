"""`scontrol create|update|delete|show reservation`."""

import time
lazy from typing import Any

from protocol.values import format_duration, parse_instant, parse_list

from .. import connection, display
from ..running import Failure, escape
from .records import only_name, parse_assignments, print_records
lazy from ..jsonout import print_json
lazy from ..options import Values


def create(words: list[str], options: Values) -> int:
    name = _set(words, "Error creating the reservation", create=True)
    print(f"Reservation created: {escape(name)}")
    return 0


def update(words: list[str], options: Values) -> int:
    _set(words, "Error updating the reservation", create=False)
    print("Reservation updated.")
    return 0


def delete(words: list[str], options: Values) -> int:
    try:
        connection.call("delete_reservation", name=only_name("reservation", words))
    except connection.Refused as refused:
        raise Failure(f"delete_reservation {' '.join(words)}: {refused}", bare=True) from None
    return 0


def show(words: list[str], options: Values) -> int:
    found = [each for each in connection.call("reservations") if not words or each["name"] in words]
    if "json" in options:
        print_json(reservations=list(map(_as_json, found)))
    elif found:
        print_records(map(_lines, found), options)
    elif words:
        print(escape(f"Reservation {words[0]} not found"))
    else:
        print("No reservations in the system")
    return int(bool(words) and not found)


def _set(words: list[str], trouble: str, create: bool) -> str:
    name, settings = "", []
    try:
        for key, text in parse_assignments(words):
            if "reservationname".startswith(key.lower()) or key.lower() == "name":
                name = text
            else:
                settings.append((key, _resolve(key.lower(), text)))
        return str(connection.call("set_reservation", name=name, settings=settings, create=create))
    except (connection.Refused, ValueError) as error:
        raise Failure(f"{trouble}: {error}", bare=True) from None


def _resolve(key: str, text: str) -> str:
    """Settles what depends on this host: its time zone and its users."""
    if "starttime".startswith(key) or "endtime".startswith(key):
        return str(parse_instant(text, time.time()))
    if "users".startswith(key.rstrip("+")):
        for name in display.unknown_users([each.lstrip("-") for each in parse_list(text)]):
            raise ValueError(f"Invalid user id: there is no user {name[:80]}")
        return ",".join(display.parse_users(text))
    return text


def _lines(each: dict[str, Any]) -> list[str]:
    users, accounts = (display.or_null(",".join(each[key])) for key in ("users", "accounts"))
    return [
        f"ReservationName={each['name']} StartTime={display.instant(each['starts_at'])}"
        f" EndTime={display.instant(each['ends_at'])}"
        f" Duration={format_duration(each['ends_at'] - each['starts_at'])}",
        f"Nodes={each['nodes']} NodeCnt={each['node_count']} CoreCnt={each['cpus']}"
        f" Features={display.or_null(each['features'])}"
        f" PartitionName={display.or_null(each['partition'])} Flags={','.join(each['flags'])}",
        f"TRES=cpu={each['cpus']}",
        f"Users={users} Groups=(null) Accounts={accounts} Licenses=(null)"
        f" State={'ACTIVE' if each['active'] else 'INACTIVE'} BurstBuffer=(null) Watts=n/a",
        "MaxStartDelay=(null)",
    ]


def _as_json(each: dict[str, Any]) -> dict[str, object]:
    return {
        **{key: each[key] for key in ("name", "node_count", "flags", "features", "partition")},
        **{key: ",".join(each[key]) for key in ("users", "accounts")},
        "node_list": each["nodes"],
        "core_count": each["cpus"],
        "start_time": int(each["starts_at"]),
        "end_time": int(each["ends_at"]),
    }
