"""Every parser of the clients, on seeded jumbles of its own syntax: a value or a clear error."""

import random

import msgpack
import pytest

from clients import job_list, job_values, layout, sbatch, scancel, scripts, sinfo, squeue
from clients.running import Failure
from clients.scontrol.records import parse_assignments
from clients.squeue_fields import JOB_FIELDS
from clients.submission import Submission
from protocol import framing, hostlist, values

PIECES = [
    *"0179-+:,.=_[]%@&?*#'\"\\ \t\r\n\0",
    *("--", "00", "60", "9" * 18, "9" * 30, "now", "days", "pm", "T", "2027-", "02/", "G", "k"),
    *("gpu", "gres/", "cpu=", "B:", "USR1", "n", "i", "j", "all", "name", "idle", "ALL"),
    *("\u00b2", "\u0663", "\u2013", "\u201c", "\u00a0", "\ufeff", "\udcff", "\u0130"),
]
LETTERS = {name: field[0] for name, field in JOB_FIELDS.items()}
FILE_READERS = (job_values.hosts, job_values.hosts_file)


def jumbles(seed, count=1500):
    rng = random.Random(seed)
    return ["".join(rng.choices(PIECES, k=rng.randrange(7))) for _ in range(count)]


def render(style, text):
    form = layout.choose_format({"format": (style, text)}, "%i", LETTERS)
    return form.render([["x"]] * len(form.cells), ["H"] * len(form.cells), [0])


def survivors(parse, texts, errors):
    """How many texts parse. Any other exception than `errors` fails the test."""
    count = 0
    for text in texts:
        try:
            parse(text)
            count += 1
        except errors as error:
            assert "invalid literal" not in str(error), text
    return count


@pytest.mark.parametrize(
    "parse",
    [
        values.parse_duration_s,
        values.parse_memory_mb,
        values.parse_tres,
        values.parse_signal,
        values.parse_integer,
        job_values.instant,
        lambda text: hostlist.fold(hostlist.expand(text)),
    ],
)
def test_value_parsers(parse):
    assert survivors(parse, jumbles(1), ValueError)


@pytest.mark.parametrize(
    "parse",
    [
        lambda text: render("short", f"%{text}"),
        lambda text: render("long", text),
        lambda text: layout.parse_sort(text, LETTERS),
        lambda text: [job_list.is_ref(ref) for ref in job_list.split_refs(text)],
        lambda text: parse_assignments([text]),
        lambda text: scripts.split_words(text, like_shell=True),
    ],
)
def test_argument_parsers(parse):
    assert survivors(parse, jumbles(2, 600), Failure)


@pytest.mark.parametrize("command", [sbatch, squeue, sinfo, scancel], ids=lambda m: m.__name__)
def test_every_option_gives_a_value_that_can_be_sent(command):
    def parse(word):
        found, _ = command.PARSER.parse([word])
        if command is sbatch:
            submission = Submission()
            submission.add(found, [], b"")
            msgpack.packb(submission.jobs, unicode_errors="replace")

    named = [o.name for o in command.PARSER.options if o.value and o.parse not in FILE_READERS]
    words = [f"--{name}={text}" for name in named for text in jumbles(name, 60)]
    assert survivors(parse, words, Failure)


def test_scripts():
    marks = [
        "#SBATCH ",
        "#SBATCH --time",
        "#SBATCH -J",
        "#SBATCH --comment ",
        "#PBS -l ",
        "#BSUB -",
    ]

    def parse(text):
        raw = f"#!/bin/sh\n{marks[len(text) % len(marks)]}{text}".encode(errors="surrogateescape")
        sbatch.read_directives(scripts.clean_script(raw), "job.sh", ignore_pbs=False)

    assert survivors(parse, jumbles(3), Failure)


def test_frames():
    rng = random.Random(4)
    bodies = [rng.randbytes(rng.randrange(12)) for _ in range(3000)]
    assert survivors(framing.unpack_body, bodies, framing.FrameError)
