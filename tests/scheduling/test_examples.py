"""Each example runs through the real commands, and prints what the manual says that it prints."""

import re

import pytest

from tests.harness import REPOSITORY

EXAMPLES = REPOSITORY / "docs/examples"
MANUAL = (REPOSITORY / "docs/scheduling.md").read_text()
TRANSCRIPTS = dict(
    re.findall(r"\(examples/([\w-]+\.sh)\).*?```console\n(.*?)```", MANUAL, re.DOTALL)
)


@pytest.mark.parametrize(
    "name", ["overflow.sh", "own-nodes.sh", "over-limit-last.sh", "scarce-nodes.sh", "pinned.sh"]
)
def test_a_need_is_met_as_the_manual_shows(new_cluster, name):
    printed = new_cluster().run([EXAMPLES / name])
    assert [line.rstrip() for line in printed.splitlines()] == TRANSCRIPTS[name].splitlines()


def test_the_tour_runs_real_jobs_on_this_machine(new_cluster):
    printed = new_cluster().run([EXAMPLES / "tour.sh"])
    for line in "Hello from job 1", "make pi about 3.1", "OK: verified", "ctld has stopped.":
        assert line in printed


def test_the_commands_on_the_accounts_page_work(new_cluster):
    blocks = re.findall(
        r"```sh\n(.*?)```", (REPOSITORY / "docs/accounts.md").read_text(), re.DOTALL
    )
    printed = new_cluster().start(nodes="emulated").run(["sh", "-ec", "".join(blocks)])
    assert re.search(r"theory +ada +1 +high,normal +10", printed)
    assert "Duration=04:00:00" in printed
