"""What this machine has, and who its users are."""

import functools
import os
import pwd
import re
import time
from pathlib import Path

from ctld.agent.core import Host
from ctld.agent.messages import Hardware

GROUPS_TRUSTED_S = 10
_NVIDIA = Path("/proc/driver/nvidia/gpus")


def detect() -> Hardware:
    """Only the CPUs that this process may use are counted."""
    memory_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    return Hardware(tuple(sorted(os.sched_getaffinity(0))), memory_mb, gpu_models())


def gpu_models(driver: Path = _NVIDIA) -> tuple[str, ...]:
    """NVIDIA's driver has a folder for each GPU, named by its bus address: nvidia-smi's order."""
    texts = (path.read_text() for path in sorted(driver.glob("*/information")))
    models = (re.search(r"^Model:\s*(.*?)\s*$", text, re.MULTILINE) for text in texts)
    return tuple(model[1] if model else "" for model in models)


def this_host() -> Host:
    return Host(detect(), groups_of, lambda: time.strftime("%Y-%m-%dT%H:%M:%S"))


def groups_of(uid: int, gid: int) -> tuple[int, ...]:
    """Kept for a few seconds, since the answer may come over the network."""
    return _groups_of(uid, gid, time.monotonic() // GROUPS_TRUSTED_S)


@functools.lru_cache(maxsize=4096)
def _groups_of(uid: int, gid: int, period: float) -> tuple[int, ...]:
    try:
        return tuple(os.getgrouplist(pwd.getpwuid(uid).pw_name, gid))
    except KeyError:
        return (gid,)
