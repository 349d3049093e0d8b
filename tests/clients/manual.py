"""The manual's tables that come from the code. `python -m tests.clients.manual` rewrites them."""

import importlib
import re
from pathlib import Path

import attrs

from clients import scontrol
from clients.helptext import spelling
from clients.options import HELP, USAGE, VERSION, Ignored, Unsupported
from ctld.commands.registry import CLIENT_COMMANDS
from ctld.queries import asking
from ctld.queries.job_columns import COLUMNS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "docs" / name for name in ("slurm.md", "commands.md", "protocol.md")]
COMMANDS = sorted(path.name for path in (ROOT / "bin").iterdir())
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


def options(command):
    variables_of = parser_of(command).variables_of
    rows = [
        [f"`{spelling(each)}`", each.help, code(variables_of(each))]
        for each in options_of(command)
        if each.help
    ]
    return table(["Option", "Meaning", "Variable"], rows)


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
