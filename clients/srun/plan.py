"""What each task of a step runs, and where its input and output go."""

import os
import sys
lazy import shutil
lazy from typing import Any

from protocol import filenames
from protocol.streams import STDERR, STDOUT

from ..running import Failure, as_text
from ..submission import exported_environment
from .options import STEP_VARIABLE
from .output import Sink
lazy from ..options import Values
lazy from .multi_prog import commands_by_rank

type Stream = bytes | None  # A file on the task's node, empty for /dev/null, or None for srun.

_VERBS = ("open the input file", "open the output file", "open the error file")


class Plan:
    def __init__(self, job_id: int, granted: dict[str, Any], values: Values) -> None:
        self.job_id, self.attempt, self.step = job_id, granted["attempt"], granted["step"]
        self.nodes: list[str] = granted["nodes"]
        self.places = _places(granted["tasks"], values.get("distribution") == "cyclic")
        """For each rank, where its node is in `nodes`."""
        self.sinks: dict[tuple[int, int], Sink] = {}
        """By stream and rank."""
        self.input: int | None = None
        self._granted, self._values = granted, values
        self._directory = os.path.normpath(os.path.join(os.getcwdb(), values.get("chdir", b"")))
        self._appends = values.get("append", granted["append"])
        self._opened: dict[bytes, int] = {}
        self._descriptors: dict[int, list[int | None]] = {}

    @property
    def label(self) -> str:
        return f"{self.job_id}.{self.step}"

    def describe(self, command: list[str]) -> tuple[dict[str, object], list[list[object]]]:
        """The program, and each node's tasks. This opens the files that srun itself uses."""
        values = self._values
        output: bytes = values.get("output", b"all")
        wanted = [values.get("input", b"all"), output, values.get("error", output)]
        if "pty" in values:
            wanted = [b"0"] * 3
        streams = [self._route(fd, each) for fd, each in enumerate(wanted)]
        commands = self._commands(command)
        tasks: list[list[object]] = [[] for _ in self.nodes]
        for rank, place in enumerate(self.places):
            tasks[place].append((rank, rank % len(commands), *(each[rank] for each in streams)))
        return self._program(commands), tasks

    def _commands(self, command: list[str]) -> list[list[str]]:
        if "multi_prog" in self._values:
            return commands_by_rank(command[0], command[1:], len(self.places))
        if self._values.get("export", "ALL") != "ALL":  # The tasks may not get this PATH.
            return [[shutil.which(command[0]) or command[0], *command[1:]]]
        return [command]

    def _program(self, commands: list[list[str]]) -> dict[str, object]:
        values, umask = self._values, os.umask(0o077)
        os.umask(umask)
        return {
            "commands": [list(map(os.fsencode, command)) for command in commands],
            "environment": exported_environment(values.get("export", "ALL")),
            "variables": self._variables(),
            "directory": self._directory,
            "umask": umask,
            "append": self._appends,
            "joined": self._are_joined(),
            "terminal": tuple(os.get_terminal_size(0))[::-1] if "pty" in values else None,
            "exact": not values.keys().isdisjoint(("exact", "cpus_per_task")),
            "gpus_per_task": self._granted["gpus_per_task"],
        }

    def _variables(self) -> bytes:
        values = self._values
        variables = {STEP_VARIABLE: self.label}
        variables["SLURM_DISTRIBUTION"] = values.get("distribution", "block")
        if "cpus_per_task" in values:
            variables["SLURM_CPUS_PER_TASK"] = values["cpus_per_task"]
        if "preserve_env" in values:
            kept = ("SLURM_NNODES", "SLURM_NTASKS", "SLURM_NPROCS")
            variables |= {name: os.environ[name] for name in kept if name in os.environ}
        return os.fsencode("".join(f"{name}={value}\0" for name, value in variables.items()))

    def _route(self, fd: int, wanted: bytes) -> list[Stream]:
        count = len(self.places)
        if wanted.isdigit() and int(wanted[:18]) >= count:
            raise Failure(f"there is no task {as_text(wanted[:18])}: the step has {count}")
        descriptors: list[int | None]
        if wanted == b"none" or wanted == b"/dev/null" or (wanted == b"all" and _is_null(fd)):
            descriptors = [None] * count
        elif wanted == b"all" or wanted.isdigit():
            descriptors = [
                fd if wanted == b"all" or r == int(wanted) else None for r in range(count)
            ]
        else:
            paths = [self._path(wanted, rank) for rank in range(count)]
            if self._is_opened_on_node(fd, wanted, paths):
                return list(paths)
            descriptors = [self._open(fd, path) for path in paths]
        self._connect(fd, descriptors)
        return [b"" if descriptor is None else None for descriptor in descriptors]

    def _path(self, pattern: bytes, rank: int) -> bytes:
        array_id, task, name, user = self._granted["naming"]
        place = self.places[rank]
        node = self.nodes[place]
        letters = filenames.job_values(self.job_id, array_id, task, name, user, self.attempt, node)
        letters |= {"J": self.label, "s": self.step, "n": place, "t": rank}
        return os.path.join(self._directory, filenames.expand(pattern, letters))

    def _is_opened_on_node(self, fd: int, pattern: bytes, paths: list[bytes]) -> bool:
        """Not a file that several tasks write, which each would truncate, nor one with labels."""
        names_task = filenames.expand(pattern, dict.fromkeys("tnN", "")) != filenames.expand(
            pattern, {}
        )
        is_private = len(set(paths)) == len(paths) and "label" not in self._values
        return names_task and (fd == 0 or is_private)

    def _open(self, fd: int, path: bytes) -> int:
        writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if self._appends else os.O_TRUNC)
        key = path + (b"\0out" if fd else b"\0in")
        if key not in self._opened:
            try:
                self._opened[key] = os.open(path, writing if fd else os.O_RDONLY, 0o666)
            except OSError as error:
                raise Failure(f"cannot {_VERBS[fd]} {as_text(path)!r}: {error.strerror}") from None
        return self._opened[key]

    def _connect(self, fd: int, descriptors: list[int | None]) -> None:
        self._descriptors[fd] = descriptors
        if fd == 0:
            self.input = next((each for each in descriptors if each is not None), None)
            return
        values, count = self._values, len(descriptors)
        is_labelled = "label" in values and "pty" not in values
        by_line = is_labelled or (count > 1 and values.keys().isdisjoint(("unbuffered", "pty")))
        for rank, descriptor in enumerate(descriptors):
            if descriptor is not None:
                label = b"%*d: " % (len(str(count - 1)), rank) if is_labelled else b""
                self.sinks[fd, rank] = Sink(descriptor, label, by_line)

    def _are_joined(self) -> bool:
        outputs, errors = self._descriptors.get(STDOUT), self._descriptors.get(STDERR)
        if outputs is None or errors is None:
            return False
        pairs = set(zip(outputs, errors, strict=True))
        return all(
            out is None or err is None or os.path.samestat(os.fstat(out), os.fstat(err))
            for out, err in pairs
        )


def _places(counts: list[int], is_cyclic: bool) -> list[int]:
    slots = [(turn, place) for place, count in enumerate(counts) for turn in range(count)]
    return [place for _, place in (sorted(slots) if is_cyclic else slots)]


def _is_null(fd: int) -> bool:
    is_closed = (sys.stdin, sys.stdout, sys.stderr)[fd] is None
    return is_closed or os.path.samestat(os.fstat(fd), os.stat(os.devnull))
