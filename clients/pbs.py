"""#PBS and #BSUB lines, which Slurm reads too, as sbatch options."""

lazy from collections.abc import Iterator

from . import scripts
from .running import Failure
lazy from .options import Parser, Values

_PBS_OPTIONS = {
    "-A": "account",
    "-e": "error",
    "-J": "array",
    "-M": "mail-user",
    "-N": "job-name",
    "-o": "output",
    "-q": "partition",
    "-t": "array",
}
_PBS_RESOURCES = {
    "mem": "mem",
    "mpiprocs": "ntasks-per-node",
    "ncpus": "mincpus",
    "nodes": "nodes",
    "pmem": "mem-per-cpu",
    "ppn": "ntasks-per-node",
    "select": "nodes",
    "walltime": "time",
}
_PBS_MAIL = {"a": "FAIL", "b": "BEGIN", "e": "END", "n": "NONE"}
# Joining the streams, exporting the environment and choosing a shell are what sbatch does anyway.
_PBS_NEEDLESS = ("-j", "-S", "-V")
_BSUB_OPTIONS = {
    "-cwd": "chdir",
    "-e": "error",
    "-J": "job-name",
    "-M": "mem-per-cpu",
    "-n": "ntasks",
    "-o": "output",
    "-q": "partition",
}


def read_foreign_directives(script: bytes, path: str, parser: Parser) -> Values:
    values: Values = {}
    for mark, translate in ((b"#PBS", _from_pbs), (b"#BSUB", _from_bsub)):
        for number, text in scripts.find_directives(script, mark):
            try:
                parser.parse(list(translate(iter(scripts.split_words(text)))), values)
            except Failure as error:
                raise scripts.located(error, path, number) from None
    return values


def _from_pbs(words: Iterator[str]) -> Iterator[str]:
    for word in words:
        flag = word[:2]
        value = word[2:] or ("" if flag == "-V" else next(words, ""))
        if flag == "-l":
            yield from _from_resources(value)
        elif flag == "-m":
            yield "--mail-type=" + ",".join(_PBS_MAIL.get(letter, letter) for letter in value)
        elif flag not in _PBS_NEEDLESS:
            yield _translate(flag, value, _PBS_OPTIONS)


def _from_resources(text: str) -> Iterator[str]:
    for resource in text.split(","):
        for part in [resource] if resource.startswith("walltime") else resource.split(":"):
            name, _, value = part.partition("=")
            if name == "walltime" and ":" not in value:
                value = f"0:{value}"  # A bare number is seconds in PBS.
            yield _translate(name, value, _PBS_RESOURCES)


def _from_bsub(words: Iterator[str]) -> Iterator[str]:
    for flag in words:
        if flag == "-x":
            yield "--exclusive"
        elif flag == "-W":
            limit = next(words, "")
            yield f"--time={limit}:00" if ":" in limit else f"--time={limit}"
        else:
            yield _translate(flag, next(words, ""), _BSUB_OPTIONS)


def _translate(name: str, value: str, table: dict[str, str]) -> str:
    if name not in table:
        raise Failure(f"{name} has no sbatch equivalent: remove it, or use --ignore-pbs", 255)
    return f"--{table[name]}={value}"
