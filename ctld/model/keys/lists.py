"""Lists of names and of nodes, and changing them with `Key=a,b`, `Key+=a` or `Key-=b`."""

from collections.abc import Callable, Iterable, Mapping

from protocol import hostlist
from protocol.values import parse_list


def is_relative(sign: str, text: str) -> bool:
    """`Key=+a,-b` adds and removes, as `+=` and `-=` do."""
    return bool(sign) or text.startswith(("+", "-"))


def edit_list(
    present: Iterable[str], sign: str, text: str, parse: Callable[[str], str]
) -> tuple[str, ...]:
    names = set(present) if is_relative(sign, text) else set()
    for item in parse_list(text):
        name = parse(item.lstrip("+-"))
        if sign == "-" or item.startswith("-"):
            names.discard(name)
        else:
            names.add(name)
    return tuple(sorted(names))


def resolve_nodes(
    text: str, position: Mapping[str, int], sets: Mapping[str, list[str]] | None = None
) -> str:
    """A host list in the configuration's order, which `position` gives for every node."""
    names: set[str] = set()
    for name in hostlist.expand(text):
        if name in position:
            names.add(name)
        elif sets and name in sets:
            names.update(sets[name])
        elif name.upper() == "ALL":
            names.update(position)
        else:
            raise ValueError(f"there is no node named {name[:80]}")
    return hostlist.fold(sorted(names, key=position.__getitem__))


def edit_nodes(present: str, sign: str, text: str, position: Mapping[str, int]) -> str:
    sign = sign or text[:1]
    named = set(hostlist.expand(resolve_nodes(text.lstrip("+-"), position)))
    had = set(hostlist.expand(present))
    names = had | named if sign == "+" else had - named if sign == "-" else named
    return hostlist.fold(sorted(names, key=position.__getitem__))
