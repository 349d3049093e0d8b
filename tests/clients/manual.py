"""The manual's tables that come from the code. `python -m tests.clients.manual` rewrites them."""

import importlib
import re
from pathlib import Path

import attrs

from clients import scontrol
from clients.helptext import spelling
from clients.job_options import JOB_OPTIONS
from clients.options import HELP, USAGE, VERSION, Ignored, Unsupported
from ctld.commands.registry import CLIENT_COMMANDS
from ctld.config.nodes import NODE_KEYS, NODE_SET_KEYS
from ctld.model.config import Config, Partition
from ctld.model.keys.cluster import CLUSTER_KEYS
from ctld.model.keys.partition import PARTITION_KEYS
from ctld.queries import asking
from ctld.queries.job_columns import COLUMNS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / f"docs/{name}.md" for name in ("slurm", "commands", "configuration", "protocol")]
COMMANDS = sorted(path.name for path in (ROOT / "bin").iterdir())
KEYS_AND_DEFAULTS = {
    "cluster": (CLUSTER_KEYS, Config()),
    "node": (NODE_KEYS, None),
    "node_set": (NODE_SET_KEYS, None),
    "partition": (PARTITION_KEYS, Partition("")),
}
BLOCK = re.compile(r"(<!-- generated: (\w+) ?(\w*) -->\n).*?(<!-- end -->)", re.DOTALL)


def parser_of(command):
    return importlib.import_module(f"clients.{command}").PARSER


def options_of(command):
    return [each for each in parser_of(command).options if each not in (HELP, USAGE, VERSION)]


def code(words):
    return " ".join(f"`{word}`" for word in words)


def table(headers, rows):
    lines = [headers, ["---"] * len(headers), *rows]
    cells = ([cell.replace("|", "\\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def support():
    def names(command, is_wanted):
        options = sorted(filter(is_wanted, options_of(command)), key=lambda each: each.name.lower())
        return code(f"--{each.name}" if len(each.name) > 1 else f"-{each.name}" for each in options)

    rows = [
        [
            f"`{command}`",
            names(command, lambda each: not isinstance(each, Ignored | Unsupported)),
            names(command, lambda each: isinstance(each, Ignored)),
            names(command, lambda each: isinstance(each, Unsupported)),
        ]
        for command in COMMANDS
    ]
    return table(["Command", "Works", "Accepted and ignored", "Refused by name"], rows)


def options(command, but=()):
    variables_of = parser_of(command).variables_of
    rows = [
        [f"`{spelling(each)}`", each.help, code(variables_of(each))]
        for each in options_of(command)
        if each.help and each not in but
    ]
    columns = 3 if any(variables for *_, variables in rows) else 2
    return table(["Option", "Meaning", "Variable"][:columns], [row[:columns] for row in rows])


def own_options(command):
    return options(command, but=JOB_OPTIONS)


def keys(kind):
    known, defaults = KEYS_AND_DEFAULTS[kind]
    rows = []
    for key in known.keys:
        shown = [key.show(defaults).replace("(null)", "")] if defaults else []
        rows.append([", ".join(f"`{name}`" for name in key.names.split()), *shown, key.help])
    return table(["Key", *["Default"] * bool(defaults), "Meaning"], rows)


def scontrol_commands():
    rows = [[f"`{synopsis}`", purpose] for synopsis, purpose in scontrol.synopses().items()]
    return table(["Command", "Meaning"], rows)


def requests():
    kinds = [(op, "command", kind) for op, kind in CLIENT_COMMANDS.items()]
    kinds += [(op, "query", query.kind) for op, query in asking.QUERIES.items()]
    rows = [
        [f"`{op}`", role, code(attrs.fields_dict(kind)), f"`{kind.__module__}`"]
        for op, role, kind in sorted(kinds, key=lambda each: each[:2])
    ]
    return table(["`op`", "Kind", "Fields", "Defined in"], rows)


def job_columns():
    return code(sorted(COLUMNS)) + "\n"


def regenerated(page):
    def fill(match):
        opening, name, argument, closing = match.groups()
        return opening + globals()[name](*filter(None, [argument])) + closing

    return BLOCK.sub(fill, page.read_text())


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(regenerated(path))
