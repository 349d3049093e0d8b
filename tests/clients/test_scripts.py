"""Job scripts as people write and save them."""

import pytest

from clients import sbatch, scripts
from clients.running import Failure

CLEAN = "#!/bin/bash\n#SBATCH -J caf\u00e9\n#SBATCH --time=30\necho hi\n"


def asked(lines):
    script = scripts.clean_script(f"#!/bin/sh\n{lines}\ntrue\n".encode())
    return sbatch.read_directives(script, "job.sh", ignore_pbs=False)


@pytest.mark.parametrize(
    "raw",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", "\r\n", 2).encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        f"\n  \n{CLEAN}".encode(),
    ],
    ids=["dos", "mac", "mixed", "mark", "utf-16", "blank lines"],
)
def test_an_editors_changes_are_undone(raw):
    assert scripts.clean_script(raw) == CLEAN.encode()


@pytest.mark.parametrize(
    "directive",
    [
        "--time=90",
        "--time 1:30:00 #wall time",
        "-t90",
        "-t 89:01",
        "-t 0-1:30\t ",
        "\t--time\t90",
        "--time='90'",
        "-t 5 -t 90",
        "--time = 90",
        "--time= 90",
        "--time =90",
        "-t = 90",
        "\u2013\u2013time=90",
        "\u2014time=90",
        "\u2013t 90",
        "\u2013t90",
        "--time\u00a090",
        "--time=\u201c90\u201d",
    ],
)
def test_spellings_of_one_directive(directive):
    assert asked(f"#SBATCH {directive}") == {"limit_s": 5400}


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ('#SBATCH -J "a # b" # c', {"name": "a # b"}),
        ("#SBATCH -J a#b", {"name": "a"}),
        ("#SBATCH -J $USER-x", {"name": "$USER-x"}),
        ("#SBATCH --comment= -H", {"comment": "", "hold": True}),
        ("#SBATCH --comment='\u2013 so'", {"comment": "\u2013 so"}),
        ("\n# note\n  # note\n#SBATCH -c 2\n##SBATCH -c 8\n# #SBATCH -c 9", {"cpus_per_task": 2}),
        ("#SBATCH -c 2\nset -e\n#SBATCH -c 6", {"cpus_per_task": 2}),
        ("#SBATCH --cpus-per-t=4", {"cpus_per_task": 4}),
        ("#SBATCH --mem=1.5G", {"mem_per_node": 1536}),
        ("#SBATCH --gres=gpu:a100:2,fpga", {"gres": {"gpu:a100": 2, "fpga": 1}}),
        ("#SBATCH --gres=gpu:2080:1", {"gres": {"gpu:2080": 1}}),
        (
            "#PBS -N old -l nodes=2:ppn=4\n#SBATCH -N 3",
            {"name": "old", "nodes": (3, 3), "tasks_per_node": 4},
        ),
        ("#BSUB -W 1:30", {"limit_s": 5400}),
        ("#PBS -l place=free\n#SBATCH --ignore-pbs", {"ignore_pbs": True}),
    ],
)
def test_what_directives_ask(lines, expected):
    assert asked(lines) == expected


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("#SBATCH --time=2h", "2:00:00 for two hours (job.sh, line 2)"),
        ("#\n#SBATCH --cpus-per-tsk=2", "did you mean '--cpus-per-task'? (job.sh, line 3)"),
        ("#SBATCH --nodes=<count>", "Invalid --nodes"),
        ("#SBATCH --mem=4 G", "Invalid directive"),
        ("#SBATCH -J it's", "Unmatched quote"),
        ("#SBATCH -J\n#SBATCH -H", "requires an argument"),
        ("#SBATCH hetjob", "heterogeneous"),
        ("#SBATCH --help", "cannot be used"),
        ("#SBATCH --wrap=true", "cannot be used"),
        ("#PBS -l place=free", "--ignore-pbs"),
        ("echo \0", "NUL"),
    ],
)
def test_mistakes_are_refused_with_their_line(lines, cause):
    with pytest.raises(Failure) as caught:
        asked(lines)
    assert cause in caught.value.message


def test_a_line_of_many_is_split_as_a_shell_would():
    line = r"""--wrap 'echo a\n#b' -J c#d --comment="say \"hi\"\n" # note"""
    words = ["--wrap", r"echo a\n#b", "-J", "c#d", '--comment=say "hi"\\n']
    assert scripts.split_words(line, like_shell=True) == words
