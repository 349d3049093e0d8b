"""Reads a whole configuration, and reports every bad line at once."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from ctld.agent import hardware
from ctld.config.nodes import DOWN_NODES_KEYS, NODE_KEYS, NODE_SET_KEYS, node_group
from ctld.config.syntax import Note, Reader, Statement, read_text
from ctld.model.config import Config, NodeGroup, Partition
from ctld.model.keys.cluster import CLUSTER_KEYS, build_config
from ctld.model.keys.kinds import parse_name
from ctld.model.keys.lists import resolve_nodes
from ctld.model.keys.partition import (
    PARTITION_KEYS,
    check_partition,
    with_one_default,
)
from ctld.model.keys.table import Fields, KeyTable, override
from protocol import hostlist

MAX_ERRORS = 50
FALLBACK_PARTITION = "main"

Fallback = Callable[[], NodeGroup] | None


class ConfigError(Exception):
    def __init__(self, errors: list[Note]) -> None:
        super().__init__("\n".join(map(str, errors)))
        self.errors = errors


class Loaded(NamedTuple):
    config: Config
    ignored: list[Note]  # Each key or option once, where it first appears.


def host_name() -> str:
    return os.uname().nodename.partition(".")[0]


def this_machine() -> NodeGroup:
    found = hardware.detect()
    cpus, gres = len(found.cpu_ids), (("gpu", len(found.gpu_models)),) if found.gpu_models else ()
    return NodeGroup(host_name(), cpus, found.memory_mb, gres, cores_per_socket=cpus)


def load(path: Path | None, fallback: Fallback = this_machine) -> Loaded:
    """Raises ConfigError. With no file, or one that names no node, `fallback` gives the nodes."""
    if path is None:
        return parse("", fallback=fallback)
    try:
        if not (text := read_text(path)).strip():
            raise ValueError("the file is empty")  # More likely a failed copy than a wish.
    except ValueError as error:
        raise ConfigError([Note(str(path), 0, str(error))]) from None
    return parse(text, path, fallback)


def parse(text: str, path: Path = Path("slurm.conf"), fallback: Fallback = None) -> Loaded:
    """`path` names the text in messages, and is where its includes are looked for."""
    builder = _Builder()
    for item in Reader().read(text, path):
        if isinstance(item, Note):
            builder.fail(item)
        else:
            builder.take(item)
    return builder.finish(fallback)


class _Builder:
    """Lines may come in any order, so they are resolved only once all have been read."""

    def __init__(self) -> None:
        self._errors: list[Note] = []
        self._ignored: dict[str, Note] = {}
        self._settings: Fields = {}
        self._defaults: dict[str, Fields] = {"nodename": {}, "partitionname": {}}
        self._groups: list[NodeGroup] = []
        self._position: dict[str, int] = {}
        self._sets: dict[str, list[str]] = {}
        self._partitions: dict[str, Partition] = {}
        self._out_of_service: list[tuple[str, str, str]] = []
        self._waiting: dict[str, list[tuple[Statement, Fields]]] = {kind: [] for kind in _LINES}

    def fail(self, error: Note) -> None:
        self._errors.append(error)
        if len(self._errors) == MAX_ERRORS:
            raise ConfigError(self._errors)

    def take(self, statement: Statement) -> None:
        kind, name = statement.pairs[0]
        kind = kind.lower()
        if kind not in _LINES:
            fields = self._read(CLUSTER_KEYS, statement, statement.pairs)
            self._settings = override(self._settings, fields)
            return
        fields = self._read(_LINES[kind].keys, statement, statement.pairs[1:])
        if kind in self._defaults and name.upper() == "DEFAULT":
            self._defaults[kind] = override(self._defaults[kind], fields)
        else:
            self._waiting[kind].append((statement, override(self._defaults.get(kind, {}), fields)))

    def finish(self, fallback: Fallback) -> Loaded:
        if fallback and not self._waiting["nodename"]:
            self._add_group(fallback())
        for kind, line in _LINES.items():
            for statement, fields in self._waiting[kind]:
                try:
                    line.add(self, statement.pairs[0][1], fields)
                except ValueError as error:
                    self.fail(statement.note(str(error)))
        if self._errors:
            raise ConfigError(sorted(self._errors))
        if self._groups and not self._partitions:
            self.add_partition(FALLBACK_PARTITION, {"nodes": "ALL", "default": True})
        defaults = ["", *(name for name, each in self._partitions.items() if each.default)]
        self._note_overridden(defaults[-1])
        parts = {
            "nodes": tuple(self._groups),
            "partitions": with_one_default(self._partitions.values(), defaults[-1]),
            "out_of_service": tuple(self._out_of_service),
        }
        return Loaded(build_config(self._settings | parts), list(self._ignored.values()))

    def _note_overridden(self, default: str) -> None:
        for statement, fields in self._waiting["partitionname"]:
            name, lost = statement.pairs[0][1], []
            if fields.get("default") and name != default:
                lost.append(f"Default=YES of {name} (the last one holds)")
            if fields.get("default_time_s") != self._partitions[name].default_time_s:
                lost.append(f"DefaultTime of {name} (above its MaxTime)")
            self._ignored |= {text: statement.note(text) for text in lost}

    def _read(
        self, keys: KeyTable, statement: Statement, pairs: Iterable[tuple[str, str]]
    ) -> Fields:
        fields: Fields = {}
        for name, text in pairs:
            try:
                _check_place(name, keys)
                reading = keys.read(name, text)
            except ValueError as error:
                self.fail(statement.note(str(error)))
                continue
            fields = override(fields, reading.fields)
            for word in reading.ignored:
                self._ignored.setdefault(word.lower(), statement.note(word))
        return fields

    def add_nodes(self, names: str, fields: Fields) -> None:
        self._add_group(node_group(names, fields))
        if fields.get("state"):
            self.add_down_nodes(names, fields)

    def _add_group(self, group: NodeGroup) -> None:
        names = hostlist.expand(group.names)
        if not names:
            raise ValueError("NodeName names no node")
        if len(self._position) + len(names) > hostlist.MAX_HOSTS:
            raise ValueError(f"a cluster may have at most {hostlist.MAX_HOSTS} nodes")
        for name in map(parse_name, names):
            if name in self._position:
                raise ValueError(f"node {name} is defined twice")
            self._position[name] = len(self._position)
        self._groups.append(group)

    def add_node_set(self, name: str, fields: Fields) -> None:
        if parse_name(name) in self._position or name in self._sets:
            raise ValueError(f"there is already a node or node set named {name}")
        wanted = set(fields.get("features", ()))
        lists = [group.names for group in self._groups if wanted.intersection(group.features)]
        lists.append(self._resolve(fields.get("nodes", "")))
        self._sets[name] = [node for each in lists for node in hostlist.expand(each)]

    def add_down_nodes(self, names: str, fields: Fields) -> None:
        if state := fields.get("state", "DOWN"):
            reason = fields.get("reason") or "Set in the configuration"
            self._out_of_service.append((self._resolve(names), state, reason))

    def add_partition(self, name: str, fields: Fields) -> None:
        if parse_name(name) in self._partitions:
            raise ValueError(f"partition {name} is defined twice")
        inherited = {"disable_root_jobs": self._settings.get("disable_root_jobs", False)}
        fields = inherited | fields | {"nodes": self._resolve(fields.get("nodes", ""))}
        self._partitions[name] = check_partition(Partition(name, **fields))

    def _resolve(self, nodes: str) -> str:
        return resolve_nodes(nodes, self._position, self._sets)


def _check_place(name: str, keys: KeyTable) -> None:
    """A lost backslash strands keys on a line of their own, and they must not be ignored there."""
    if name.lower() in _LINES:
        raise ValueError(f"{name} must begin a line")
    if keys is CLUSTER_KEYS and name not in keys:
        for line, table in ("NodeName", NODE_KEYS), ("PartitionName", PARTITION_KEYS):
            if name in table:
                raise ValueError(f"{name} belongs on a {line} line: is a backslash missing?")


class _Line(NamedTuple):
    keys: KeyTable
    add: Callable[[_Builder, str, Fields], None]


# By their first key, in the order in which they are resolved.
_LINES = {
    "nodename": _Line(NODE_KEYS, _Builder.add_nodes),
    "nodeset": _Line(NODE_SET_KEYS, _Builder.add_node_set),
    "downnodes": _Line(DOWN_NODES_KEYS, _Builder.add_down_nodes),
    "partitionname": _Line(PARTITION_KEYS, _Builder.add_partition),
}
