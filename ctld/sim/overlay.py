"""A file that names no nodes holds changes: it is read as if it ended the cluster's own file."""

from pathlib import Path

import attrs

from ctld.config.load import load
from ctld.config.syntax import Reader, Statement, read_text
from ctld.model.config import Config, NodeGroup
from ctld.model.keys.cluster import CLUSTER_KEYS
from ctld.model.keys.partition import with_one_default
from ctld.model.keys.table import Fields, override
from ctld.model.layout import layout_of
from ctld.sim.workload import Unusable
from protocol import hostlist


def names_nodes(path: Path) -> bool:
    return any(each.pairs[0][0].lower() == "nodename" for each in _statements(path))


def overlaid(base: Config, path: Path) -> Config:
    """A partition's line replaces that partition. Raises `ConfigError`."""
    read = load(path, lambda: NodeGroup(hostlist.fold(layout_of(base).groups))).config
    fields: Fields = {}
    named = set()
    for statement in _statements(path):
        key, value = statement.pairs[0]
        if key.lower() == "partitionname":
            named.add(value)
        elif key.lower() not in ("nodeset", "downnodes"):
            for name, text in statement.pairs:
                fields = override(fields, CLUSTER_KEYS.read(name, text).fields)
    nested = {name.partition(".")[2]: fields.pop(name) for name in list(fields) if "." in name}
    new = [each for each in read.partitions if each.name in named]
    partitions = {each.name: each for each in (*base.partitions, *new)}
    default = ["", *(each.name for each in (*base.partitions, *new) if each.default)][-1]
    return attrs.evolve(
        base,
        priority=attrs.evolve(base.priority, **nested),
        partitions=with_one_default(partitions.values(), default),
        out_of_service=base.out_of_service + read.out_of_service,
        **fields,
    )


def _statements(path: Path) -> list[Statement]:
    try:
        text = read_text(path)
    except ValueError as error:
        raise Unusable(f"{path}: {error}") from None
    return [each for each in Reader().read(text, path) if isinstance(each, Statement)]
