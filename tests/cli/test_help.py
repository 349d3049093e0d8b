import pytest

from tests.sim.workloads import ctld


@pytest.mark.parametrize("command", ["", "log", "replay", "backup", "simulate", "log move"])
def test_help_is_whole_and_free_of_typers_notation(command):
    page = ctld(*command.split(), "--help").stdout
    assert not any(line.endswith("...") for line in page.splitlines()[1:])
    assert not any(mark in page for mark in ("{", "[[", "<list", "<path", "<str"))


@pytest.mark.parametrize(
    ("word", "advice"),
    [("status", "scontrol ping"), ("restore", "ctld start --state-dir BACKUP --config F")],
)
def test_what_is_done_elsewhere_is_pointed_to(word, advice):
    assert advice in ctld("--help").stdout
    refused = ctld(word)
    assert refused.exit_code == 2 and advice in refused.stderr
