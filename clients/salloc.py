"""salloc: get an allocation, run a command here while it lasts, and give it back."""

import os

from protocol.values import parse_signal

from .allocation import IMMEDIATE, Allocation, describe
from .job_options import JOB_OPTIONS
from .lasting import catch, say, signal
from .options import Ignored, Option, Parser, Values
from .running import Failure
from .submission import fit_nodes_to_tasks, merge

# fmt: off
_OPTIONS = [
    IMMEDIATE,
    Option("K kill-command", "[SIGNAL]", "signal the command if the allocation is revoked;"
           " by default with HUP at a terminal, else TERM", parse_signal, const=0,
           variables="_KILL_CMD"),
    Option("no-shell", "", "run nothing, and leave the allocation for srun --jobid and scancel"),
    Ignored("bell"),
    Ignored("no-bell"),
    Ignored("get-user-env", "[MODE]"),
]
# fmt: on

PARSER = Parser(
    "salloc",
    "[OPTION...] [COMMAND [ARGUMENT...]]",
    JOB_OPTIONS + _OPTIONS,
    epilogue="The command, by default your shell, runs on this host. srun runs tasks on the nodes.",
    stops_at_operand=True,
    error_status=255,
)

# Those of an enclosing job or step that the new job may not set, and srun would act on.
_STALE_PREFIXES = (b"SLURM_NTASKS", b"SLURM_NPROCS", b"SLURM_STEP", b"SLURM_ARRAY_")


def main(argv: list[str]) -> int:
    given, operands = PARSER.parse(argv)
    values = merge(PARSER.parse_variables(os.environ), given)
    fit_nodes_to_tasks("salloc", values)
    if values.get("no_shell"):
        if operands:
            raise Failure("--no-shell runs no command")
        command, name = [], "no-shell"
    elif operands[:1] == [""]:
        raise Failure("The command is empty")
    else:
        command, name = operands or [os.environ.get("SHELL") or "/bin/sh"], "interactive"
    submission = describe({"name": name} | values, command)
    if "chdir" in values:
        os.chdir(values["chdir"])
    allocation = Allocation("salloc", submission, values)
    allocation.inform(f"Granted job allocation {allocation.job_id}")
    return _run(allocation, command, values) if command else 0


def _run(allocation: Allocation, command: list[str], values: Values) -> int:
    # The terminal sends these to the command too, and it decides what they mean.
    catch((signal.SIGINT, signal.SIGQUIT), lambda number: None)
    try:
        child = _Child(command, allocation.variables)
    except OSError as error:
        cause = f"cannot run {command[0]!r}: {error.strerror}"
        allocation.release("FAILED", 1, cause=cause)
        raise Failure(cause) from None
    catch((signal.SIGTERM, signal.SIGHUP), child.send)
    allocation.keep(lambda: _revoked(allocation, child, values.get("kill_command")))
    status = child.wait()
    catch((signal.SIGINT,), lambda number: os._exit(128 + number))
    if not allocation.state:
        allocation.inform(f"Relinquishing job allocation {allocation.job_id}")
        allocation.release("FAILED" if status else "COMPLETED", max(status, 0), max(-status, 0))
    return status if status >= 0 else 128 - status


def _revoked(allocation: Allocation, child: _Child, number: int | None) -> None:
    if allocation.state == "TIMEOUT":
        say(
            f"salloc: Job {allocation.job_id} has exceeded its time limit"
            " and its allocation has been revoked."
        )
    elif allocation.state == "CANCELLED":
        say(f"salloc: Job allocation {allocation.job_id} has been revoked.")
    else:
        say(f"salloc: error: {allocation.ending}")
    if number is not None:
        child.send(number or (signal.SIGHUP if os.isatty(0) else signal.SIGTERM))


class _Child:
    def __init__(self, command: list[str], variables: bytes) -> None:
        environment = {k: v for k, v in os.environb.items() if not k.startswith(_STALE_PREFIXES)}
        for entry in variables.split(b"\0"):
            name, _, value = entry.partition(b"=")
            environment[name] = value
        python_ignores = (signal.SIGPIPE, signal.SIGXFSZ)
        self._pid = os.posix_spawnp(command[0], command, environment, setsigdef=python_ignores)

    def send(self, number: int) -> None:
        os.kill(self._pid, number)

    def wait(self) -> int:
        """Its exit code, or minus its signal. It stays a zombie, so that `send` hits no other."""
        ended = os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOWAIT)
        assert ended
        return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
