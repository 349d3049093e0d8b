"""A file that names no nodes holds changes: its keys replace those of the cluster's own file."""

from collections.abc import Iterable
from pathlib import Path

import attrs

from ctld.config.load import load
from ctld.config.syntax import Reader, Statement, read_text
from ctld.model.config import Config, NodeGroup, Partition
from ctld.model.keys.cluster import CLUSTER_KEYS
from ctld.model.keys.partition import PARTITION_KEYS, with_one_default
from ctld.model.keys.table import Fields, KeyTable, override
from ctld.model.layout import layout_of
from ctld.sim.workload import Unusable
from protocol import hostlist


def names_nodes(path: Path) -> bool:
    return any(each.pairs[0][0].lower() == "nodename" for each in _statements(path))


def overlaid(base: Config, path: Path) -> Config:
    """Raises `ConfigError`."""
    read = load(path, lambda: NodeGroup(hostlist.fold(layout_of(base).groups))).config
    partitions, written = ({each.name: each for each in c.partitions} for c in (base, read))
    default = next((each.name for each in base.partitions if each.default), "")
    fields: Fields = {}
    for statement in _statements(path):
        (key, name), *settings = statement.pairs
        if key.lower() == "partitionname" and name in written:
            given = _fields(PARTITION_KEYS, settings, {})
            resolved = {field: getattr(written[name], field) for field in given}
            partitions[name] = _changed(partitions.get(name, written[name]), resolved)
            default = name if given.get("default") else default
        elif key.lower() not in ("partitionname", "nodeset", "downnodes"):
            fields = _fields(CLUSTER_KEYS, statement.pairs, fields)
    nested = {name.partition(".")[2]: fields.pop(name) for name in list(fields) if "." in name}
    return attrs.evolve(
        _changed(base, fields),
        priority=attrs.evolve(base.priority, **nested),
        partitions=with_one_default(partitions.values(), default),
        out_of_service=base.out_of_service + read.out_of_service,
    )


def _changed[T: (Config, Partition)](old: T, fields: Fields) -> T:
    return type(old)(**override(attrs.asdict(old, recurse=False), fields))


def _fields(keys: KeyTable, pairs: Iterable[tuple[str, str]], fields: Fields) -> Fields:
    for name, text in pairs:
        fields = override(fields, keys.read(name, text).fields)
    return fields


def _statements(path: Path) -> list[Statement]:
    try:
        text = read_text(path)
    except ValueError as error:
        raise Unusable(f"{path}: {error}") from None
    return [each for each in Reader().read(text, path) if isinstance(each, Statement)]
