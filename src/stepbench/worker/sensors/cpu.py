"""What the CPU says of itself."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
from pathlib import Path

import torch


def name() -> str:
    if sys.platform == "darwin":
        return subprocess.check_output(
            ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True
        ).strip()
    names = [processor["model name"] for processor in processors() if "model name" in processor]
    return names[0] if names else platform.processor() or platform.machine()


def hardware(processors: list[dict[str, str]]) -> str:
    """Of the whole machine, whichever cores this process may use."""
    first = processors[0] if processors else {}
    labels = {"cpu family": "family", "model": "model", "CPU implementer": "implementer", "CPU part": "part"}
    cores = {(cpu.get("physical id"), cpu.get("core id", cpu["processor"])) for cpu in processors}
    count = len(cores) or os.cpu_count()
    design = [f"{label} {first[key]}" for key, label in labels.items() if key in first]
    return ", ".join([*design, f"{count} core{'s' * (count != 1)}"])


def has_native(half: str) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    if half == "bf16" and torch.backends.cpu.get_cpu_capability() == "AVX512":
        return bool(torch.cpu._is_avx512_bf16_supported())  # oneDNN would count its own emulation
    return bool(getattr(torch.ops.mkldnn, f"_is_mkldnn_{half}_supported")())


def processors() -> list[dict[str, str]]:
    info = Path("/proc/cpuinfo")
    blocks = info.read_text().split("\n\n") if info.exists() else []
    rows = [[line.partition(":") for line in block.splitlines()] for block in blocks]
    fields = [{key.strip(): value.strip() for key, _, value in block} for block in rows]
    return [processor for processor in fields if "processor" in processor]
