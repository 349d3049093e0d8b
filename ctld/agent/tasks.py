"""The processes of a run, as orders for the launcher."""

import os

from ctld.agent.host import User
from ctld.agent.launcher.orders import RunId, Spawn
from ctld.agent.messages import Batch, Share
from ctld.agent.runs import BATCH, NOTICE, Run

Identity = tuple[int, int, tuple[int, ...]]

SYSTEM_PATH = b"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY


def output_flags(append: bool) -> int:
    """Writes always go to the end, since steps and notices may share the file."""
    return _APPEND if append else _APPEND | os.O_TRUNC


def variables(run: Run, share: Share) -> bytes:
    """The job's SLURM_* variables, and those that say what it has of one node."""
    gpus = run.gpus.get(share.node, ())
    visible = ",".join(map(str, gpus))
    text = (
        f"\0SLURMD_NODENAME={share.node}\0SLURM_CPUS_ON_NODE={share.cpus}"
        f"\0CUDA_VISIBLE_DEVICES={visible}"
    )
    if gpus:
        # CUDA's own order is fastest first; the indexes here are in nvidia-smi's.
        text += (
            f"\0CUDA_DEVICE_ORDER=PCI_BUS_ID\0SLURM_JOB_GPUS={visible}"
            f"\0SLURM_GPUS_ON_NODE={len(gpus)}"
        )
    return run.launch.variables + text.encode()


def batch(run: Run, script: Batch, user: User) -> Spawn:
    launch, flags = run.launch, output_flags(script.append)
    return Spawn(
        run.id,
        BATCH,
        script.arguments,
        b"\0".join((user.login, script.environment, variables(run, launch.shares[0]))),
        (launch.uid, launch.gid, user.groups),
        launch.directory,
        launch.umask,
        ((script.stdin, os.O_RDONLY | os.O_NOCTTY), (script.stdout, flags), (script.stderr, flags)),
        script=script.script,
    )


def hook(run: Run, kind: str, program: str, share: Share) -> Spawn:
    """A prolog or an epilog. It runs with the agent's rights, so it gets nothing of the owner's."""
    context = f"SLURM_SCRIPT_CONTEXT={kind}_slurmd\0SLURM_JOB_WORK_DIR=".encode()
    environment = (SYSTEM_PATH, variables(run, share), context + run.launch.directory)
    argv = (os.fsencode(program),)
    return Spawn(run.id, f"{kind}:{share.node}", argv, b"\0".join(environment), payload=False)


def notice(run: Run, text: str, owner: Identity) -> Spawn:
    """Appends a line to the job's error file, which only its owner may open."""
    argv = (b"/bin/sh", b"-c", b'printf "%s\\n" "$0"', text.encode())
    stdio = ((b"", 0), (run.error_path, _APPEND | os.O_NONBLOCK), (b"", 0))
    launch = run.launch
    return Spawn(
        run.id, NOTICE, argv, b"", owner, launch.directory, launch.umask, stdio, payload=False
    )


def health_check(run: RunId, task: str, program: str, node: str, timeout_s: int) -> Spawn:
    argv = (b"timeout", b"-s", b"KILL", b"%d" % timeout_s, os.fsencode(program))
    environment = SYSTEM_PATH + f"\0SLURMD_NODENAME={node}".encode()
    return Spawn(run, task, argv, environment, payload=False)
