"""The cores that this process may use."""

from __future__ import annotations

import os
from pathlib import Path


def physical_cores() -> list[list[int]]:
    """The CPUs that this process may use, with the hardware threads of one core kept together."""
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    cores: dict[str, list[int]] = {}
    for cpu in sorted(usable):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), []).append(cpu)
    return list(cores.values())
