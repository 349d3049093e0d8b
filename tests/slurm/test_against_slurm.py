"""One script of command lines, run against real Slurm and against ctld.

SLURM_PEER names a program that starts Slurm with `up DIR CONF --accounting`, writing DIR/env for
a shell to source, and stops it with `down DIR`.
"""

import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.harness import Cluster

HERE = Path(__file__).parent
MANUAL = HERE.parent.parent / "docs" / "slurm.md"
LINES = [
    line
    for line in (HERE / "commands.txt").read_text().splitlines()
    if line and not line.startswith("#")
]

# What a line that is marked with each deliberate difference may differ in.
DIFFERENCES = {
    "errors": {"stderr"},
    "warnings": {"stderr"},
    "status": {"stdout", "stderr", "status"},
    "fields": {"stdout"},
    "signals": {"stdout"},
    "version": {"stdout"},
    "priorities": {"stdout"},
    "never": {"stdout", "stderr", "status"},
    "unsupported": {"stdout", "stderr", "status"},
    "forgiving": {"stdout", "stderr", "status"},
}

# Each mask keeps the width of what it hides, so that columns are still compared.
MASKS = [
    (r"\b7000\d\d(?!\d)|\b700[1-9]\d\d(?!\d)", "JOB_ID"),
    (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", "YYYY-MM-DDTHH:MM:SS"),
    (r"\w{3} \w{3} \d\d \d\d:\d\d:\d\d \d{4}", "DATE"),
    (r"RunTime=00:0\d:\d\d", "RunTime=00:MM:SS"),
    (r"(?<=   )[0-3]:\d\d(?= )", "M:SS"),
]

pytestmark = pytest.mark.timeout(900)


class Result(NamedTuple):
    stdout: str
    stderr: str
    status: str


def run_lines(folder, setup, environment):
    work, results = folder / "lines", folder / "results"
    work.mkdir()
    results.mkdir()
    script = [setup, f". {HERE / 'prelude.sh'}"]
    for number, line in enumerate(LINES):
        to = results / str(number)
        script.append(f"{{ {line}\n}} >{to}.stdout 2>{to}.stderr; echo $? >{to}.status")
    (folder / "all.sh").write_text("\n".join(script))
    command = ["bash", folder / "all.sh"]
    subprocess.run(command, cwd=work, env=environment, stdin=subprocess.DEVNULL, check=True)
    return [
        Result(*(masked((results / f"{n}.{part}").read_text(), work) for part in Result._fields))
        for n in range(len(LINES))
    ]


def masked(text, work):
    text = text.replace(str(work), "/WORK")
    for pattern, mask in MASKS:
        text = re.sub(pattern, mask, text)
    return text


def on_slurm():
    peer = os.environ["SLURM_PEER"]
    with tempfile.TemporaryDirectory(prefix="peer-", ignore_cleanup_errors=True) as name:
        try:
            subprocess.run(
                ["bash", peer, "up", name, HERE / "slurm.conf", "--accounting"], check=True
            )
            return run_lines(Path(name), f". {name}/env", {"PATH": os.defpath})
        finally:
            subprocess.run(["bash", peer, "down", name], check=True)


def on_ctld():
    cluster = Cluster()
    try:
        cluster.start((HERE / "slurm.conf").read_text())
        environment = {name: cluster.env[name] for name in ("PATH", "CTLD_SOCKET")}
        return run_lines(cluster.folder, "", environment)
    finally:
        cluster.close()


@pytest.fixture(scope="module")
def results():
    assert os.environ.get("SLURM_PEER"), "set SLURM_PEER to the program that starts Slurm"
    with ThreadPoolExecutor() as pool:
        slurm, ctld = pool.submit(on_slurm), pool.submit(on_ctld)
        return list(zip(slurm.result(), ctld.result(), strict=True))


@pytest.mark.parametrize("number", range(len(LINES)), ids=LINES)
def test_line(results, number):
    slurm, ctld = results[number]
    _, _, difference = LINES[number].partition("#~ ")
    assert "never saw" not in slurm.stdout + ctld.stdout
    assert "Traceback" not in ctld.stderr
    for part in set(Result._fields) - DIFFERENCES.get(difference, set()):
        assert getattr(ctld, part) == getattr(slurm, part), (slurm, ctld)
    if difference:
        assert ctld != slurm, "the two agree, so the mark is out of date"
        assert ctld.stderr or ctld.status == "0\n"


def test_each_difference_is_in_the_manual():
    assert len(LINES) >= 200
    assert {line.partition("#~ ")[2] for line in LINES} == {"", *DIFFERENCES}
    assert [name for name in DIFFERENCES if f"| `{name}` |" not in MANUAL.read_text()] == []
