"""The manual's tables of keys. `python -m tests.config.key_tables` writes them anew."""

from pathlib import Path

from ctld.config.nodes import NODE_KEYS, NODE_SET_KEYS
from ctld.model.config import Config, Partition
from ctld.model.keys.cluster import CLUSTER_KEYS
from ctld.model.keys.partition import PARTITION_KEYS

MANUAL = Path(__file__).parents[2] / "docs/configuration.md"
MARK = "<!-- The rest is written by: python -m tests.config.key_tables -->\n"


def _table(title, table, defaults=None):
    headers = ["Key", *["Default"] * bool(defaults), "Meaning"]
    rows = [headers, ["---"] * len(headers)]
    for key in table.keys:
        shown = [key.show(defaults).replace("(null)", "")] if defaults else []
        rows.append([", ".join(f"`{name}`" for name in key.names.split()), *shown, key.help])
    return f"\n## {title}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def manual():
    return (
        MANUAL.read_text().partition(MARK)[0]
        + MARK
        + _table("Cluster keys", CLUSTER_KEYS, Config())
        + _table("NodeName keys", NODE_KEYS)
        + _table("NodeSet keys", NODE_SET_KEYS)
        + _table("PartitionName keys", PARTITION_KEYS, Partition(""))
    )


if __name__ == "__main__":
    MANUAL.write_text(manual())
