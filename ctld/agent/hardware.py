"""What this machine has."""

import os
import re
from pathlib import Path

from ctld.agent.messages import Hardware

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
