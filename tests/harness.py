"""A real controller in a folder of its own, driven through the installed commands."""

import contextlib
import functools
import os
import pwd
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import psutil
import pytest

import clients

REPOSITORY = Path(__file__).parents[1]
BIN = Path(sysconfig.get_path("scripts"))
ME = pwd.getpwuid(os.geteuid()).pw_name
PATIENCE_S = float(os.environ.get("TEST_PATIENCE_S", 60))

DEFAULT_CONFIG = """
NodeName=n[1-4] CPUs=4 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES MaxTime=1-0
KillWait=1
"""

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="acts as other users, which needs root")

_FOREIGN_VARIABLES = (
    "SLURM",
    "SBATCH_",
    "SRUN_",
    "SALLOC_",
    "SQUEUE_",
    "SINFO_",
    "SACCT_",
    "CTLD_",
)
_NODE_FLAGS = {"local": "--local-nodes", "emulated": "--emulate-nodes", "": ""}


def wait_until(probe, expected=..., patience_s=PATIENCE_S):
    """Returns what `probe()` gives, once that is `expected` or, with none given, true."""
    deadline, pause_s = time.monotonic() + patience_s, 0.005
    while True:
        seen = probe()
        if seen if expected is ... else seen == expected:
            return seen
        wanted = "a condition" if expected is ... else repr(expected)
        assert time.monotonic() < deadline, f"waited in vain for {wanted}; last saw {seen!r}"
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, 0.1)


class Cluster:
    """A command is a list of words, or a string that is split as a shell would split it.

    Commands run in `work`. They take `user=`, `env=` (added to the usual), `input=` and any other
    argument of `subprocess.run`.
    """

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="ctld-"))  # Shorter than pytest's own.
        self.folder.chmod(0o755)
        self.state_dir = self.folder / "state"
        self.socket = self.state_dir / "ctld.sock"
        self.config = self.folder / "slurm.conf"
        self.work = self.folder / "work"
        self.work.mkdir()
        self.work.chmod(0o1777)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(_FOREIGN_VARIABLES)}
        self.env |= {"PATH": f"{BIN}:{os.defpath}", "CTLD_SOCKET": str(self.socket)}
        self._spawned = []

    def start(self, config=DEFAULT_CONFIG, nodes="local", options=""):
        """`nodes` is "local", "emulated" or "". With `config=None`, this machine is the node."""
        if config is not None:
            self.config.write_text(config)
            options += f" --config {self.config}"
        self.run(f"ctld start --state-dir {self.state_dir} {_NODE_FLAGS[nodes]} {options}")
        return self

    def stop(self):
        self.run(f"ctld stop --state-dir {self.state_dir}")

    def kill(self):
        """`kill -9` the controller, and wait until it is gone."""
        process = psutil.Process(self.pid)
        process.send_signal(signal.SIGKILL)
        wait_until(lambda: has_ended(process))

    def restart(self):
        """Start as last time, after `stop` or `kill`."""
        self.run(f"ctld start --state-dir {self.state_dir}")

    def reconfigure(self, config):
        self.config.write_text(config)
        self.run("scontrol reconfigure")

    def close(self):
        """Leaves no process and no file. Prints the diagnostics, which pytest shows on failure."""
        for process in self._spawned:
            process.kill()
            process.wait()
        stop = f"ctld stop --kill-jobs --state-dir {self.state_dir}"
        crashed = False
        try:
            if self.state_dir.exists():
                print(self.diagnostics[-8000:])
                self.run(stop, timeout=30)
                crashed = "an actor has crashed" in self.diagnostics
        except AssertionError, subprocess.TimeoutExpired:
            self._kill_controller()
            self.attempt(stop, timeout=30)
            raise
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)
        assert not crashed, "an actor crashed, though it recovered"

    @property
    def pid(self):
        return int((self.state_dir / "ctld.pid").read_text())

    @property
    def annex(self):
        """The controller's second process, if it has one."""
        for child in psutil.Process(self.pid).children():
            with contextlib.suppress(psutil.NoSuchProcess):
                if "ctld.server.annex" in " ".join(child.cmdline()):
                    return child
        return None

    @property
    def diagnostics(self):
        path = self.state_dir / "ctld.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def attempt(self, command, **options):
        """The CompletedProcess, whatever its status."""
        options = {"capture_output": True, "timeout": PATIENCE_S} | options
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.run(**self._arguments(command, **options))

    def run(self, command, **options):
        """Its stdout. It must succeed."""
        done = self.attempt(command, **options)
        assert done.returncode == 0, f"{command} gave {done.returncode}: {done.stderr}{done.stdout}"
        return done.stdout

    def lines(self, command, **options):
        return [line.strip() for line in self.run(command, **options).splitlines()]

    def refused(self, command, **options):
        """Its stderr. It must fail, and not by crashing."""
        done = self.attempt(command, **options)
        assert done.returncode != 0, f"{command} succeeded: {done.stdout}"
        assert "Traceback" not in done.stderr, done.stderr
        return done.stderr

    def spawn(self, command, **options):
        """A Popen with pipes, killed at the latest when the cluster closes."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._spawned.append(subprocess.Popen(**self._arguments(command, **pipes | options)))
        return self._spawned[-1]

    def submit(self, arguments="", wrap="sleep 600", **options):
        """The id of a new job. With `wrap=None`, the arguments name a script."""
        words = ["sbatch", "--parsable", *([f"--wrap={wrap}"] if wrap else [])]
        return int(self.run(words + shlex.split(arguments), **options))

    def job(self, job_id):
        """The fields of `scontrol show job`, each up to its first blank."""
        words = self.run(f"scontrol -o show job {job_id}").split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def wait_for_state(self, job_id, state):
        wait_until(lambda: self.job(job_id)["JobState"], state)

    def wait_for_reason(self, job_id, reason):
        wait_until(lambda: self.job(job_id)["Reason"], reason)

    def output(self, job_id):
        """What the job has written to its default output file so far."""
        path = self.work / f"slurm-{job_id}.out"
        return path.read_text() if path.exists() else ""

    def clear_queue(self):
        """Cancel every job and wait until all are gone, for the next test of a shared cluster."""
        if job_ids := set(self.lines("squeue -a -h -o %F")):
            self.run(["scancel", *job_ids])
            wait_until(lambda: self.run("squeue -a -h -o %i"), "")

    def _arguments(self, command, user=None, env=None, **options):
        words = shlex.split(command) if isinstance(command, str) else list(map(str, command))
        commands = self._commands(user)
        env = self.env | {"PATH": f"{commands}:{os.defpath}"} | (env or {})
        if (commands / words[0]).exists():  # A failure must not fall through to a real Slurm.
            words[0] = commands / words[0]
        usual = {"args": words, "cwd": self.work, "text": True, "env": env}
        return usual | (_identity(user) if user else {}) | options

    def _commands(self, user):
        return self._public_commands if user else BIN

    @functools.cached_property
    def _public_commands(self):
        """Copies that other users can run, even if this Python lies in root's home."""
        python, path = _public_python()
        folder = self.folder / "bin"
        folder.mkdir(0o755)
        for name in ["ctld", *(script.name for script in (REPOSITORY / "bin").iterdir())]:
            body = (BIN / name).read_text().partition("\n")[2]
            (folder / name).write_text(f"#!{python}\nimport sys; sys.path[:0] = {path}\n{body}")
            (folder / name).chmod(0o755)
        return folder

    def _kill_controller(self):
        """For one that `ctld stop` could not end. Its arguments show that the pid is still its."""
        with contextlib.suppress(FileNotFoundError, ValueError, psutil.Error):
            process = psutil.Process(self.pid)
            if str(self.state_dir) in process.cmdline():
                process.kill()


def _identity(user):
    gid = pwd.getpwnam(user).pw_gid
    return {"user": user, "group": gid, "extra_groups": os.getgrouplist(user, gid)}


@functools.cache
def _public_python():
    """An interpreter that any user can run, and where it finds ctld and its libraries."""
    path = [str(Path(clients.__file__).parents[1]), sysconfig.get_path("purelib")]
    probe = f"import sys; sys.path[:0] = {path}; import clients.connection, msgpack._cmsgpack"
    for python in sys.executable, os.path.realpath(sys.executable), "/usr/bin/python3":
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            subprocess.check_output([python, "-c", probe], cwd="/", **_identity("nobody"))
            return python, path
    pytest.skip("other users cannot run this installation")


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True
