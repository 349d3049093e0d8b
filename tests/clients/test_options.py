import importlib
import subprocess
import sys

import pytest

from clients import sbatch
from clients.options import Option, Parser
from clients.running import Failure, call_main, escape
from tests.harness import BIN

PARSER = Parser(
    "tool",
    "[OPTION...]",
    [
        Option("t time", "N", "time", int, variables="_TIME"),
        Option("time-min", "N", "least time", int),
        Option("H hold", "", "hold", variables="_HOLD"),
        Option("nice", "[N]", "nice", int, const=100),
        Option("v verbose", "", "more", const=1, adds=True),
    ],
)


@pytest.mark.parametrize(
    ("line", "values", "operands"),
    [
        ("-t5 a --time-m 2", {"time": 5, "time_min": 2}, ["a"]),
        ("-vvHt 5", {"verbose": 2, "hold": True, "time": 5}, []),
        ("--time=1 --time 2", {"time": 2}, []),
        ("--nice 5", {"nice": 100}, ["5"]),
        ("--nice=-5 - -- -H", {"nice": -5}, ["-", "-H"]),
    ],
)
def test_the_syntax_is_getopts(line, values, operands):
    assert PARSER.parse(line.split()) == (values, operands)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--tmie=1", "unrecognized option '--tmie=1'; did you mean '--time'?"),
        ("--tim=1", "is ambiguous; possibilities: '--time' '--time-min'"),
        ("--hold=1", "doesn't allow an argument"),
        ("-t", "requires an argument"),
        ("-Z", "invalid option -- 'Z'"),
        ("-tx", "Invalid --time specification"),
    ],
)
def test_mistakes_are_named(line, message):
    with pytest.raises(Failure) as caught:
        PARSER.parse(line.split())
    assert message in caught.value.message


@pytest.mark.parametrize(("text", "is_on"), [("", 1), ("yes", 1), ("2", 1), ("0", 0), ("no", 0)])
def test_a_flags_variable(text, is_on):
    assert ("hold" in PARSER.parse_variables({"TOOL_HOLD": text})) == is_on


def test_a_bad_variable_is_named():
    with pytest.raises(Failure, match="in TOOL_TIME"):
        PARSER.parse_variables({"TOOL_TIME": "x"})


def test_an_option_that_cannot_be_honoured_is_refused_by_name():
    with pytest.raises(Failure, match="--contiguous is not supported"):
        sbatch.PARSER.parse(["--contiguous"])


@pytest.mark.parametrize(
    "command",
    sorted(
        path.name for path in BIN.glob("s[a-s]*") if b"clients.running" in path.read_bytes()[:400]
    ),
)
def test_every_command_has_help_and_a_version_that_tools_parse(command, capsys):
    main = importlib.import_module(f"clients.{command}").main
    assert call_main(command, main, ["--help"]) == 0
    assert capsys.readouterr().out.startswith(f"Usage: {command}")
    assert call_main(command, main, ["--version"]) == 0
    assert capsys.readouterr().out.startswith("slurm 22.05.8 (ctld ")


def test_the_everyday_commands_import_nothing_slow():
    modules = ["sbatch", "squeue", "scancel", "sinfo", "scontrol.show_jobs", "scontrol.wait"]
    program = (
        "import sys, msgpack; before = set(sys.modules)\n"
        f"import {', '.join(f'clients.{name}' for name in modules)}\n"
        "print(*set(sys.modules) - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {name.partition(".")[0] for name in loaded} <= {
        "clients",
        "protocol",
        "_socket",
        "gc",
        "__future__",
    }


def test_control_characters_are_spelled_out():
    assert escape("a\nb\x1b[2J\u202e\u00e9") == "a\\nb\\x1b[2J\\u202e\u00e9"
