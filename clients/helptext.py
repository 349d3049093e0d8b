"""--help, --usage and --version, from a command's table of options."""

import textwrap

from protocol.version import SLURM_VERSION, VERSION

from .options import Ignored, Option, Parser, Unsupported

_NAMES_WIDTH = 32
_LINE_WIDTH = 100


def answer(parser: Parser, request: str) -> str:
    if request == "version":
        return f"slurm {SLURM_VERSION} (ctld {VERSION})"
    usage = f"Usage: {parser.command} {parser.usage}"
    if request == "usage":
        return f"{usage}\nTry '{parser.command} --help' for the options."
    rows = [_describe(option) for option in parser.options if option.help]
    sections = [
        usage,
        "\n".join(["Options:", *rows]),
        _list_names("Accepted and ignored", parser, Ignored),
        _list_names("Not supported", parser, Unsupported),
        parser.epilogue() if callable(parser.epilogue) else parser.epilogue,
    ]
    return "\n\n".join(filter(None, sections))


def _list_names(title: str, parser: Parser, kind: type[Option]) -> str:
    names = " ".join(f"--{each.name}" for each in parser.options if isinstance(each, kind))
    return names and textwrap.fill(
        f"{title}: {names}", _LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False
    )


def spelling(option: Option) -> str:
    """Such as `-t, --time=DURATION`."""
    names = [f"-{name}" if len(name) == 1 else f"--{name}" for name in option.names]
    if not option.value:
        return ", ".join(names)
    value = f"[={option.value[1:]}" if option.value[0] == "[" else f"={option.value}"
    return ", ".join(names) + value.replace("{", "[").replace("}", "]")


def _describe(option: Option) -> str:
    names = ("  " if len(option.names[0]) == 1 else "      ") + spelling(option)
    indent = " " * _NAMES_WIDTH
    text = textwrap.fill(option.help, _LINE_WIDTH, initial_indent=indent, subsequent_indent=indent)
    return names + (text[len(names) :] if len(names) < _NAMES_WIDTH - 1 else f"\n{text}")
