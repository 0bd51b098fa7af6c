"""Selecting a device, and asking what it can do."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from stepbench.core.errors import Skip
from stepbench.core.results.warnings import CaseWarning

ACCELERATORS = ("cuda", "xpu", "mps")


def count(device_type: str) -> int:
    if device_type == "cpu":
        return 1
    if device_type == "cuda":
        # Until CUDA has started, `device_count` trusts NVML or amdsmi, which can see none or too many.
        return int(torch._C._cuda_getDeviceCount()) if torch.backends.cuda.is_built() else 0
    backend = getattr(torch, device_type, None)
    return int(backend.device_count()) if backend is not None and backend.is_available() else 0


def select(name: str) -> torch.device:
    """Make a device current, and return it with its index."""
    device = torch.device(name)
    index = device.index or 0
    if index >= count(device.type):
        raise Skip(f"torch {torch.__version__} sees no {name} device")
    if device.type in ("cpu", "mps"):
        return torch.device(device.type)
    getattr(torch, device.type).set_device(index)
    return torch.device(device.type, index)


def runtime(device: torch.device) -> str:
    return "hip" if device.type == "cuda" and torch.version.hip else device.type


def properties(device: torch.device) -> Any:
    return getattr(torch, device.type).get_device_properties(device)


def name(device: torch.device) -> str:
    return cpu_name() if device.type in ("cpu", "mps") else str(properties(device).name)


def architecture(device: torch.device) -> str | None:
    if device.type == "cpu":
        return str(torch.backends.cpu.get_cpu_capability())
    if device.type != "cuda":
        return None
    card = properties(device)
    return str(card.gcnArchName) if torch.version.hip else f"sm_{card.major}{card.minor}"


def hardware(device: torch.device) -> str | None:
    """What tells apart the many devices that are called "AMD Radeon Graphics" or "AMD EPYC"."""
    if device.type == "cpu":
        return cpu_hardware(_processors())
    if device.type != "cuda":
        return None
    card, family = properties(device), str(architecture(device)).partition(":")[0]
    return f"{family}, {card.multi_processor_count} units, {round(card.total_memory / 2**30)} GiB"


def cpu_name() -> str:
    if sys.platform == "darwin":
        return subprocess.check_output(
            ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True
        ).strip()
    names = [processor["model name"] for processor in _processors() if "model name" in processor]
    return names[0] if names else platform.processor() or platform.machine()


def cpu_hardware(processors: list[dict[str, str]]) -> str:
    """Of the whole machine, whichever cores this process may use."""
    first = processors[0] if processors else {}
    labels = {"cpu family": "family", "model": "model", "CPU implementer": "implementer", "CPU part": "part"}
    cores = {(each.get("physical id"), each.get("core id", each["processor"])) for each in processors}
    count = len(cores) or os.cpu_count()
    design = [f"{label} {first[key]}" for key, label in labels.items() if key in first]
    return ", ".join([*design, f"{count} core{'s' * (count != 1)}"])


def _processors() -> list[dict[str, str]]:
    info = Path("/proc/cpuinfo")
    blocks = info.read_text().split("\n\n") if info.exists() else []
    rows = [[line.partition(":") for line in block.splitlines()] for block in blocks]
    fields = [{key.strip(): value.strip() for key, _, value in block} for block in rows]
    return [processor for processor in fields if "processor" in processor]


def watch_for_oom(devices: Sequence[torch.device]) -> Callable[[], list[CaseWarning]]:
    """Returns a function that warns of the allocations that have failed since now, and that torch got over."""

    def failed() -> int:
        gpus = [device for device in devices if device.type == "cuda"]
        return sum(torch.cuda.memory_stats(device).get("num_ooms", 0) for device in gpus)

    before = failed()
    text = (
        "the GPU ran out of memory and the step went on, as when cuDNN falls back to a slower algorithm; "
        "free the GPU of other programs, or try a smaller --batch-size"
    )
    return lambda: [CaseWarning("near-oom", text)] if failed() > before else []
